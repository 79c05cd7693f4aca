"""Kernels on drawn shapes, in each tiling, against onnxruntime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugins.dml.tests.cases import NO_FALLBACK
from tests.models import assert_same, check, model, node, one_op, oracle, random, session

few = settings(max_examples=15)
small = st.integers(1, 3)
widths = st.sampled_from([1, 3, 4, 8, 18, 36, 68])


def agrees(case, providers):
    check(*case, providers, NO_FALLBACK, rtol=1e-4, atol=2e-4)


@few
@given(data=st.data(), rank=small, group=st.sampled_from([1, 1, 2, 8]), transposed=st.booleans())
def test_convolutions(data, rank, group, transposed, each_variant):
    def per_axis(low, high, count=rank):
        return data.draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    depth, filters = (1, 1) if group == 8 else (data.draw(widths), data.draw(widths))
    x = random(data.draw(st.integers(1, 2)), group * depth, *per_axis(5, 7))
    leading = (group * depth, filters) if transposed else (group * filters, depth)
    w, bias = random(*leading, *per_axis(1, 3)) / 4, random(group * filters)
    attributes = {
        "strides": per_axis(1, 3),
        "dilations": per_axis(1, 2),
        "pads": per_axis(0, 2, 2 * rank),
    }
    op_type = "ConvTranspose" if transposed else "Conv"
    agrees(one_op(op_type, x, w, bias, constant=[1, 2], group=group, **attributes), each_variant)


@few
@given(
    batches=st.sampled_from([((), ()), ((3,), ()), ((2, 1), (3,)), ((2, 3, 2), (3, 1))]),
    rows=widths,
    depth=widths,
    columns=widths,
    is_weight=st.booleans(),
)
def test_matrix_products(batches, rows, depth, columns, is_weight, each_variant):
    a, b = random(*batches[0], rows, depth), random(*batches[1], depth, columns, seed=1)
    agrees(one_op("MatMul", a, b, constant=[1] * is_weight), each_variant)


@pytest.mark.parametrize("flags", ["transA", "transB", "transBatchA transBatchB transB"])
def test_fused_matmul(flags, each_variant):
    a, b, flags = random(36, 36, 36), random(36, 36, 36, seed=1), dict.fromkeys(flags.split(), 1)
    agrees(one_op("FusedMatMul", a, b, alpha=0.5, domain="com.microsoft", **flags), each_variant)


def test_a_product_does_not_read_past_its_depth(each_variant):
    a = random(40, 18)
    a[1] = np.inf
    agrees(one_op("MatMul", a, np.abs(random(18, 40))), each_variant)


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 3, 200), (1, 2, 70001)])
@pytest.mark.parametrize(
    "op_type", ["Softmax", "LogSoftmax", "ReduceMean", "ArgMax", "LayerNormalization"]
)
def test_rows_of_any_length(op_type, shape, each_variant):
    more = {"ReduceMean": [np.array([0, 2])], "LayerNormalization": [random(shape[-1])]}
    attributes = {} if op_type == "ReduceMean" else {"axis": -1}
    case = one_op(op_type, random(*shape), *more.get(op_type, []), **attributes)
    agrees(case, each_variant)


@settings(max_examples=30)
@given(data=st.data(), dtype=st.sampled_from([np.float32, np.float16, np.int8, np.int64]))
def test_moves_of_transposed_tensors(data, dtype, each_backend):
    shape = data.draw(st.lists(st.sampled_from([1, 3, 4, 8]), min_size=2, max_size=4))
    perm = data.draw(st.permutations(range(len(shape))))
    axis = data.draw(st.integers(0, len(shape) - 1))
    size, ints = shape[perm[axis]], lambda *values: np.array(values)
    op_type, operands, attributes = data.draw(
        st.sampled_from(
            [
                ("Concat", ["t"], {"axis": axis}),
                ("Gather", [np.array([[-1, 0], [size // 2, -size]])], {"axis": axis}),
                ("Slice", [ints(-1), ints(-99), ints(axis), ints(-2)], {}),
                ("Slice", [ints(size // 2), ints(99), ints(axis)], {}),
                ("Pad", [ints(2, 1), dtype(5), ints(axis)], {}),
                ("Pad", [ints(size - 1, 0), dtype(0), ints(axis)], {"mode": "reflect"}),
                ("Reshape", [ints(-1, size)], {}),
                ("Tile", [np.arange(len(shape)) % 2 + 1], {}),
            ]
        )
    )
    weights = {f"c{n}": value for n, value in enumerate(operands) if not isinstance(value, str)}
    names = [value if isinstance(value, str) else f"c{n}" for n, value in enumerate(operands)]
    nodes = [
        node("Transpose", "x", "t", perm=perm),
        node(op_type, ["t", *names], "y", **attributes),
    ]
    feeds = {"x": random(*shape, dtype=dtype)}
    check(model(nodes, feeds, "y", weights), feeds, each_backend, NO_FALLBACK, rtol=0, atol=0)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("transformation", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("scales", [(2, 3), (0.6, 1.7)])
def test_resize(mode, transformation, scales, each_backend):
    operands = random(2, 4, 9, 10), None, np.float32([1, 1, *scales])
    attributes = {"mode": mode, "coordinate_transformation_mode": transformation}
    agrees(one_op("Resize", *operands, constant=[2], free=True, **attributes), each_backend)


def test_half_precision_convolution_and_product(each_variant):
    """The oracle computes in float32 what we get as float16. The convolution is exact in both."""
    nodes = [node("Conv", "x w", "c"), node("Relu", "c", "r"), node("MatMul", "r m", "y")]
    arrays = {"x": random(1, 6, 9, 9), "w": random(8, 6, 3, 3), "m": random(7, 12)}
    arrays |= {name: np.rint(4 * arrays[name]) / 4 for name in "xw"}
    halves = {name: array.astype(np.float16) for name, array in arrays.items()}
    floats = {name: array.astype(np.float32) for name, array in halves.items()}
    x, wide = {"x": halves.pop("x")}, {"x": floats.pop("x")}
    (expected,) = oracle(model(nodes, wide, "y", floats), wide)
    ours = session(model(nodes, x, "y", halves), each_variant, NO_FALLBACK).run(None, x)
    assert_same(ours, [expected.astype(np.float16)], rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize(
    "op_type",
    [
        "Asin",
        "Acos",
        "Atan",
        "Sinh",
        "Tanh",
        "Asinh",
        "Acosh",
        "Atanh",
        "Erf",
        "Log",
        "Sigmoid",
        "Softplus",
    ],
)
def test_functions_keep_their_relative_accuracy(op_type, webgpu):
    sizes = np.concatenate(
        [np.logspace(-20, 1.5, 400), 1 + np.logspace(-6, 0, 50), [0, np.inf, np.nan]]
    )
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    atol = 1e-7 if op_type == "Sigmoid" else 1e-30  # onnxruntime's own error
    check(*one_op(op_type, x), webgpu, NO_FALLBACK, rtol=1e-5, atol=atol)


def test_int64_keeps_all_its_bits(each_backend):
    a = np.array([0, -1, 1 << 40, (1 << 40) + 1, -(1 << 50), 1 << 31, -(1 << 32)])
    for op_type in ("Add", "Sub", "Equal", "Less", "GreaterOrEqual"):
        check(*one_op(op_type, a[:, None], a), each_backend, NO_FALLBACK)
    check(*one_op("Cast", a, to=1), each_backend, NO_FALLBACK, rtol=1e-7)
    check(*one_op("Cast", a, to=9), each_backend, NO_FALLBACK)
    check(*one_op("Cast", a.astype(np.float32), to=7), each_backend, NO_FALLBACK)

"""Ops that translate into loops, lookups and small kernels, on random nodes between guard pages."""

import math
import os
import pickle
from unittest import mock

import numpy as np
import onnx
import pytest

import ort_core
from ort_cpu.lowering import loops
from tests import models
from tests.conformance.inferred_types import ARRAY_TIER
from tests.cpu.array.test_against_onnxruntime import Choices, i64, node
from tests.cpu.native.harness import (
    TARGETS,
    check_native,
    guard_pages,
    native_session,
    on_array_tier,
)
from tests.cpu.native.random_nodes import GENERATORS
from tests.models import assert_same, one_op, oracle, random, session

EXAMPLES = int(os.environ.get("ORT_KERNEL_EXAMPLES", "8"))


@pytest.mark.parametrize("generate", GENERATORS, ids=lambda function: function.__name__)
def test_translation_agrees_with_onnxruntime(generate):
    for number in range(4 * EXAMPLES):
        c = Choices(number)
        op_type, operands, attributes = generate(c)
        source, feeds = one_op(op_type, *operands, **{"free": c.flag(), **attributes})
        target = TARGETS[number // 2 % len(TARGETS) if number % 2 else 0]
        try:
            check_native(source, feeds, target=target, threads=c.randint(1, 3), atol=1e-4)
            assert_same(
                session(source, ARRAY_TIER).run(None, feeds), oracle(source, feeds), atol=1e-4
            )
        except Exception as error:
            shapes = [None if x is None else (x.dtype, x.shape) for x in operands]
            error.add_note(f"example {number} on {target}: {op_type} of {shapes}, {attributes}")
            raise


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("columns", [64, 70, 70_000])
def test_streamed_outputs_are_complete(target, columns):
    x, scale = random(5, columns, dtype="u1"), abs(random(5))
    with mock.patch.object(loops, "_STREAMED_ABOVE", 100):
        for free in (False, True):
            check_native(
                *one_op("DequantizeLinear", x, scale, axis=0, constant=[1], free=free),
                target=target,
            )
            check_native(
                *one_op("QuantizeLinear", random(5, columns), scale[0], free=free), target=target
            )


def test_range_of_whole_floats_has_a_known_length():
    nodes = [
        models.node("Size", "x", "n"),
        models.node("Cast", "n", "limit", to=1),
        models.node("Range", "start limit step", "y"),
    ]
    constants = {"start": np.float32(-3), "step": np.float32(2)}
    source = models.model(nodes, {"x": ("f4", [None])}, "y", constants)
    check_native(source, {"x": random(4)}, {"x": random(41)})


X, IMAGE = random(3, 4), random(1, 2, 4, 4)
BAD_INDICES = {
    "GatherND": (X, i64([[0, 4]])),
    "ScatterND": (X, i64([[2**62, 0]]), random(1)),
    "ScatterElements": (X, i64([[-4]]), random(1, 1)),
    "ReverseSequence": (X, i64([1, 1, 4, 1])),
    "RoiAlign": (IMAGE, np.float32([[0, 0, 2, 2]]), i64([1])),
}


@pytest.mark.parametrize("op_type", BAD_INDICES)
def test_bad_index_fails_the_run(op_type):
    source, feeds = one_op(op_type, *BAD_INDICES[op_type])
    with guard_pages(), pytest.raises(ort_core.InvalidArgument, match=r"out of range|in none of"):
        native_session(source).run(None, feeds)


@pytest.mark.parametrize("corner", [np.nan, np.inf, 1e30])
def test_endless_region_fails_the_run(corner):
    source, feeds = one_op("RoiAlign", IMAGE, np.float32([[0, 0, corner, 2]]), i64([0]))
    with guard_pages(), pytest.raises(ort_core.InvalidArgument, match="pixels wide"):
        native_session(source).run(None, feeds)


def on_arrays(source, feeds):
    return session(source, ARRAY_TIER).run(None, feeds)


BOXES, FIRST = np.float32([[0, 0, 2, 2]]), i64([0])
EMPTY = {
    "TopK": node("TopK", random(0, 4), i64([2]), outputs=2, constant=[1]),
    "GatherND": node("GatherND", X, np.zeros((0, 2), "i8"), constant=[0]),
    "ScatterND": node("ScatterND", X, np.zeros((0, 1), "i8"), random(0, 4)),
    "ScatterElements": node("ScatterElements", X, np.zeros((3, 0), "i8"), random(3, 0)),
    "NonMaxSuppression": node("NonMaxSuppression", random(1, 0, 4), random(1, 2, 0), i64([3])),
    "RoiAlign": node("RoiAlign", IMAGE, BOXES[:0], FIRST[:0]),
    "GridSample": node("GridSample", IMAGE, random(1, 0, 3, 2)),
    "Einsum": node("Einsum", random(3, 0), random(0, 5), equation="ij,jk"),
    "ReduceProd": node("ReduceProd", random(3, 0), i64([1]), constant=[1]),
    "ReduceLogSumExp": node("ReduceLogSumExp", random(3, 0), i64([1]), constant=[1]),
    "Pad past the axis": node("Pad", X, i64([7, 0, 0, 9]), mode="wrap", constant=[1]),
}


@pytest.mark.parametrize("case", EMPTY)
def test_free_sizes_may_turn_out_empty_or_short(case):
    op_type, operands, attributes = EMPTY[case]
    source, feeds = one_op(op_type, *operands, free=True, **attributes)
    if op_type.endswith("ND"):  # the length of an index is never free
        proto = onnx.load_from_string(source)
        indices = next(value for value in proto.graph.input if value.name == "x1")
        indices.type.tensor_type.shape.dim[1].dim_value = operands[1].shape[1]
        source = proto.SerializeToString()
    check_native(source, feeds, expected=on_arrays)


REFUSALS = ort_core.Fail, ort_core.InvalidArgument, ort_core.InvalidGraph
TABLE = random(1, 4, 2)
NONSENSE = [
    node("OneHot", FIRST, i64(-3), random(2)),
    node("AffineGrid", random(1, 2, 3), i64([1, 1, -2, -3])),
    node("Col2Im", random(1, 4, 16), i64([-3, -3]), i64([2, 2])),
    node("MaxUnpool", IMAGE, np.zeros(IMAGE.shape, "i8"), i64([1, 2, -5, -5]), kernel_shape=[2, 2]),
    node("RoiAlign", IMAGE, BOXES, FIRST, output_height=-2, output_width=-2),
    node("RotaryEmbedding", IMAGE, TABLE, TABLE[..., :1], opset=23),
    node("DeformConv", IMAGE, random(1, 2, 1, 1), IMAGE, offset_group=0, opset=22),
    node("TopK", X, i64([-1]), outputs=2),
    node("SpaceToDepth", IMAGE, blocksize=3),
]


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("case", NONSENSE, ids=lambda case: case[0])
def test_nonsense_fails_without_touching_other_memory(case, free):
    op_type, operands, attributes = case
    names, attributes = [f"x{index}" for index in range(len(operands))], dict(attributes)
    results, opset = ["y", "z"][: attributes.pop("outputs", 1)], attributes.pop("opset", 21)
    nodes = [models.node(op_type, names, results, **attributes), models.node("ReduceMax", "y", "m")]
    (name, x), *constants = zip(names, operands, strict=True)
    inputs = {name: (x.dtype, [None] * x.ndim) if free else x}
    source = models.model(nodes, inputs, "m", dict(constants), opset=opset)
    with guard_pages(), pytest.raises(REFUSALS):
        native_session(source).run(None, {name: x})


ODD = np.float32([[np.nan, -0.0, np.inf, 0, -np.inf, 1, np.nan, -1] * 3, [-np.inf] * 24])


@pytest.mark.parametrize(
    "case",
    [
        node("TopK", ODD, i64([22]), outputs=2, constant=[1]),
        node("TopK", ODD, i64([22]), outputs=2, constant=[1], largest=0),
        node("ReduceLogSumExp", ODD.reshape(-1, 2), i64([1]), constant=[1]),
        node("ReduceProd", ODD.reshape(-1, 2), i64([1]), constant=[1]),
        node("GridSample", IMAGE, ODD.reshape(1, 4, 6, 2), padding_mode="border"),
        node(
            "NonMaxSuppression", ODD.reshape(1, 12, 4), ODD.reshape(1, 4, 12)[..., ::-1], i64([0])
        ),
        node("NonMaxSuppression", random(1, 12, 4), ODD.reshape(1, 4, 12), i64([9])),
        node("MaxUnpool", IMAGE, i64(range(0, 128, 4)).reshape(IMAGE.shape), kernel_shape=[5, 5]),
        node(
            "Resize",
            random(1, 3, 5, 9, dtype="u1"),
            None,
            np.float32([1, 1, 2, 2]),
            mode="linear",
            constant=[2],
        ),
    ],
    ids=lambda case: case[0],
)
def test_corner_is_as_on_the_array_tier(case):
    op_type, operands, attributes = case
    check_native(*one_op(op_type, *operands, **attributes), expected=on_arrays)


@pytest.mark.parametrize("op_type", ["RandomNormalLike", "RandomUniformLike"])
def test_random_numbers_have_their_distribution_and_never_repeat(op_type):
    is_normal = "Normal" in op_type
    attributes = {"mean": 1.0, "scale": 2.0} if is_normal else {"low": 1.0, "high": 3.0}
    source, feeds = one_op(op_type, np.zeros((100, 1001), np.float32), free=True, **attributes)
    with guard_pages():
        ours = native_session(source)
        draws = [
            s.run(None, feeds)[0].ravel() for s in (ours, ours, pickle.loads(pickle.dumps(ours)))
        ]
    assert not on_array_tier(ours)
    shares = (np.sort(draws[0]).astype(float) - 1) / 2
    if is_normal:
        shares = 0.5 + np.vectorize(math.erf)(shares / math.sqrt(2)) / 2
    assert abs(shares - np.linspace(0, 1, len(shares))).max() < 0.012  # fails once in 10**12 runs
    series = [*draws, np.roll(draws[0], 1), np.roll(draws[0], 16)]
    assert abs(np.corrcoef(series) - np.eye(len(series))).max() < 0.025

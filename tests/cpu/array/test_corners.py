"""What onnxruntime cannot judge: types that it lacks, random results and bad input."""

import math

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from ort_core.errors import Fail, InvalidArgument, RuntimeException
from ort_cpu.array.packed import FORMATS
from tests.conformance.inferred_types import ARRAY_TIER
from tests.models import assert_same, check, one_op, random, session

X = random(3, 4)


def run(op_type, *operands, **attributes):
    source, feeds = one_op(op_type, *operands, **{"opset": 29, **attributes})
    return session(source, ARRAY_TIER).run(None, feeds)


def i64(values):
    return np.array(values, np.int64)


@pytest.mark.parametrize("name", FORMATS)
def test_packed_formats_decode_as_in_onnx(name):
    form = FORMATS[name]
    blocks = random(6 * form.size, dtype=np.uint8)
    source, feeds = one_op(
        "DequantizePacked", blocks, format=f"gguf:{name}", shape=[3, 2 * form.elements], opset=29
    )
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(onnx.load_from_string(source)).run(None, feeds)
    assert_same(session(source).run(None, feeds), expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "op_type", ["Softmax", "ReduceMean", "Gelu", "Det", "GlobalMaxPool", "Sum"]
)
def test_narrow_floats_are_rounded_once(op_type, dtype):
    x = random(2, 5, 5).astype(dtype)
    expected = run(op_type, x.astype(np.float32))[0].astype(dtype)
    assert_same(run(op_type, x), [expected], rtol=0, atol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-7), (np.float64, 2e-15)])
def test_erf_is_accurate(dtype, tolerance):
    x = np.hstack([np.linspace(-7, 7, 4001), [1e-20, np.inf, -np.inf, np.nan]]).astype(dtype)
    assert_same(run("Erf", x), [np.vectorize(math.erf)(x).astype(dtype)], rtol=tolerance, atol=0)


def test_a_long_sum_along_an_outer_axis_is_accurate():
    (total,) = run("ReduceSum", np.full((1 << 20, 2), 0.1, np.float32), i64([0]))
    assert_same(total, np.full((1, 2), 0.1 * (1 << 20), np.float32), rtol=1e-6)


@pytest.mark.parametrize("exponent", [-2, -1, -0.5, 0, 0.5, 1, 2, 3, 7, 2.5])
def test_constant_powers(exponent):
    check(*one_op("Pow", X, np.float32(exponent), constant=[1]))


def test_integer_powers_are_exact_and_truncate():
    bases, exponents = i64([3, 2, -1, -1, 1]), i64([39, -1, -3, -2, -5])
    assert_same(run("Pow", bases, exponents), [i64([3**39, 0, -1, 1, 1])])


@pytest.mark.parametrize("x", [np.float32([1.5, -0.1, 1e20, np.inf, np.nan]), i64([-(2**62), 7])])
def test_numbers_to_strings_and_back(x):
    source, feeds = one_op("Cast", x, to=onnx.TensorProto.STRING)
    (text,) = check(source, feeds).run(None, feeds)
    assert_same(run("Cast", text, to=onnx.helper.np_dtype_to_tensor_dtype(x.dtype)), [x])


WORDS = np.array([["a", "bc"], ["", "é"]], object)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "expected"),
    [
        ("Gather", [WORDS[0], i64(1)], {}, "bc"),
        ("GatherND", [WORDS, i64([1, 1])], {}, "é"),
        ("Pad", [WORDS[0], i64([1, 0])], {}, ["", "a", "bc"]),
        ("Where", [WORDS == "", WORDS[0, :1], WORDS], {}, [["a", "bc"], ["a", "é"]]),
        ("Expand", [WORDS[0, 1:], i64([2])], {}, ["bc", "bc"]),
        ("Unique", [WORDS[[0, 0]]], {}, ["a", "bc"]),
        ("OneHot", [i64(1), i64(2), WORDS[0]], {}, ["a", "bc"]),
        ("StringConcat", [WORDS[0, 0, ...], WORDS[1, 1, ...]], {}, "aé"),
    ],
)
def test_strings(op_type, operands, attributes, expected):
    assert_same(run(op_type, *operands, **attributes), [np.array(expected, object)])


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "shape"),
    [
        ("Conv", [random(0, 2, 5, 5), random(3, 2, 3, 3)], {}, (0, 3, 3, 3)),
        ("ConvTranspose", [random(0, 2, 5), random(2, 3, 3)], {}, (0, 3, 7)),
        ("MaxPool", [random(0, 2, 5)], {"kernel_shape": [2]}, (0, 2, 4)),
        ("MatMul", [random(2, 0, 3), random(3, 4)], {}, (2, 0, 4)),
        ("Softmax", [random(2, 0)], {}, (2, 0)),
        ("LayerNormalization", [random(0, 4), random(4)], {}, (0, 4)),
        ("Reshape", [random(0, 4, 6), i64([0, -1])], {}, (0, 24)),
        ("Reshape", [random(0, 0, 6), i64([0, -1])], {}, (0, 0)),
        ("Resize", [random(0, 4), None, np.float32([1, 2])], {}, (0, 8)),
        ("GRU", [random(0, 2, 3), random(1, 6, 3), random(1, 6, 2)], {}, (0, 1, 2, 2)),
    ],
)
def test_empty_inputs(op_type, operands, attributes, shape):
    assert run(op_type, *operands, **attributes)[0].shape == shape


@pytest.mark.parametrize("index", [3, -4, 2**32])
@pytest.mark.parametrize("op_type", ["Gather", "GatherElements", "GatherND", "ScatterND"])
def test_an_index_out_of_range_is_named(op_type, index):
    updates = [X[:1]] if op_type == "ScatterND" else []
    with pytest.raises(InvalidArgument, match=rf"index {index} is out of the range \[-3, 2\]"):
        run(op_type, X, i64([[index]]), *updates)


@pytest.mark.parametrize("size", [2**27, 2**40])
@pytest.mark.parametrize("op_type", ["ConstantOfShape", "Expand", "Tile", "Resize"])
def test_an_absurd_size_is_a_memory_error(op_type, size):
    leading = {"ConstantOfShape": [], "Resize": [X, None, None]}.get(op_type, [X[:1, :1]])
    with pytest.raises(RuntimeException, match="memory"):
        run(op_type, *leading, i64([size, size]))


@pytest.mark.parametrize(
    ("op_type", "operands", "message"),
    [
        ("TopK", [X, i64([5])], "k is 5"),
        ("Reshape", [X, i64([-2, 6])], "not a valid shape"),
        ("Expand", [X, i64([2, 4])], "do not broadcast"),
        ("Split", [X, i64([2])], "cannot be split"),
        ("Range", [i64(0), i64(3), i64(0)], "step is 0"),
    ],
)
def test_operands_that_do_not_fit_are_named(op_type, operands, message):
    with pytest.raises(Fail, match=message):
        run(op_type, *operands, outputs=2 if op_type == "TopK" else 1)


def test_a_broken_image_is_empty():
    assert run("ImageDecoder", random(99, dtype=np.uint8))[0].shape == (0, 0, 3)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "mean", "deviation"),
    [
        ("RandomNormal", [], {"shape": [9999], "mean": 3.0, "scale": 2.0}, 3, 2),
        ("RandomUniformLike", [random(9999)], {"low": 1.0, "high": 3.0}, 2, 3**-0.5),
        ("Bernoulli", [np.full(9999, 0.2)], {}, 0.2, 0.4),
        ("Multinomial", [np.log([[4.0, 1]])], {"sample_size": 9999}, 0.2, 0.4),
    ],
)
def test_random_ops(op_type, operands, attributes, mean, deviation):
    source, feeds = one_op(op_type, *operands, seed=5.0, **attributes)
    seeded = session(source)
    (first,), (second,) = seeded.run(None, feeds), seeded.run(None, feeds)
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), rel=0.05)
    assert (first != second).any()
    assert_same(session(source).run(None, feeds), [first])
    assert (
        run(op_type, *operands, **attributes)[0] != run(op_type, *operands, **attributes)[0]
    ).any()

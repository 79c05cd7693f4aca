"""The old, experimental and special ops of onnxruntime's kernel list, against onnxruntime."""

import numpy as np
import onnx
import pytest
from numpy._core._multiarray_umath import __cpu_features__
from onnx import helper, numpy_helper

from ort_core.errors import Fail, InvalidArgument, InvalidGraph
from tests.contrib.checks import MS, check_everywhere
from tests.models import assert_same, check, one_op, random, session

X = random(2, 3, 6, 7)
i32, i64, f32 = np.int32, np.int64, np.float32


def tokens(*shape, below=4, dtype=np.int64, seed=0):
    return (random(*shape, dtype=np.uint8, seed=seed) % below).astype(dtype)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("Crop", [X], {"border": [1, 2, 3, 0]}),
        ("Crop", [X], {"border": [1, 2, 0, 0], "scale": [3, 4]}),
        ("DynamicSlice", [X, i32([1, -3]), i32([9, -1]), i32([1, 3])], {}),
        ("DynamicSlice", [X, i64([1]), i64([2])], {}),
        ("MeanVarianceNormalization", [X], {}),
        ("MeanVarianceNormalization", [X], {"across_channels": 1, "normalize_variance": 0}),
        ("MeanVarianceNormalization", [X[0] + 10], {"opset": 13}),
        ("Scale", [X], {"scale": 0.3}),
        ("MemcpyFromHost", [X], {}),
        ("MemcpyToHost", [X], {}),
    ],
)
def test_early_ops(op_type, operands, attributes):
    check_everywhere(op_type, *operands, **{"domain": "", "opset": 8, **attributes})


def test_a_crop_must_lie_inside_its_image():
    source, feeds = one_op("Crop", X, border=[1, 2, 0, 0], scale=[5, 4], opset=8, free=True)
    with pytest.raises((Fail, InvalidArgument, InvalidGraph), match="node 'y0"):
        session(source).run(None, feeds)


BOXES = f32([[0, 0, 1, 1], [0.1, 0.7, 0.9, 0.2], [-0.3, 0.25, 0.8, 1.4]])
WORDS = i32([[1, 2, 3, 4, 5], [2, 3, 1, 0, 0], [4, 0, 0, 0, 0]])
WINDOW = {"kernel_shape": [2, 3], "strides": [2, 1], "pads": [1, 0, 0, 1]}


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("SampleOp", [X], {}),
        ("ExpandDims", [X, i32(-2)], {}),
        ("ExpandDims", [X, i32(4)], {"constant": [1]}),
        ("Pad", [X[0, 0], i64([[1, 0, -1, 2]]), f32([3])], {}),
        ("Pad", [X[0, 0], i64([1, 0, 1, 2])], {"mode": "reflect"}),
        ("Unique", [f32([2, 1, 1, 3, 4, 3])], {"outputs": 3}),
        ("UnfoldTensor", [X], {"size": 3}),
        ("UnfoldTensor", [X], {"size": 2, "dim": 2, "step": 3}),
        (
            "ConvTransposeWithDynamicPads",
            [X, random(3, 2, 3, 2), i64([1, 0, 2, 1]), random(2)],
            {"strides": [2, 1], "output_padding": [1, 0]},
        ),
        ("CropAndResize", [X, BOXES, i32([1, 0, 1]), i32([3, 4])], {"extrapolation_value": 2.0}),
        ("CropAndResize", [X, BOXES, i32([1, 0, 1]), i32([1, 5])], {"mode": "nearest"}),
        ("MaxpoolWithMask", [X, tokens(1, 1, 6, 7, dtype=i32)], WINDOW),
        ("MaxpoolWithMask", [X[0], tokens(1, 1, 7, dtype=i32)], {"kernel_shape": [3]}),
        ("WordConvEmbedding", [WORDS, random(4, 1, 2, 3), random(4), random(6, 3)], {}),
        *(
            ("NGramRepeatBlock", [tokens(3, 9), random(3, 5)], {"ngram_size": n})
            for n in (1, 2, 3, 10)
        ),
        ("DynamicTimeWarping", [random(1, 7, 12)], {}),
        *(
            ("DynamicTimeWarping", [tokens(*shape, dtype=f32)], {})
            for shape in [(9, 5), (1, 4), (4, 1)]
        ),
    ],
)
def test_small_ops(op_type, operands, attributes):
    check_everywhere(op_type, *operands, **attributes)


@pytest.mark.parametrize(
    "x",
    [
        np.array(
            [["", "a", "foo", "four"], ["héllo", "wörld", "a\0", "a long text, this"]], object
        ),
        *(random(2, 3, dtype=dtype) for dtype in ("i4", "u4", "i8", "u8", "f4", "f8")),
        np.array(5, np.int32),
    ],
)
def test_murmur_hash(x):
    check_everywhere("MurmurHash3", x)
    check_everywhere("MurmurHash3", x, positive=0, seed=4_000_000_000)


def test_bifurcation_detector():
    for seed in range(40):
        source, so_far = tokens(8, seed=seed), tokens(seed % 5 + 1, seed=seed)
        match = i64([seed % 9])
        predicted = np.append(source[match[0] :], 1)
        predicted[seed // 9 :][:1] = 2
        operands = source, so_far, match, predicted if seed % 4 else None
        check(*one_op("BifurcationDetector", *operands, domain=MS, outputs=2))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("is_full", [False, True])
def test_attention_lstm(direction, is_full):
    count, (steps, batch, size, depth) = 1 + (direction == "bidirectional"), (4, 3, 5, 6)
    found = 2 if is_full else depth
    weights = random(count, 4 * size, 3 + found), random(count, 4 * size, size)
    states = random(count, batch, size), random(count, batch, size, seed=1)
    optional = random(count, 8 * size), i32([4, 2, 3]), *states, random(count, 3 * size)
    memory = (
        random(count, size, 7),
        random(count, depth, 7),
        random(count, 7),
        random(batch, 8, depth),
    )
    extras = i32([8, 1, 5]), random(count, depth + size, found)
    operands = random(steps, batch, 3), *weights, *(optional if is_full else [None] * 5), *memory
    form = {"hidden_size": size, "direction": direction, "outputs": 3}
    check_everywhere("AttnLSTM", *operands, *(extras if is_full else ()), **form)


@pytest.mark.parametrize("has_zeros", [0, 1])
def test_matmul_of_4_bit_blocks(has_zeros):
    """onnxruntime has this op only for AVX-512."""
    levels, scales = tokens(3, 2, 32, below=16, dtype=np.uint8), random(3, 2, 1)
    zeros = tokens(3, 2, 1, below=16, dtype=np.uint8) if has_zeros else np.uint8(8)
    parts = scales.view(np.uint8), *[zeros] * has_zeros, levels[..., :16] | levels[..., 16:] << 4
    a, b = random(2, 4, 50), ((f32(levels) - zeros) * scales).reshape(3, 64)[:, :50].T
    operands = a, np.concatenate(parts, 2).ravel(), i64(b.shape)
    source, feeds = one_op("MatMulFpQ4", *operands, domain=MS, blk_quant_type=has_zeros)
    assert_same(session(source).run(None, feeds), [a @ b], atol=1e-4)
    if __cpu_features__.get("AVX512_SKX"):
        check(source, feeds, atol=1e-4)


@pytest.mark.parametrize(
    ("packed_type", "size"),
    [
        (0, 1024),
        (1, 512),
        (30, 512),
        (2, 144),
        (6, 176),
        (8, 272),
        (13, 176),
        (14, 210),
        (20, 144),
        (23, 136),
        (42, 72),
    ],
)
def test_gather_packed(packed_type, size):
    table = random(4, size, dtype=np.uint8) & 0xBF  # which keeps every float finite
    form = {"packed_type": packed_type, "K": 256, "output_dtype": 1, "constant": [0]}
    check_everywhere("GatherPacked", table, i64([[3, -1], [9, 1]]), **form)


def test_a_sparse_initializer_times_a_matrix():
    b = random(3, 2)
    proto = onnx.load_from_string(
        one_op("SparseToDenseMatMul", X[0, 0, :3, :4], b, domain=MS, transA=1, alpha=2.0)[0]
    )
    values, indices = (
        numpy_helper.from_array(f32([5, 7]), "x0"),
        numpy_helper.from_array(i64([1, 10])),
    )
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3, 4]))
    del proto.graph.input[0]
    expected = np.stack([0 * b[0], 10 * b[0], 14 * b[2], 0 * b[0]])
    assert_same(session(proto.SerializeToString()).run(None, {"x1": b}), [expected])

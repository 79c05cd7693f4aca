"""The quantized ops of com.microsoft, against onnxruntime."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest

from ort_core.errors import InvalidArgument
from tests.models import assert_same, check, one_op, oracle, random, session

MS = "com.microsoft"
both_signs = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def check_levels(op_type, *operands, **attributes):
    """Rounding in another order may move a level by one, but only for a value next to a tie."""
    weights = [i for i, operand in enumerate(operands) if np.ndim(operand) == 0]
    source, feeds = one_op(op_type, *operands, domain=MS, constant=weights, free=True, **attributes)
    (ours,), (theirs,) = session(source).run(None, feeds), oracle(source, feeds)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert np.abs(ours.astype(int) - theirs).max() <= 1
    assert (ours != theirs).mean() < 0.002


def quantization(dtype, scale, zero):
    return np.float32(scale), dtype(zero + 128 * (dtype is np.uint8))


def quantized(dtype, *shape, scale=0.0213, zero=3, seed=0):
    return random(*shape, dtype=dtype, seed=seed), *quantization(dtype, scale, zero)


@both_signs
@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize(
    "scales", [(0.0213, 0.0171, 0.0437), (0.25, 0.25, 0.5), (2 / 255, 1 / 255, 2 / 255)]
)
def test_binary(dtype, op_type, scales):
    a, b = quantized(dtype, 40, 50, scale=scales[0]), quantized(dtype, 50, scale=scales[1], zero=-8)
    check_levels(op_type, *a, *b, *quantization(dtype, scales[2], 5))


@both_signs
def test_an_omitted_zero_point_is_0(dtype):
    (a, scale, _), zero = quantized(dtype, 50), dtype(0)
    source, feeds = one_op("QLinearAdd", a, scale, None, a, scale, None, scale * 4, domain=MS)
    whole = one_op("QLinearAdd", a, scale, zero, a, scale, zero, scale * 4, zero, domain=MS)
    assert_same(session(source).run(None, feeds), session(whole[0]).run(None, whole[1]))


@both_signs
def test_unary(dtype):
    x = quantized(dtype, 40, 50)
    check_levels("QLinearSigmoid", *x, *quantization(dtype, 1 / 256, -128))
    check_levels("QLinearLeakyRelu", *x, *quantization(dtype, 0.0171, -50), alpha=0.2)


@both_signs
@pytest.mark.parametrize(
    ("opset", "axis", "scale"), [(13, -1, 1 / 256), (13, 1, 0.0071), (11, 1, 1 / 256)]
)
def test_softmax(dtype, opset, axis, scale):
    operands = *quantized(dtype, 40, 5, 6), *quantization(dtype, scale, -128)
    source, feeds = one_op("QLinearSoftmax", *operands, domain=MS, constant=range(1, 5), axis=axis)
    proto = onnx.load_from_string(source)
    proto.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", opset))
    check(proto.SerializeToString(), feeds)


@both_signs
def test_concat_and_where(dtype):
    a, b = quantized(dtype, 40, 50), quantized(dtype, 40, 50, scale=0.0171, zero=-8, seed=1)
    check_levels("QLinearConcat", *a[1:], *a, *b, axis=1)
    check_levels("QLinearWhere", random(50, dtype=bool), *a, *b, *quantization(dtype, 0.0437, 1))


@both_signs
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("channels_last", [0, 1])
def test_pools(dtype, rank, channels_last):
    x, y = quantized(dtype, 3, *[9, 8, 6, 7][: rank + 1]), quantization(dtype, 0.0171, -7)
    check_levels("QLinearGlobalAveragePool", *x, *y, channels_last=channels_last)
    window = {"kernel_shape": [3] * rank, "strides": [2] * rank, "channels_last": channels_last}
    for ceil, count in itertools.product((0, 1), repeat=2):
        flags = {"ceil_mode": ceil, "count_include_pad": count}
        check_levels("QLinearAveragePool", *x, *y, **window, **flags, pads=[1] * 2 * rank)
        check_levels("QLinearAveragePool", *x, *y, **window, **flags)
    check_levels("QLinearAveragePool", *x, *y, **window, auto_pad="SAME_UPPER", count_include_pad=1)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
def test_quantize_and_dequantize(dtype):
    scales, zeros = np.float32([0.01, 0.02, 0.03]), dtype([1, 50, 100])
    check(*one_op("QuantizeLinear", random(3, 4), scales, zeros, domain=MS, axis=0))
    check(*one_op("DequantizeLinear", random(4, 3, dtype=dtype), scales[0], zeros[0], domain=MS))


def matrix(*shape, columns=()):
    scale = (np.abs(random(*columns)) + np.float32(0.1)) / np.float32(100)
    return random(*shape, dtype=np.int8), scale, random(*columns, dtype=np.int8) // 16


@pytest.mark.parametrize("columns", [(), (30,)])
def test_products(columns):
    a, a_scale, a_zero = quantized(np.uint8, 2, 40, 16)
    b, b_scale, b_zero = matrix(16, 30, columns=columns)
    operands = a, b, a_scale, b_scale, a_zero, b_zero, random(30)
    check(*one_op("MatMulIntegerToFloat", *operands, domain=MS, constant=[1, 3, 5, 6]))
    operands = random(2, 40, 16), b, b_scale, b_zero, random(30)
    check(*one_op("DynamicQuantizeMatMul", *operands, domain=MS, constant=range(1, 5), free=True))
    operands = (
        a[0].T,
        a_scale,
        a_zero,
        b.T,
        b_scale,
        b_zero,
        random(30, dtype=np.int8).astype(np.int32),
    )
    flags = {"transA": 1, "transB": 1, "alpha": 0.7}
    check(*one_op("QGemm", *operands, domain=MS, **flags))
    check_levels("QGemm", *operands, *quantization(np.uint8, 0.0437, 1), **flags)


@pytest.mark.parametrize("size", [5, 70])
def test_matmul_integer_16(size):
    """The larger sums wrap around."""
    a, b = random(size, size, dtype=np.int16), random(size, size - 3, dtype=np.int16)
    check(*one_op("MatMulInteger16", a, b, domain=MS))


def test_channels_last_convolution():
    w, w_scale, _ = matrix(5, 3, 2, 2, columns=(5,))
    operands = *quantized(np.uint8, 2, 9, 8, 3), w, w_scale, np.zeros(5, np.int8)
    check_levels("QLinearConv", *operands, *quantization(np.uint8, 0.0437, 1), channels_last=1)


def test_quantized_embedding():
    ids, mask = np.int32([[1, 4, 2], [0, 5, 5]]), np.int32([[1, 1, 1], [1, 1, 0]])
    tables = [random(*shape, dtype=np.uint8) for shape in [(6, 8), (5, 8), (2, 8), (8,), (8,)]]
    scales, zeros = np.float32([0.01, 0.02, 0.03, 0.04, 0.05]), np.uint8([120, 125, 130, 90, 99])
    operands = ids, mask, *tables, mask, *scales, *zeros
    check(*one_op("QEmbedLayerNormalization", *operands, domain=MS, outputs=2))


@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
@pytest.mark.parametrize("per_column", [False, True])
def test_dynamic_lstm(direction, count, per_column):
    columns = (count, 24) if per_column else (count,)
    (w, w_scale, _), (r, r_scale, _) = (matrix(count, n, 24, columns=columns) for n in (5, 6))
    zeros = np.zeros(columns, np.int8)
    operands = random(4, 3, 5), w, r, random(count, 48), *[None] * 4, w_scale, zeros, r_scale, zeros
    attributes = {"hidden_size": 6, "direction": direction, "outputs": 3, "constant": range(1, 12)}
    source, feeds = one_op("DynamicQuantizeLSTM", *operands, domain=MS, **attributes)
    check(source, feeds, atol=1e-2)  # onnxruntime rounds the hidden state to steps of up to 1/128


def packed_bytes(count, bits):
    return -(-count * bits // 8)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(("depth", "block_size"), [(64, 32), (80, 16), (100, 64)])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_matmul_n_bits(bits, depth, block_size, has_zeros):
    blocks = -(-depth // block_size)
    b = random(7, blocks, packed_bytes(block_size, bits), dtype=np.uint8)
    zeros = random(7, packed_bytes(blocks, bits), dtype=np.uint8) if has_zeros else None
    operands = random(2, 3, depth), b, random(7, blocks) / 2**bits, zeros, None, random(7)
    attributes = {"K": depth, "N": 7, "bits": bits, "block_size": block_size}
    check(
        *one_op("MatMulNBits", *operands, domain=MS, constant=range(1, 6), free=True, **attributes)
    )


def test_matmul_n_bits_with_float_zeros_mixed_groups_and_float16():
    a, b, scales = random(3, 64), random(7, 2, 16, dtype=np.uint8), random(7, 2) / 16
    attributes = {"K": 64, "N": 7, "block_size": 32, "domain": MS}
    check(*one_op("MatMulNBits", a, b, scales, random(7, 2) + 8, constant=[1, 2, 3], **attributes))
    check(*one_op("MatMulNBits", a, b, scales, None, np.int32([0, 1] * 32), **attributes))
    halves = a.astype(np.float16), b, scales.astype(np.float16)
    check(*one_op("MatMulNBits", *halves, constant=[1, 2], **attributes), rtol=5e-3, atol=5e-3)


@pytest.mark.parametrize("quant_type", [0, 1])
def test_matmul_bnb4(quant_type):
    operands = random(3, 40), random(100, dtype=np.uint8), random(13)
    check(
        *one_op("MatMulBnb4", *operands, domain=MS, K=40, N=5, block_size=16, quant_type=quant_type)
    )


INDICES = np.int64([[0, 4, -1], [2, 2, -5]])


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_from_bytes(bits, has_zeros):
    data = random(5, packed_bytes(48, bits), dtype=np.uint8)
    zeros = random(5, packed_bytes(3, bits), dtype=np.uint8) if has_zeros else None
    operands = data, INDICES, random(5, 3), zeros
    source, feeds = one_op(
        "GatherBlockQuantized", *operands, domain=MS, constant=[0, 2, 3], bits=bits, block_size=16
    )
    ours = check(source, feeds)
    with pytest.raises(InvalidArgument, match=r"out of (range|bounds)"):
        ours.run(None, {"x1": INDICES + 1})


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(
    ("gather_axis", "quantize_axis"), list(itertools.product((0, 1, -1), (0, 2)))
)
def test_gather_from_nibbles(dtype, gather_axis, quantize_axis):
    shape = [20, 5, 18]
    data = (random(*shape, dtype=np.int8) // 16).astype(dtype)
    shape[quantize_axis] = 2
    operands = data, INDICES, random(*shape), (random(*shape, dtype=np.int8) // 16).astype(dtype)
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "block_size": 16}
    check(*one_op("GatherBlockQuantized", *operands, domain=MS, constant=[0, 2, 3], **axes))

"""The quantized ops of com.microsoft."""

from functools import partial

import ml_dtypes
import numpy as np

from benchmarks.op_cases.contrib_floats import padding_mask, token_ids
from benchmarks.op_cases.forms import Op, Weight, contrib, values

BYTES = "u1 i1"


def quantization(dtype, scale=0.0437, zero=3):
    return scale, np.dtype(dtype).type(zero + 128 * (dtype == "u1"))


def levels(s, dtype, seed=0):
    return s.matrix(dtype, seed), *quantization(dtype, 0.0213 + seed / 300, seed)


def pixels(s, dtype, channels_last=1):
    image = s.image(dtype)
    return np.moveaxis(image, 1, -1).copy() if channels_last else image, *quantization(dtype)


def integer_weights(*shape):
    """Of 7 bits, since onnxruntime saturates sums of larger products on some CPUs."""
    return Weight(values(*shape, dtype="i1") // 2)


def scales(*shape):
    return Weight((1 + abs(values(*shape))) / 2000)


def zeros(*shape):
    return Weight(np.zeros(shape, "i1"))


contrib("QuantizeLinear", lambda s, d: Op(s.matrix(), *quantization(d)), types="u1 i2")
contrib("DequantizeLinear", lambda s, d: Op(*levels(s, d)), types="u1 i2")
contrib(
    "QLinearAdd QLinearMul",
    lambda s, d: Op(*levels(s, d), *levels(s, d, 1), *quantization(d)),
    types=BYTES,
)
contrib(
    "QLinearSigmoid QLinearLeakyRelu",
    lambda s, d: Op(*levels(s, d), *quantization(d, 1 / 128, -100)),
    types=BYTES,
)
contrib(
    "QLinearSoftmax",
    lambda s, d: Op(
        *levels(s, d), *quantization(d, 1 / 256, -128), axis=-1, attributes={"opset": 13}
    ),
    types=BYTES,
)
contrib(
    "QLinearConcat",
    lambda s, d: Op(*quantization(d), *levels(s, d), *levels(s, d, 1), axis=1),
    types="u1",
)
contrib(
    "QLinearWhere",
    lambda s, d: Op(s.matrix("?"), *levels(s, d), *levels(s, d, 1), *quantization(d)),
    types="u1",
)

WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2]}
contrib("NhwcMaxPool", lambda s, d: Op(pixels(s, d)[0], **WINDOW), types=BYTES)
for _label, _last in {"": 0, "with channels last": 1}.items():
    for _op_type, _window in {"QLinearAveragePool": WINDOW, "QLinearGlobalAveragePool": {}}.items():
        contrib(
            _op_type,
            lambda s, last=_last, window=_window: Op(
                *pixels(s, "u1", last), *quantization("u1", 0.03), channels_last=last, **window
            ),
            _label,
        )


def convolution(s, side, is_depthwise=False):
    group = s.channels if is_depthwise else 1
    filters = integer_weights(s.channels, s.channels // group, side, side)
    weights = filters, scales(s.channels), zeros(s.channels)
    bias = Weight(values(s.channels, dtype="i4"))
    window = {"group": group, "pads": [side // 2] * 4, "channels_last": 1}
    return Op(*pixels(s, "u1"), *weights, *quantization("u1"), bias, **window)


contrib("QLinearConv", partial(convolution, side=3))
contrib("QLinearConv", partial(convolution, side=1), "pointwise")
contrib("QLinearConv", partial(convolution, side=3, is_depthwise=True), "depthwise")


def dynamic_product(s, rows, dtype="i1"):
    weights = Weight(values(s.n, s.n, dtype=dtype) // 2)
    zero = np.dtype(dtype).type(60 * (dtype == "u1"))
    return Op(values(1, rows(s), s.n), weights, 0.01, zero, s.row())


def product_to_float(s, rows):
    a, b = values(1, rows(s), s.n, dtype="u1"), integer_weights(s.n, s.n)
    return Op(a, b, np.array(0.02, "f4"), scales(s.n), np.array(120, "u1"), zeros(s.n), s.row())


def gemm(s, rows):
    a = values(rows(s), s.n, dtype="u1"), *quantization("u1")
    b = integer_weights(s.n, s.n), scales(s.n), zeros(s.n)
    return Op(*a, *b, Weight(values(s.n, dtype="i4")), *quantization("u1", 0.1), transB=1)


def n_bits(s, rows, bits=4, block=32, has_zeros=False, dtype="f4", **attributes):
    depth, columns = 2 * s.n, 2 * s.n
    block = min(block, s.n)
    blocks = depth // block
    packed = Weight(values(columns, blocks, block * bits // 8, dtype="u1"))
    zero_points = Weight(values(columns, blocks * bits // 8, dtype="u1")) if has_zeros else None
    steps = Weight(scales(columns, blocks).data.astype(dtype))
    layout = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    a = values(1, rows(s), depth, dtype=dtype)
    return Op(a, packed, steps, zero_points, **layout, **attributes)


def bnb4(s, rows):
    weights = Weight(values(s.n**2 // 2, dtype="u1")), scales(s.n**2 // 64)
    return Op(values(rows(s), s.n), *weights, K=s.n, N=s.n, block_size=64, quant_type=1)


N_BITS = {
    "": {},
    "in int8": {"accuracy_level": 4},
    "with zero points": {"block": 128, "has_zeros": True},
    "with zero points, in int8": {"block": 128, "has_zeros": True, "accuracy_level": 4},
    "of 8 bits": {"bits": 8},
    "of 8 bits, in int8": {"bits": 8, "accuracy_level": 4},
    "of float16": {"dtype": "f2"},
}
for _label, _rows in {"one row": lambda s: 1, "many rows": lambda s: s.n // 8}.items():
    contrib("DynamicQuantizeMatMul", lambda s, d, r=_rows: dynamic_product(s, r, d), _label, BYTES)
    contrib("MatMulIntegerToFloat", partial(product_to_float, rows=_rows), _label)
    contrib("QGemm", partial(gemm, rows=_rows), _label)
    contrib("MatMulBnb4", partial(bnb4, rows=_rows), _label)
    for _form, _options in N_BITS.items():
        contrib("MatMulNBits", partial(n_bits, rows=_rows, **_options), f"{_label} {_form}".strip())
contrib(
    "MatMulInteger16",
    lambda s: Op(
        values(s.n // 4, s.n // 4, dtype="i2"), Weight(values(*[s.n // 4] * 2, dtype="i2"))
    ),
)


def block_table(s, is_packed):
    table = values(4 * s.n, s.n // 2 if is_packed else s.n, dtype="u1")
    data = Weight(table if is_packed else (table.view("i1") // 16).astype(ml_dtypes.int4))
    return Op(data, token_ids(s, s.n).astype("i8"), scales(4 * s.n, s.n // 32), block_size=32)


contrib("GatherBlockQuantized", partial(block_table, is_packed=True), "of bytes")
contrib("GatherBlockQuantized", partial(block_table, is_packed=False), "of int4")


def embedding(s):
    shapes = (4 * s.n, s.n), (s.n // 2, s.n), (2, s.n), (s.n,), (s.n,)
    tables = [Weight(values(*shape, dtype="u1")) for shape in shapes]
    ids, mask = (token_ids(s, s.n), token_ids(s, 2)), padding_mask(4, s.n // 4)
    return Op(*ids, *tables, mask, *[0.02] * 5, *[np.uint8(125)] * 5, outputs=2)


contrib("QEmbedLayerNormalization", embedding)


def lstm(s, batch):
    size = s.n // 4
    weights, parameters = integer_weights(2, size, 4 * size), (scales(2), zeros(2))
    operands = values(s.side, batch, size), weights, weights, Weight(values(2, 8 * size))
    attributes = {"hidden_size": size, "direction": "bidirectional", "outputs": 3}
    return Op(*operands, *[None] * 4, *parameters, *parameters, **attributes)


contrib("DynamicQuantizeLSTM", partial(lstm, batch=1))
contrib("DynamicQuantizeLSTM", partial(lstm, batch=16), "of a batch")

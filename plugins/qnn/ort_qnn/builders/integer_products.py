"""Products of ONNX's operator-oriented quantization, in which the op carries its own scales."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ort_core.provider import BuildContext, Node, Unsupported, Value
from ort_core.provider.qdq import QdqUnit, Quantization
from ort_core.provider.shapes import windows
from ort_qnn.builders.convolution import conv
from ort_qnn.builders.images import window_positions
from ort_qnn.builders.indexing import take_or_zero
from ort_qnn.builders.matrices import matmul
from ort_qnn.builders.reductions import reduced
from ort_qnn.builders.registry import ops
from ort_qnn.lowering import lower
from ort_qnn.network.assembly import Fragment
from ort_qnn.network.dtypes import FLOAT32, INT32
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Tensor

_MOST_TERMS = 2**24


@ops.builder("QLinearConv", "QLinearMatMul")
def quantized_product(node: Node, *, context: BuildContext) -> Fragment:
    """As the QDQ unit that means the same."""
    is_conv = node.op_type == "QLinearConv"
    x, w, bias = node.input(0), node.input(3), node.optional_input(8)
    encodings = [_encoding(node, 1), _encoding(node, 4, 0 if is_conv else w.rank - 1)]
    operands: list[Value] = [x, w]
    if bias:
        scale = np.asarray(encodings[0].scale * encodings[1].scale)
        encodings.append(Quantization(scale, np.zeros(scale.shape, INT32), encodings[1].axis))
        operands.append(bias)
    plain = replace(node, op_type="Conv" if is_conv else "MatMul", inputs=tuple(operands))
    unit = QdqUnit(plain, (node,), plain, tuple(encodings), (_encoding(node, 6),))
    return lower(conv if is_conv else matmul, unit, context)


def _encoding(node: Node, position: int, axis: int | None = None) -> Quantization:
    scale, zero_point = np.broadcast_arrays(*(node.input(position + i).array for i in (0, 1)))
    if zero_point.dtype.kind not in "iu":
        raise Unsupported(f"QNN has no quantized tensors of {zero_point.dtype}")
    if scale.size == 1:
        return Quantization(scale.astype(FLOAT32).reshape(()), zero_point.reshape(()))
    if axis is None or scale.ndim > 1:
        raise Unsupported("QNN quantizes only weights by channel, and along one axis")
    return Quantization(scale.astype(FLOAT32), zero_point, axis)


@ops.lowering("MatMulInteger")
def matmul_integer(
    g: Emitter,
    a: Tensor,
    b: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    *,
    can_fall_back: bool,
) -> Tensor:
    if a_zero and a_zero.rank == 1 < a.rank:  # one for each row
        a_zero = g.reshape(a_zero, (a_zero.size, 1))
    a, b = _steps(g, a, a_zero), _steps(g, b, b_zero)
    b = g.reshape(b, (b.size, 1)) if b.rank == 1 else b
    return _inner_products(g, g.with_rank(a, 2), g.move_axis(b, -1, -2), can_fall_back)


@ops.lowering("ConvInteger")
def conv_integer(
    g: Emitter,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    group: int,
    node: Node,
    can_fall_back: bool,
) -> Tensor:
    batch, channels, *sizes = x.shape
    positions = window_positions(windows(sizes, w.shape[2:], node.attributes))
    pixels = g.reshape(_steps(g, x, x_zero), (batch, channels, math.prod(sizes)))
    patches = take_or_zero(g, pixels, positions.T, 2)
    patches = g.reshape(patches, (batch, group, w.size // w.shape[0], len(positions)))
    filters = g.reshape(w, (w.shape[0], patches.shape[2]))
    filters = _steps(g, filters, w_zero and g.reshape(w_zero, (w_zero.size, 1)))
    filters = g.reshape(filters, (group, w.shape[0] // group, patches.shape[2]))
    return _inner_products(g, filters, g.move_axis(patches, -1, -2), can_fall_back)


def _steps(g: Emitter, x: Tensor, zero_point: Tensor | None) -> Tensor:
    """As plain int32."""
    x = g.dequantize(x, FLOAT32)
    if zero_point:
        x = g.binary("Add", x, g.binary("Multiply", g.dequantize(zero_point, FLOAT32), -1))
    return g.cast(x, INT32)


def _inner_products(g: Emitter, rows: Tensor, columns: Tensor, can_fall_back: bool) -> Tensor:
    """Exactly, by a tensor of all terms: the HTP's matrix unit gives no 32-bit sums."""
    rows = g.reshape(rows, (*rows.shape[:-1], 1, rows.shape[-1]))
    columns = g.reshape(columns, (*columns.shape[:-2], 1, *columns.shape[-2:]))
    count = math.prod(np.broadcast_shapes(rows.shape, columns.shape))
    if can_fall_back or count > _MOST_TERMS:
        raise Unsupported(f"QNN's products give no 32-bit sums, and it has {count} terms")
    terms = g.binary("Multiply", rows, columns)
    return reduced(g, "ReduceSum", g.reshape(terms, (count // rows.shape[-1], rows.shape[-1])), [1])

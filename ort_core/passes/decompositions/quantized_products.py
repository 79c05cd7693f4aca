"""Quantized products: integer sums, scaled afterwards, as onnxruntime computes them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ort_core.graph.nodes import Node, Value
from ort_core.passes.decompositions.attention import self_attention
from ort_core.passes.decompositions.matrices import window_attributes
from ort_core.passes.decompositions.quantized import rounded
from ort_core.passes.decompositions.shorthand import (
    cast,
    channels_at_end,
    channels_first,
    plus,
    reshaped,
    size_of,
    times,
)
from ort_core.passes.decompositions.table import MICROSOFT, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


@decompositions.register("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    g: GraphBuilder,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = cast(g, g.op("MatMulInteger", a, b, a_zero, b_zero), np.float32)
    scale = g.op("Mul", cast(g, a_scale, np.float32), cast(g, b_scale, np.float32))
    return plus(g, g.op("CastLike", g.op("Mul", sums, scale), a_scale), bias)


@decompositions.register("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    g: GraphBuilder,
    a: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    levels, scale, zero = g.ops("DynamicQuantizeLinear", a, outputs=3)
    return matmul_integer_to_float(g, levels, b, scale, b_scale, zero, b_zero, bias)


@decompositions.register("MatMulInteger16", domain=MICROSOFT)
def matmul_integer_16(g: GraphBuilder, a: Value, b: Value) -> Value:
    dtype = np.uint32 if a.dtype == b.dtype == np.uint16 else np.int32
    return g.op("MatMul", cast(g, a, dtype), cast(g, b, dtype))


@decompositions.register("QGemm", domain=MICROSOFT)
def quantized_gemm(
    g: GraphBuilder,
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a = g.op("Transpose", a, perm=(1, 0)) if transA else a
    b = g.op("Transpose", b, perm=(1, 0)) if transB else b
    sums = cast(g, plus(g, g.op("MatMulInteger", a, b, a_zero, b_zero), c), np.float32)
    scale = g.op("Mul", times(g, a_scale, alpha), b_scale)
    if y_scale is None:
        return g.op("Mul", sums, scale)
    steps = g.op("Mul", sums, g.op("Div", scale, y_scale))
    return rounded(g, steps, y_zero or g.constant(0, like=a))


@decompositions.register("QAttention", domain=MICROSOFT)
def quantized_attention(
    g: GraphBuilder,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    node: Node,
) -> list[Value | None]:
    parameters = x_scale, weight_scale, x_zero, weight_zero, bias
    return self_attention(g, node, matmul_integer_to_float(g, x, weights, *parameters), mask, past)


@decompositions.register("QLinearConv", domain=MICROSOFT)
def quantized_conv(
    g: GraphBuilder, x: Value, *operands: Value | None, node: Node, channels_last: int = 0
) -> Value:
    rank = node.input(3).rank
    x = channels_first(g, x, rank) if channels_last else x
    y = g.op("QLinearConv", x, *operands, **window_attributes(node))
    return channels_at_end(g, y, rank) if channels_last else y


@decompositions.register("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    g: GraphBuilder, x: Value, w: Value, r: Value, *others: Value | None, node: Node
) -> list[Value]:
    """onnxruntime also rounds the hidden state to 8 bits in each step. Here it stays exact."""

    def weights(levels: Value, scale: Value, zero: Value) -> Value:
        def per_column(parameter: Value) -> Value:
            return reshaped(g, cast(g, parameter, np.float32), size_of(g, levels, 0), 1, -1)

        steps = g.op("Sub", cast(g, levels, np.float32), per_column(zero))
        return g.op("Transpose", g.op("Mul", steps, per_column(scale)), perm=(0, 2, 1))

    x = g.op("DequantizeLinear", *g.ops("DynamicQuantizeLinear", x, outputs=3))
    w, r = weights(w, node.input(8), node.input(9)), weights(r, node.input(10), node.input(11))
    return list(g.ops("LSTM", x, w, r, *others[:5], outputs=3, **node.attributes))

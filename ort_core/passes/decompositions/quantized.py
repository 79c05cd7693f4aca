"""Quantized element-wise ops and pools: a float op between dequantizing and rounding."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ort_core.graph.nodes import Node, Value
from ort_core.passes.decompositions.matrices import window_attributes
from ort_core.passes.decompositions.normalizations import embed_layer_normalization
from ort_core.passes.decompositions.shorthand import (
    cast,
    channels_at_end,
    channels_first,
    integers,
    plus,
    reshaped,
    scalar,
)
from ort_core.passes.decompositions.table import MICROSOFT, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


def rounded(g: GraphBuilder, steps: Value, zero: Value) -> Value:
    """`steps` rounded, moved by the zero point and saturated to its type."""
    return _quantized(g, steps, g.constant(1, np.float32), zero)


def _real(g: GraphBuilder, x: Value, scale: Value, zero: Value | None) -> Value:
    return g.op("DequantizeLinear", x, scalar(g, scale), zero and scalar(g, zero))


def _quantized(g: GraphBuilder, y: Value, scale: Value, zero: Value) -> Value:
    return g.op("QuantizeLinear", y, scalar(g, scale), scalar(g, zero))


def _rounded_with_zero_first(g: GraphBuilder, steps: Value, zero: Value) -> Value:
    """Some of onnxruntime's kernels add the zero point before rounding, which moves ties."""
    steps = plus(g, steps, cast(g, scalar(g, zero), np.float32))
    return rounded(g, steps, g.constant(0, like=zero))


@decompositions.register("QuantizeLinear", "DequantizeLinear", domain=MICROSOFT)
def standard_form(
    g: GraphBuilder, x: Value, scale: Value, zero: Value | None = None, *, node: Node, axis: int = 1
) -> Value:
    return g.op(node.op_type, x, scale, zero, axis=axis)


@decompositions.register("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def binary(
    g: GraphBuilder,
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    node: Node,
) -> Value:
    """The scales are divided first. Where their ratio is a power of 2, ties then stay exact."""
    op_type = node.op_type.removeprefix("QLinear")
    a_scale = g.op("Div", a_scale, scale)
    b_scale = g.op("Div", b_scale, scale) if op_type == "Add" else b_scale
    steps = g.op(op_type, _real(g, a, a_scale, a_zero), _real(g, b, b_scale, b_zero))
    return _rounded_with_zero_first(g, steps, zero or g.constant(0, like=a))


@decompositions.register("QLinearSigmoid", "QLinearLeakyRelu", domain=MICROSOFT)
def unary(
    g: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    node: Node,
) -> Value:
    y = g.op(node.op_type.removeprefix("QLinear"), _real(g, x, x_scale, x_zero), **node.attributes)
    return _quantized(g, y, scale, zero or g.constant(0, like=x))


@decompositions.register("QLinearSoftmax", domain=MICROSOFT)
def softmax(
    g: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    real = _real(g, x, x_scale, x_zero)
    if opset >= 13:
        y = g.op("Softmax", real, axis=axis)
    else:
        y = reshaped(g, g.op("Softmax", g.op("Flatten", real, axis=axis)), g.op("Shape", x))
    levels = g.op("Floor", g.op("Reciprocal", scalar(g, scale)))  # as onnxruntime has it
    return rounded(g, g.op("Mul", y, levels), zero)


@decompositions.register("QLinearConcat", domain=MICROSOFT)
def concat(g: GraphBuilder, scale: Value, zero: Value, *_: Value, node: Node, axis: int) -> Value:
    starts = range(2, len(node.inputs), 3)
    parts = [_real(g, node.input(i), node.input(i + 1), node.optional_input(i + 2)) for i in starts]
    return g.op("Concat", *(_quantized(g, part, scale, zero) for part in parts), axis=axis)


@decompositions.register("QLinearWhere", domain=MICROSOFT)
def where(
    g: GraphBuilder,
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    scale: Value,
    zero: Value,
) -> Value:
    y = g.op("Where", condition, _real(g, a, a_scale, a_zero), _real(g, b, b_scale, b_zero))
    return _quantized(g, y, scale, zero)


@decompositions.register("QLinearAveragePool", domain=MICROSOFT)
def average_pool(
    g: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    node: Node,
    kernel_shape: tuple[int, ...],
    count_include_pad: int = 0,
    channels_last: int = 0,
) -> Value:
    attributes, rank = window_attributes(node), len(kernel_shape) + 2
    if count_include_pad and attributes.get("ceil_mode"):
        attributes = _with_overhang_as_padding(attributes, kernel_shape)
    real = _real(g, channels_first(g, x, rank) if channels_last else x, x_scale, x_zero)
    y = g.op("AveragePool", real, count_include_pad=count_include_pad, **attributes)
    y = _rounded_with_zero_first(g, g.op("Div", y, scalar(g, scale)), zero or g.constant(0, like=x))
    return channels_at_end(g, y, rank) if channels_last else y


def _with_overhang_as_padding(attributes: dict[str, Any], kernel: tuple[int, ...]) -> Any:
    """The same windows without `ceil_mode`. Unlike the float op, this one counts the overhang."""
    auto_pad, rank = attributes.get("auto_pad", "NOTSET"), len(kernel)
    if auto_pad.startswith("SAME"):
        return attributes
    pads = (auto_pad != "VALID" and attributes.get("pads")) or (0,) * 2 * rank
    axes = zip(pads[rank:], attributes.get("strides") or (1,) * rank, kernel, strict=True)
    after = [min(pad + stride - 1, size - 1) for pad, stride, size in axes]
    return attributes | {"auto_pad": "NOTSET", "ceil_mode": 0, "pads": (*pads[:rank], *after)}


@decompositions.register("QLinearGlobalAveragePool", domain=MICROSOFT)
def global_average_pool(
    g: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value,
    *,
    channels_last: int = 0,
) -> Value:
    first = 1 if channels_last else 2
    end = first + x.rank - 2
    steps = _real(g, x, g.constant(1, np.float32), x_zero)
    sums = g.op("ReduceSum", steps, integers(g, *range(first, end)))
    count = cast(g, g.op("ReduceProd", g.op("Shape", x, start=first, end=end)), np.float32)
    return rounded(g, g.op("Mul", sums, g.op("Div", x_scale, g.op("Mul", scale, count))), zero)


@decompositions.register("QEmbedLayerNormalization", domain=MICROSOFT)
def embed(
    g: GraphBuilder, ids: Value, *_: Value | None, node: Node, epsilon: float = 1e-12
) -> list[Value]:
    def real(index: int) -> Value:
        # Not by DequantizeLinear, which is never folded and would widen a whole table in each run.
        levels, scale, zero = (cast(g, node.input(index + i), np.float32) for i in (0, 6, 11))
        return g.op("Mul", g.op("Sub", levels, zero), scale)

    tables = real(2), real(3), node.optional_input(4) and real(4)
    segment_ids, mask = node.optional_input(1), node.optional_input(7)
    return embed_layer_normalization(
        g, ids, segment_ids, *tables, real(5), real(6), mask, epsilon=epsilon
    )

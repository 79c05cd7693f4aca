"""Windows that slide over each channel on its own: pools, and depthwise convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ort_core.errors import Unsupported
from ort_core.expressions import expr as e
from ort_core.expressions.expr import Expr, Primitive
from ort_core.expressions.special import SHORT_SUM
from ort_core.graph.dims import Dim
from ort_core.graph.nodes import Value
from ort_core.graph.types import Array
from ort_core.graph.windows import Window
from ort_core.loop_ir.dtypes import F32, F64
from ort_core.loop_ir.ops import Stencil
from ort_core.loop_ir.primitives import reduce_max, reduce_sum
from ort_core.loop_ir.translation.integers import dequantized
from ort_core.loop_ir.translation.translator import Translator, translations
from ort_core.loop_ir.translation.windows import node_windows, reaching

_MAX_FREE_SPAN = 256


def stencil(
    t: Translator,
    x: Value,
    axes: Sequence[Window[Dim]],
    reducer: Primitive,
    weights: Array | None = None,
) -> Value:
    shape, kernel = (*x.shape[:2], *(axis.output for axis in axes)), [axis.kernel for axis in axes]
    dtype = x.dtype if weights is None else F32
    if reducer == reduce_sum and weights is None and math.prod(kernel) > SHORT_SUM:
        dtype = F64 if F64 in t.capabilities.dtypes else dtype
    windows = reaching(axes) if _overhangs(t, axes) else tuple(axes)
    return t.emit(Stencil(reducer(e.variable(0, dtype)), windows, weights), [x], dtype, shape)


def _overhangs(t: Translator, axes: Sequence[Window[Dim]]) -> bool:
    """Whether a pool's last window may reach past the padding."""
    if t.source.attributes.get("ceil_mode"):
        return True
    return t.source.op_type.endswith("Pool") and any(
        axis.may_overhang
        and not t.infer.likely_at_least(axis.before + axis.size + axis.after, axis.span)
        for axis in axes
        if t.source.attributes.get("auto_pad", "") not in ("SAME_UPPER", "SAME_LOWER")
    )


@translations.register("MaxPool")
def max_pool(t: Translator, x: Value, *, kernel_shape: tuple[int, ...]) -> Value:
    if x.dtype.kind == "f" and x.dtype != F32:
        raise Unsupported(f"it pools {x.dtype}")
    axes, quantized = _pool_windows(t, x, kernel_shape), dequantized(t, x, None)
    if (
        quantized and quantized.quantization.scale > 0
    ):  # then the largest integer is the largest value
        zero, scale = float(quantized.quantization.zero_point), float(quantized.quantization.scale)
        return t.loop(
            lambda y: (y.astype(F32) - zero) * scale,
            stencil(t, quantized.integers, axes, reduce_max),
        )
    return stencil(t, x, axes, reduce_max)


@translations.register("AveragePool")
def average_pool(
    t: Translator, x: Value, *, kernel_shape: tuple[int, ...], count_include_pad: int = 0
) -> Value:
    axes = _pool_windows(t, x, kernel_shape)
    if x.dtype != F32 or any(axis.dilation > 1 for axis in axes):
        raise Unsupported("it is dilated, or does not pool float32")
    sums = stencil(t, x, axes, reduce_sum)
    is_padded = any((axis.before, axis.after) != (0, 0) for axis in axes)
    if not _overhangs(t, axes) and (count_include_pad or not is_padded):
        return t.loop(lambda y: y.astype(F32) / math.prod(axis.kernel for axis in axes), sums)
    counts = [
        t.along(_cells(t, axis, bool(count_include_pad)), 2 + number, x.rank)
        for number, axis in enumerate(axes)
    ]
    return t.loop(lambda y, *counts: y.astype(F32) / math.prod(counts), sums, *counts)


def _pool_windows(t: Translator, x: Value, kernel: Sequence[int]) -> list[Window[Dim]]:
    axes = node_windows(t, x, kernel)
    for axis in axes:
        if any(isinstance(pad, int) and pad >= axis.kernel for pad in (axis.before, axis.after)):
            raise Unsupported("a window may cover nothing but padding")
    return list(map(_trimmed, axes))


def _trimmed(axis: Window[Dim]) -> Window[Dim]:
    """A window can be far larger than the input. That part needs no padding."""
    if isinstance(reach := axis.before + axis.size + axis.after, int) and axis.span > reach:
        return replace(axis, kernel=math.ceil(reach / axis.dilation))
    if not isinstance(reach, int) and axis.span > _MAX_FREE_SPAN:
        raise Unsupported("its window may be far larger than its input")
    return axis


def _cells(t: Translator, axis: Window[Dim], counts_padding: bool) -> Value:
    """How many cells each window along one axis averages."""
    low, high = (-axis.before, axis.size + axis.after) if counts_padding else (0, axis.size)

    def cells(start: Expr, low: Expr, high: Expr) -> Expr:
        return (e.minimum(start + axis.kernel, high) - e.maximum(start, low)).astype(F32)

    starts = t.counter(-axis.before, axis.output, axis.stride)
    return t.loop(cells, starts, t.counter(low), t.counter(high))

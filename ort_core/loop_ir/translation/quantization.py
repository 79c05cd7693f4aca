"""Quantizing and dequantizing."""

from __future__ import annotations

import numpy as np

from ort_core.errors import Unsupported
from ort_core.expressions import expr as e
from ort_core.expressions.expr import Expr
from ort_core.expressions.special import shift_left, shift_right
from ort_core.graph.dims import Shape
from ort_core.graph.nodes import Value
from ort_core.graph.types import DType
from ort_core.loop_ir.dtypes import F32, I32, I64, U8, U32
from ort_core.loop_ir.primitives import reduce_max, reduce_min, reinterpret, rescale, round_to_int
from ort_core.loop_ir.translation.reductions import reduce_in_stages
from ort_core.loop_ir.translation.translator import Translator, translations
from ort_core.passes.qdq import integers_behind
from ort_core.shapes.inference import normal_axis


def saturated(x: Expr, zero_point: Expr | None, dtype: DType) -> Expr:
    """`x` rounded to even, offset and clamped. NaN becomes the lowest integer."""
    limits = np.iinfo(dtype)
    offset = e.constant(0, I32) if zero_point is None else zero_point.astype(I32)
    low, high = ((limit - offset).astype(F32) for limit in (limits.min, limits.max))
    x = e.where(x > low, x, low)
    return (round_to_int(e.where(x < high, x, high)) + offset).astype(dtype)


def _spread(t: Translator, x: Value, *parameters: Value | None) -> list[Value | None]:
    """`x` and its parameters, shaped so that they broadcast. Blocks get an axis of their own."""
    given = [parameter for parameter in parameters if parameter]
    if all(dim == 1 for parameter in given for dim in parameter.shape):
        return [x, *(parameter and t.reshape(parameter, ()) for parameter in parameters)]
    axis = normal_axis(t.source.attributes.get("axis", 1), x.rank)
    size, block = x.shape[axis], t.source.attributes.get("block_size", 0)
    if not block:
        if any(parameter.shape != (size,) for parameter in given):
            raise Unsupported("its parameters are not known to fit the axis")
        return [x, *(parameter and t.along(parameter, axis, x.rank) for parameter in parameters)]

    def split(*sizes: int) -> Shape:
        return (*x.shape[:axis], size // block, *sizes, *x.shape[axis + 1 :])

    if size % block != 0 or any(parameter.shape != split() for parameter in given):
        raise Unsupported("its blocks are not known to be whole")
    return [t.reshape(x, split(block)), *(p and t.reshape(p, split(1)) for p in parameters)]


@translations.register("QuantizeLinear")
def quantize(
    t: Translator, x: Value, scale: Value, zero_point: Value | None = None, *, precision: int = 0
) -> Value:
    dtype = t.source.output.dtype
    if dtype.kind not in "iu" or dtype.itemsize > 2 or precision not in (0, 1):
        raise Unsupported(f"it quantizes to {dtype}")
    # An op between Dequantize and Quantize stands for an integer op, which multiplies to rescale.
    op = t.graph.producer(x)
    rescales = op is not None and any(integers_behind(t.graph, value) for value in op.reads)
    if rescales and scale.constant is not None and np.all(np.abs(scale.constant) > 1e-30):
        scale = t.constant(1 / scale.constant.astype(F32))
    else:
        rescales = False

    def formula(x: Expr, scale: Expr, zero_point: Expr | None) -> Expr:
        x, scale = x.astype(F32), scale.astype(F32)
        return saturated(rescale(x, scale) if rescales else x / scale, zero_point, dtype)

    return t.reshape(t.loop(formula, *_spread(t, x, scale, zero_point)), t.shape)


@translations.register("DequantizeLinear")
def dequantize(t: Translator, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
    def formula(x: Expr, scale: Expr, zero_point: Expr | None) -> Expr:
        centred = x.astype(F32) if zero_point is None else x.astype(F32) - zero_point.astype(F32)
        return (centred * scale.astype(F32)).astype(t.source.output.dtype)

    return t.reshape(t.loop(formula, *_spread(t, x, scale, zero_point)), t.shape)


@translations.register("DynamicQuantizeLinear")
def dynamic_quantize(t: Translator, x: Value) -> list[Value]:
    def extremes(low: Expr, high: Expr) -> Expr:
        """The least and the greatest as the halves of one number, so that one pass finds both."""
        first, second = (
            reinterpret(y, U32).astype(I64) for y in (reduce_min(low), reduce_max(high))
        )
        return first + shift_left(second, 32)

    def halves(pair: Expr) -> list[Expr]:
        return [reinterpret(half.astype(U32), F32) for half in (pair, shift_right(pair, 32))]

    def step(pair: Expr) -> Expr:
        low, high = halves(pair)
        extent = e.maximum(high, 0) - e.minimum(low, 0)
        return e.where(e.equal(extent, 0), 1, extent / 255)

    ends = reduce_in_stages(
        t, lambda x: extremes(x, x), x, range(x.rank), lambda pair: extremes(*halves(pair))
    )
    scale = t.loop(step, ends := t.reshape(ends, ()))
    zero_point = t.loop(
        lambda pair, scale: saturated(-e.minimum(halves(pair)[0], 0) / scale, None, U8), ends, scale
    )
    return [
        t.loop(lambda x, s, z: saturated(x / s, z, U8), x, scale, zero_point),
        scale,
        zero_point,
    ]

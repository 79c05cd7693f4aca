"""ONNX's own integer products and convolutions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ort_core.errors import Unsupported
from ort_core.expressions.expr import Expr
from ort_core.expressions.formula import Formula
from ort_core.graph.nodes import Value
from ort_core.loop_ir.dtypes import F32, I8, U8
from ort_core.loop_ir.translation.convolution import integer_conv, require_filters, with_bias
from ort_core.loop_ir.translation.integers import as_signed
from ort_core.loop_ir.translation.products import matmul_integer
from ort_core.loop_ir.translation.quantization import saturated
from ort_core.loop_ir.translation.translator import Translator, translations


def _scalar(t: Translator, parameter: Value) -> Value:
    if any(size != 1 for size in parameter.shape):
        raise Unsupported(f"{parameter.name!r} is not one number")
    return t.reshape(parameter, ())


@translations.register("ConvInteger")
def conv_integer(
    t: Translator,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    group: int,
) -> Value:
    require_filters(w)
    weights, offsets = as_signed(w.array, w_zero.array if w_zero else np.zeros((), w.dtype))
    offsets = np.broadcast_to(offsets.reshape(-1), len(weights))
    zero = _scalar(t, x_zero) if x_zero else t.constant(0, x.dtype)
    centred = weights - offsets.reshape(-1, *[1] * (w.rank - 1))
    if (centred == centred.astype(I8)).all():
        return integer_conv(t, x, zero, centred.astype(I8), group)
    sums = integer_conv(t, x, zero, weights, group)
    window_sums = integer_conv(t, x, zero, np.ones((group, *weights.shape[1:]), I8), group)
    if group > 1:
        batch, filters, *sizes = t.shape
        spaced = t.reshape(window_sums, (batch, group, 1, *sizes))
        window_sums = t.reshape(t.expand(spaced, (batch, group, filters // group, *sizes)), t.shape)
    factors = t.along(t.constant(offsets), 1, x.rank)
    return t.loop(lambda y, window, offset: y - window * offset, sums, window_sums, factors)


def requantized(t: Translator, sums: Value, axis: int, *parameters: Value) -> Value:
    """Takes the scales of the input, the weights and the result, and the last one's zero point."""
    x_scale, w_scale, y_scale, y_zero = parameters
    if y_zero.dtype not in (U8, I8) or w_scale.shape not in ((), (1,), (sums.shape[axis],)):
        raise Unsupported("its result is no 8-bit integer, or its scales are not per channel")

    def factor(w: Expr, x: Expr, y: Expr) -> Expr:
        return x.astype(F32) * w.astype(F32) / y.astype(F32)

    scales = t.along(w_scale, axis, sums.rank), _scalar(t, x_scale), _scalar(t, y_scale)
    return t.loop(
        lambda y, factor, zero: saturated(y.astype(F32) * factor, zero, zero.dtype),
        sums,
        _folded(t, factor, *scales),
        _scalar(t, y_zero),
    )


def _folded(t: Translator, function: Callable[..., Expr], *operands: Value) -> Value:
    if any(operand.constant is None for operand in operands):
        return t.loop(function, *operands)
    return t.constant(Formula(function, {}, widen=False)(*(value.array for value in operands)))


@translations.register("QLinearConv")
def qlinear_conv(
    t: Translator,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    *,
    group: int,
) -> Value:
    sums = with_bias(t, conv_integer(t, x, w, x_zero, w_zero, group=group), bias)
    return requantized(t, sums, 1, x_scale, w_scale, y_scale, y_zero)


@translations.register("QLinearMatMul")
def qlinear_matmul(
    t: Translator,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    sums = matmul_integer(t, a, b, a_zero, b_zero)
    return requantized(t, sums, sums.rank - 1, a_scale, b_scale, y_scale, y_zero)

"""Seeing through DequantizeLinear, so that products run on the integers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Value
from ort_core.graph.types import Array
from ort_core.loop_ir.dtypes import F32, I8, I32, U8
from ort_core.loop_ir.translation.translator import Translator
from ort_core.passes.qdq import Quantized, integers_behind


def dequantized(t: Translator, value: Value, axis: int | None) -> Quantized | None:
    """The 8-bit integers behind `value`, if they have one scale or one for each index of `axis`."""
    found = integers_behind(t.graph, value)
    if found is None or found.integers.dtype not in (U8, I8):
        return None
    how = found.quantization
    fits = how.axis is None or (how.axis == axis and how.scale.shape == (value.shape[how.axis],))
    return replace(found, quantization=replace(how, scale=how.scale.astype(F32))) if fits else None


def float_weights(t: Translator, value: Value) -> Array | None:
    """A constant, or what a DequantizeLinear of constants gives."""
    found = integers_behind(t.graph, value)
    if found is None or found.integers.constant is None:
        return value.constant
    return found.quantization.dequantize(found.integers.array)


def require_bytes(*values: Value) -> None:
    for value in values:
        if value.dtype not in (U8, I8):
            raise Unsupported(f"it multiplies {value.dtype}")


def as_signed(weights: Array, zero_point: Array) -> tuple[Array, Array]:
    """int8 weights and their int32 zero point."""
    if weights.dtype not in (U8, I8):
        raise Unsupported(f"it multiplies {weights.dtype}")
    if weights.dtype == I8:
        return weights, zero_point.astype(I32)
    return (weights ^ np.uint8(128)).view(I8), zero_point.astype(I32) - 128


def rescaled(t: Translator, sums: Value, x: Quantized, weights: Quantized, axis: int) -> Value:
    scale = t.along(t.constant(x.quantization.scale * weights.quantization.scale), axis, sums.rank)
    return t.loop(lambda y, scale: y.astype(F32) * scale, sums, scale)

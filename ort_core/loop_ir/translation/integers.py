"""Seeing through DequantizeLinear, so that products run on the integers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Value
from ort_core.graph.types import Array
from ort_core.loop_ir.dtypes import F32, I8, I32, U8
from ort_core.loop_ir.translation.translator import Translator
from ort_core.passes.qdq import Quantization, is_dequantize


@dataclass(frozen=True)
class Dequantized:
    integers: Value
    scale: Array
    zero_point: Array


def dequantized(t: Translator, value: Value, axis: int | None) -> Dequantized | None:
    """The 8-bit integers behind `value`, if they have one scale or one for each index of `axis`."""
    node = t.graph.producer(value)
    if node is None or not is_dequantize(node) or node.input(0).dtype not in (U8, I8):
        return None
    try:
        quantization = Quantization.of(node)
    except Unsupported:
        return None
    if quantization.axis is not None and (
        quantization.axis != axis or quantization.scale.shape != (value.shape[axis],)
    ):
        return None
    return Dequantized(node.input(0), quantization.scale.astype(F32), quantization.zero_point)


def float_weights(t: Translator, value: Value) -> Array | None:
    """A constant, or what a DequantizeLinear of constants gives."""
    node = t.graph.producer(value)
    if node is not None and is_dequantize(node) and all(v.constant is not None for v in node.reads):
        return Quantization.of(node).dequantize(node.input(0).array)
    return value.constant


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


def rescaled(t: Translator, sums: Value, x: Dequantized, weights: Dequantized, axis: int) -> Value:
    scale = t.along(t.constant(x.scale * weights.scale), axis, sums.rank)
    return t.loop(lambda y, scale: y.astype(F32) * scale, sums, scale)

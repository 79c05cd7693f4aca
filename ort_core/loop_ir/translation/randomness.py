"""Random tensors without a seed: each element is a hash of its position and of the run's key."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ort_core.errors import Unsupported
from ort_core.expressions import expr as e
from ort_core.expressions.expr import Expr
from ort_core.expressions.special import shift_right
from ort_core.graph.dims import product
from ort_core.graph.nodes import Value
from ort_core.graph.types import TensorType
from ort_core.loop_ir.dtypes import F32, I32
from ort_core.loop_ir.host_kernels import random_key
from ort_core.loop_ir.translation.translator import Translator, translations

_U64 = np.dtype(np.uint64)
_BITS = 24  # all that a float32 below 1 can hold evenly


def _shares(position: Expr, key: Expr) -> list[Expr]:
    """Two independent numbers in [0, 1), from the SplitMix64 generator."""
    bits = position.astype(_U64) * 0x9E3779B97F4A7C15 + key
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ shift_right(bits, shift)) * factor
    bits = bits ^ shift_right(bits, 31)
    fields = shift_right(bits, 64 - _BITS), bits & (2**_BITS - 1)
    return [field.astype(I32).astype(F32) * 2.0**-_BITS for field in fields]


@translations.register("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random(t: Translator, *_: Value, **attributes: Any) -> Value:
    if "seed" in attributes or (dtype := t.source.output.dtype).itemsize > 4:
        raise Unsupported("it has a seed, or draws float64")

    def drawn(position: Expr, key: Expr) -> Expr:
        first, second = _shares(position, key)
        if "Uniform" in t.source.op_type:
            y: Expr = attributes["low"] + first * (attributes["high"] - attributes["low"])
        else:  # the Box-Muller transform
            normal = e.sqrt(-2 * e.log(1 - first)) * e.cos(2 * math.pi * second)
            y = attributes["mean"] + normal * attributes["scale"]
        return y.astype(dtype)

    positions = t.reshape(t.counter(0, product(t.shape)), t.shape)
    return t.loop(drawn, positions, t.hosted(random_key, [], TensorType(_U64, (1,))))

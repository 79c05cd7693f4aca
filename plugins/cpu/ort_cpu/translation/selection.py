"""TopK and NonMaxSuppression."""

from __future__ import annotations

import math

import numpy as np

from ort_core.provider import Array, DType, Expr, TensorType, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.shapes import min_dim, normal_axis
from ort_cpu.codegen.primitives import reinterpret
from ort_cpu.codegen.values import F32, I32, I64
from ort_cpu.kernels.selection import LAST_KEY
from ort_cpu.translation.movement import gather_elements, require_known
from ort_cpu.translation.translator import Translator, translations

_MAX_LENGTH = 2**31 - 1


def _key(x: Expr, largest: bool = True) -> Expr:
    """An int32 that is greater for a better element. NaN is the worst, and -0 is 0."""
    if x.dtype.kind != "f":
        return x.astype(I32) if largest else ~x.astype(I32)
    bits = reinterpret(x := x.astype(F32), I32)
    key = e.where(bits < 0, LAST_KEY - bits, bits)
    return e.where(e.equal(x, x), key if largest else -key, LAST_KEY)


@translations.register("TopK", since=10)
def top_k(t: Translator, x: Value, k: Value, *, axis: int, largest: int = 1) -> list[Value]:
    require_known(k)
    if x.dtype.itemsize > 4 or x.dtype == np.uint32:
        raise Unsupported(f"it ranks {x.dtype}")
    axis = normal_axis(axis, x.rank)
    t.require(_MAX_LENGTH, x.shape[axis], "the axis is too long")
    t.require(t.shape[axis], 0, "k is negative")
    keys = t.loop(lambda x: _key(x, bool(largest)), x)
    positions = t.node("TopPositions", [keys], I64, t.shape, axis=axis)
    return [gather_elements(t, x, positions, axis=axis), positions]


@translations.register("NonMaxSuppression")
def non_max_suppression(
    t: Translator,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int,
) -> Value:
    if most is None or scores.rank != 3 or (boxes.dtype, scores.dtype) != (F32, F32):
        raise Unsupported("it selects nothing, or does not take float32 scores of rank 3")
    images, classes, length = scores.shape
    t.require_shape(boxes, (images, length, 4))
    t.require(_MAX_LENGTH, length, "there are too many boxes")

    def scalar(value: Value | None, default: float, dtype: DType) -> Value:
        if value is None:
            return t.constant(default, dtype)
        if value.dtype != dtype:
            raise Unsupported(f"{value.name!r} does not hold {dtype}")
        t.require_shape(value, (1,) * value.rank)
        return t.reshape(value, ())

    limit, floor = scalar(most, 0, I64), scalar(score_threshold, -math.inf, F32)
    capacity = length
    if limit.constant is not None and limit.constant < _MAX_LENGTH:
        capacity = min_dim(length, max(limit.constant.item(), 0))
    keys = t.loop(lambda x, floor: e.where(x > floor, _key(x), LAST_KEY), scores, floor)
    inputs = [boxes, keys, limit, scalar(iou_threshold, 0, F32)]
    shape = (images, classes, capacity)
    kept = t.node("Suppression", inputs, I32, shape, is_centred=bool(center_point_box))
    return t.hosted(_listed, [kept], TensorType(I64, t.shape))


def _listed(kept: Array) -> Array:
    """A row of the image, the class and the box for each entry that is not -1."""
    places = (kept >= 0).ravel().nonzero()[0]
    rows = np.empty((len(places), 3), I64)
    rows[:, 0], rows[:, 1], _ = np.unravel_index(places, kept.shape)
    rows[:, 2] = kept.take(places)
    return rows

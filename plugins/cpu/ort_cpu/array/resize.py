"""Resize, one axis at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from ort_core.provider import Array
from ort_core.provider.resizing import ResizedAxis, resized_axes
from ort_cpu.array.interpolation import as_floats, as_type
from ort_cpu.array.layout import allocate
from ort_cpu.array.registry import ops


@ops.kernel("Resize", since=11)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    **attributes: Any,
) -> Array:
    plan = resized_axes(x.shape, attributes, roi, scales, sizes)
    outputs = {axis.index: axis.new for axis in plan}
    blank = allocate([outputs.get(index, size) for index, size in enumerate(x.shape)], x.dtype)
    if not blank.size or not plan:
        return x if blank.size else blank
    if not x.size:
        raise ValueError(f"an empty input cannot be resized to {list(blank.shape)}")
    is_nearest = attributes["mode"] == "nearest"
    y, outside = x if is_nearest else as_floats(x), np.zeros((), bool)
    # Shrinking comes first, and then the inner axes, while there are fewer rows to gather in.
    for axis in sorted(plan, key=lambda axis: (axis.scale > 1, -axis.index)):
        if (beyond := axis.outside()).any():
            outside = outside | _along(beyond, axis, x.ndim)
        y = y.take(axis.nearest(), axis.index) if is_nearest else _filtered(y, axis)
    if outside.any():
        y = np.where(outside, np.asarray(attributes["extrapolation_value"]).astype(y.dtype), y)
    return y if is_nearest else as_type(y, x.dtype)


def _along(values: Array, axis: ResizedAxis, rank: int) -> Array:
    return values.reshape(-1, *[1] * (rank - 1 - axis.index))


def _filtered(x: Array, axis: ResizedAxis) -> Array:
    terms = (
        x.take(index, axis.index, mode="clip") * _along(weight, axis, x.ndim)
        for index, weight in zip(*axis.taps(x.dtype), strict=True)
    )
    result: Array = next(terms)
    for term in terms:
        result += term
    return result

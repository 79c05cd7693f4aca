"""Padding and cropping."""

from __future__ import annotations

from typing import Any

import numpy as np

from ort_core.provider import Array
from ort_core.provider.shapes import normal_axes
from ort_cpu.array.layout import allocate, integers, zero_of
from ort_cpu.array.registry import ops


@ops.kernel("Pad", since=11)
def pad(
    x: Array, pads: Array, value: Array | None = None, axes: Array | None = None, *, mode: str
) -> Array:
    chosen, amounts = normal_axes(integers(axes) or range(x.ndim), x.ndim), integers(pads)
    if len(amounts) != 2 * len(chosen):
        raise ValueError(f"it has {len(amounts)} pads for {len(chosen)} axes")
    by_axis = {axis: (amounts[i], amounts[i + len(chosen)]) for i, axis in enumerate(chosen)}
    pairs = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode == "constant":
        fill = zero_of(x.dtype) if value is None or not value.size else value.reshape(())
        return padded(x, pairs, fill)
    if mode not in ("edge", "reflect", "wrap"):
        raise ValueError(f"the mode is {mode!r}, not constant, edge, reflect or wrap")
    for axis, (before, after) in enumerate(pairs):
        if before or after:
            x = x.take(_border_sources(x.shape[axis], before, after, mode), axis)
    return x


def padded(x: Array, pairs: list[tuple[int, int]], value: Any) -> Array:
    """`x` with `value` before and after each axis. A negative amount crops."""
    if not any(before or after for before, after in pairs):
        return x
    shape = [size + before + after for size, (before, after) in zip(x.shape, pairs, strict=True)]
    result = allocate(shape, x.dtype)
    result[...] = value
    source, target = [], []
    for size, (before, after) in zip(x.shape, pairs, strict=True):
        kept = max(size + min(before, 0) + min(after, 0), 0)
        source.append(slice(max(-before, 0), max(-before, 0) + kept))
        target.append(slice(max(before, 0), max(before, 0) + kept))
    result[tuple(target)] = x[tuple(source)]
    return result


def _border_sources(size: int, before: int, after: int, mode: str) -> Array:
    """The input position of each output. Cropping comes first."""
    first, kept = max(-before, 0), size + min(before, 0) + min(after, 0)
    if kept < 0 or (kept == 0 and max(before, after) > 0):
        raise ValueError(f"an axis with no elements left cannot be padded in the mode {mode}")
    position = np.arange(-max(before, 0), kept + max(after, 0))
    if mode == "edge" or kept <= 1:
        return first + np.clip(position, 0, kept - 1)
    if mode == "wrap":
        return first + position % kept
    return first + kept - 1 - np.abs(position % (2 * kept - 2) - (kept - 1))

"""CropAndResize, as TensorFlow has it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ort_core.provider import Array
from ort_cpu.array.indexing import checked
from ort_cpu.array.layout import integers
from ort_cpu.array.precision import widened
from ort_cpu.array.registry import MICROSOFT, ops


@ops.kernel("CropAndResize", domain=MICROSOFT)
@widened
def crop_and_resize(
    x: Array,
    boxes: Array,
    images: Array,
    size: Array,
    *,
    mode: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Any:
    if mode.lower() not in ("bilinear", "nearest") or boxes.shape != (len(images), 4):
        raise ValueError("it takes the mode bilinear or nearest, and 4 numbers for each box")
    (height, width), images = integers(size), checked(images, len(x), 0)[:, None, None]
    rows, has_row = _samples(boxes[:, 0], boxes[:, 2], height, x.shape[2])
    columns, has_column = _samples(boxes[:, 1], boxes[:, 3], width, x.shape[3])
    rows, columns = rows[:, :, None], columns[:, None]

    def along_row(row: Array) -> Any:
        return _blended(lambda column: x[images, :, row, column], columns, mode)

    is_inside = has_row[:, :, None, None] & has_column[:, None, :, None]
    y = np.where(is_inside, _blended(along_row, rows, mode), extrapolation_value)
    return y.transpose(0, 3, 1, 2)


def _samples(start: Array, end: Array, count: int, size: int) -> tuple[Array, Array]:
    """The positions along one axis as [boxes, count], and which of them are inside the image."""
    if count < 1:
        raise ValueError("crop_size must be positive")
    step = (end - start) * (size - 1) / max(count - 1, 1)
    positions = start[:, None] * (size - 1) + np.arange(count, dtype=step.dtype) * step[:, None]
    positions[:, -1] = (end if count > 1 else (start + end) / 2) * (size - 1)
    is_inside = (positions >= 0) & (positions <= size - 1)
    return np.where(is_inside, positions, 0), is_inside


def _blended(read: Callable[[Array], Any], positions: Array, mode: str) -> Any:
    if mode.lower() == "nearest":
        return read(np.floor(positions.astype(np.float64) + 0.5).astype(np.intp))
    low, high = (read(rounded(positions).astype(np.intp)) for rounded in (np.floor, np.ceil))
    return low + (high - low) * (positions % 1)[..., None]

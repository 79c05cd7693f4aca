"""Reading images at computed positions: GridSample and DeformConv."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ort_core.provider import Array
from ort_core.provider.resizing import filter_taps
from ort_core.provider.shapes import windows
from ort_cpu.array.interpolation import as_floats, as_type
from ort_cpu.array.layout import per_channel
from ort_cpu.array.matrices import blocked_product
from ort_cpu.array.precision import widened
from ort_cpu.array.registry import ops


def _axis_taps(
    positions: Array, size: int, mode: str, padding: str, align_corners: int
) -> list[tuple[Array, Array]]:
    """Indices inside the axis, and their weights."""
    positions = np.nan_to_num(positions).clip(-(2.0**40), 2.0**40)
    if mode == "nearest":
        indices, weights = np.rint(positions).astype(np.int64)[None], np.ones_like(positions)[None]
    else:
        indices, weights = filter_taps(positions, mode)
    if padding == "zeros":
        weights = weights * ((indices >= 0) & (indices < size))
    elif padding == "reflection":
        period = max(2 * size - 2, 1) if align_corners else 2 * size
        indices = indices % period
        indices = np.minimum(indices, period - indices - (not align_corners))
    elif padding != "border":
        raise ValueError(f"the padding_mode is {padding!r}, not zeros, border or reflection")
    return list(zip(indices.clip(0, size - 1), weights, strict=True))


def _sample(
    x: Array, positions: Sequence[Array], mode: str, padding: str = "zeros", align_corners: int = 0
) -> Array:
    """`positions` has a (batch, *points) array for each axis. Gives (batch, channel, *points)."""
    sizes, points = x.shape[2:], positions[0].shape
    pixels = np.moveaxis(x, 1, -1).reshape(len(x) * math.prod(sizes), x.shape[1])
    taps = [
        _axis_taps(along, size, mode, padding, align_corners)
        for along, size in zip(positions, sizes, strict=True)
    ]
    y = np.zeros((*points, x.shape[1]), x.dtype)
    for corner in itertools.product(*taps):
        index = np.arange(len(x)).reshape(-1, *[1] * (len(points) - 1))
        for (along, _), size in zip(corner, sizes, strict=True):
            index = index * size + along
        weight = np.prod([weight for _, weight in corner], 0)[..., None]
        np.add(y, pixels.take(index, 0) * weight, out=y, where=weight != 0)
    return np.moveaxis(y, -1, 1)


@ops.kernel("GridSample")
def grid_sample(
    x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: int
) -> Array:
    if (len(grid), grid.ndim, grid.shape[-1]) != (len(x), x.ndim, x.ndim - 2):
        raise ValueError(f"a grid of shape {list(grid.shape)} does not fit {list(x.shape)}")
    positions = [
        (along + 1) / 2 * (size - 1) if align_corners else ((along + 1) * size - 1) / 2
        for along, size in zip(np.moveaxis(as_floats(grid), -1, 0)[::-1], x.shape[2:], strict=True)
    ]
    # Version 16 calls the modes bilinear and bicubic.
    y = _sample(as_floats(x), positions, mode.removeprefix("bi"), padding_mode, align_corners)
    return as_type(y, x.dtype)


@ops.kernel("DeformConv")
@widened
def deformable_conv(
    x: Array,
    w: Array,
    offset: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    group: int,
    offset_group: int,
    **geometry: Any,
) -> Array:
    axes, kernel = windows(x.shape[2:], w.shape[2:], geometry), w.shape[2:]
    outputs, images = [axis.output for axis in axes], len(x) * offset_group
    shifts = offset.reshape(images, *kernel, len(axes), *outputs)
    grid = np.indices((*kernel, *outputs), x.dtype, sparse=True)
    positions = [
        shifts.take(index, 1 + len(axes))
        + (grid[index] * axis.dilation + grid[len(axes) + index] * axis.stride - axis.before)
        for index, axis in enumerate(axes)
    ]
    columns = _sample(
        x.reshape(images, x.shape[1] // offset_group, *x.shape[2:]), positions, "linear"
    )
    if mask is not None:
        columns *= mask.reshape(images, 1, *kernel, *outputs)
    depth = math.prod(w.shape[1:])
    filters = w.reshape(group, len(w) // group, depth)
    y: Array = blocked_product(filters, columns.reshape(len(x), group, depth, math.prod(outputs)))
    y = y.reshape(len(x), len(w), *outputs)
    return y if bias is None else y + per_channel(bias, x.ndim)

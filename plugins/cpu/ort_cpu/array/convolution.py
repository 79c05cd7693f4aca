"""Convolutions, as matrix products over windows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ort_core.provider import Array
from ort_core.provider.shapes import Window, transposed_windows, windows
from ort_cpu.array.layout import integers, per_channel
from ort_cpu.array.matrices import blocked_product
from ort_cpu.array.padding import padded
from ort_cpu.array.precision import widened
from ort_cpu.array.registry import ops

_MAX_COLUMN_BYTES = 1 << 23  # of the copy of the windows that one product reads


def window_view(x: Array, axes: Sequence[Window[int]], fill: Any = 0) -> Array:
    """A view with the axes (batch, channel, *kernel, *output), of `x` padded with `fill`."""
    if min(axis.output for axis in axes) < 0:
        raise ValueError(f"the window is larger than the padded input of shape {list(x.shape)}")
    reaches = [max((axis.output - 1) * axis.stride + axis.span, 0) for axis in axes]
    pairs = [(a.before, max(r - a.before - a.size, 0)) for a, r in zip(axes, reaches, strict=True)]
    x = padded(x, [(0, 0), (0, 0), *pairs], fill)
    steps = list(zip(axes, x.strides[2:], strict=True))
    return as_strided(
        x,
        (*x.shape[:2], *(axis.kernel for axis in axes), *(axis.output for axis in axes)),
        (*x.strides[:2], *(a.dilation * s for a, s in steps), *(a.stride * s for a, s in steps)),
        writeable=False,
    )


def _check_operands(x: Array, w: Array, channels: int, group: int) -> None:
    if x.ndim != w.ndim or x.ndim < 3 or group < 1 or len(w) % group or x.shape[1] != channels:
        raise ValueError(
            f"an input of shape {list(x.shape)} does not fit weights of shape {list(w.shape)} "
            f"in {group} groups"
        )


@ops.kernel("Conv")
@widened
def conv(
    x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **geometry: Any
) -> Array:
    _check_operands(x, w, w.shape[1] * group, group)
    axes = windows(x.shape[2:], w.shape[2:], geometry)
    if any(axis.size + axis.before + axis.after < axis.span for axis in axes):
        raise ValueError(f"the window is larger than the padded input of shape {list(x.shape)}")
    view, sizes = window_view(x, axes), [axis.output for axis in axes]
    depth, row = math.prod(w.shape[1:]), math.prod(sizes[1:])
    filters = w.reshape(group, len(w) // group, depth)
    y = np.empty((len(x), group, len(w) // group, sizes[0] * row), x.dtype)
    rows = max(_MAX_COLUMN_BYTES // max(group * depth * row * x.itemsize, 1), 1)
    images = max(rows // max(sizes[0], 1), 1)
    for image in range(0, len(x), images):
        for start in range(0, sizes[0], rows):
            part = view[image : image + images].swapaxes(0, x.ndim)[start : start + rows]
            part = part.swapaxes(0, x.ndim)
            target = y[image : image + images, ..., start * row : (start + rows) * row]
            columns = part.reshape(len(part), group, depth, target.shape[-1])
            blocked_product(filters, columns, out=target)
    result = y.reshape(len(x), len(w), *sizes)
    if bias is not None:
        result += per_channel(bias, x.ndim)
    return result


def _taps(axes: Sequence[Window[int]]) -> Iterator[tuple[Any, Any]]:
    """Each kernel position, and where it puts the inputs in an output that is not yet cropped."""
    for tap in np.ndindex(*(axis.kernel for axis in axes)):
        starts = [(axis, index * axis.dilation) for axis, index in zip(axes, tap, strict=True)]
        target = (slice(at, at + a.size * a.stride, a.stride) for a, at in starts)
        yield (slice(None), slice(None), *tap), (..., *target)


def _overlap_add(columns: Array, axes: Sequence[Window[int]]) -> Array:
    """The reverse of `window_view`: sums (batch, channel, *kernel, *size) into place."""
    full = [max((axis.size - 1) * axis.stride + axis.span, 0) for axis in axes]
    y = np.zeros((*columns.shape[:2], *full), columns.dtype)
    for tap, target in _taps(axes):
        y[target] += columns[tap]
    crops = [(-a.before, a.output + a.before - size) for a, size in zip(axes, full, strict=True)]
    return padded(y, [(0, 0), (0, 0), *crops], 0)


@ops.kernel("ConvTranspose")
@widened
def conv_transpose(
    x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **geometry: Any
) -> Array:
    _check_operands(x, w, len(w), group)
    axes = transposed_windows(x.shape[2:], w.shape[2:], geometry)
    filters = w.reshape(group, len(w) // group, math.prod(w.shape[1:])).transpose(0, 2, 1)
    planes = x.reshape(len(x), group, len(w) // group, math.prod(x.shape[2:]))
    columns = blocked_product(filters, planes)
    y = _overlap_add(columns.reshape(len(x), w.shape[1] * group, *w.shape[2:], *x.shape[2:]), axes)
    if bias is not None:
        y += per_channel(bias, x.ndim)
    return y


@ops.kernel("Col2Im")
def column_to_image(x: Array, image_shape: Array, block_shape: Array, **geometry: Any) -> Array:
    block = integers(block_shape)
    axes = windows(integers(image_shape), block, geometry)
    channels = x.shape[1] // math.prod(block)
    columns = x.reshape(len(x), channels, *block, *(axis.output for axis in axes))
    exchanged = [
        Window(a.output, a.kernel, a.stride, a.dilation, a.before, a.after, a.size) for a in axes
    ]
    return _overlap_add(columns, exchanged)

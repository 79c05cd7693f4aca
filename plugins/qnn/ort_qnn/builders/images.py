"""Sliding windows as QNN takes them: channels last, and with two or three spatial axes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ort_core.provider import Array, Unsupported
from ort_core.provider.shapes import Window
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Tensor

Axes = Sequence[Window[int]]
_UNIT_AXIS = Window(1, 1, 1, 1, 0, 0, 1)


def widened(axes: Axes) -> Axes:
    if len(axes) > 3:
        raise Unsupported("QNN takes at most three spatial axes")
    return [_UNIT_AXIS, *axes] if len(axes) == 1 else axes


def window_positions(axes: Axes) -> Array:
    """For each output, the flat positions of its window's elements. Padding has -1."""
    positions = np.zeros((1, 1), np.int64)
    for axis in axes:
        starts = np.arange(axis.output) * axis.stride - axis.before
        taps = (starts[:, None] + np.arange(axis.kernel) * axis.dilation)[None, :, None]
        outer = positions[:, None, :, None]
        is_inside = (outer >= 0) & (taps >= 0) & (taps < axis.size)
        positions = np.where(is_inside, outer * axis.size + taps, -1)
        positions = positions.reshape(len(outer) * axis.output, -1)
    return positions


def as_image(g: Emitter, x: Tensor, axes: Axes) -> Tensor:
    return g.reshape(g.channels_last(x), (x.shape[0], *(axis.size for axis in axes), x.shape[1]))


def from_image(g: Emitter, y: Tensor, rank: int) -> Tensor:
    """Back in ONNX's layout, and without the axis that `widened` may have added."""
    return g.channels_first(g.reshape(y, (y.shape[0], *y.shape[1 - rank :])))

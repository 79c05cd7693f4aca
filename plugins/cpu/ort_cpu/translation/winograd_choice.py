"""Whether a convolution is faster by Winograd's method, and with which tiles."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ort_core.provider import Array
from ort_core.provider.shapes import Dim, Window
from ort_cpu.kernels.winograd import Transform

# Costs, in multiply-adds of the micro-kernel.
_PER_WEIGHT = 20  # to bring a weight from memory
_PER_POINT = 14  # to transform one point of one channel
_FREE_SIZE = 32


def choose_transforms(weights: Array, axes: Sequence[Window[Dim]]) -> tuple[Transform, ...] | None:
    if len(axes) > 2 or any((axis.stride, axis.dilation) != (1, 1) for axis in axes):
        return None
    filters, channels = map(int, weights.shape[:2])
    sizes = [axis.output if isinstance(axis.output, int) else _FREE_SIZE for axis in axes]

    def cost(transforms: Sequence[Transform]) -> float:
        tiles = math.prod(math.ceil(n / t.outputs) for n, t in zip(sizes, transforms, strict=True))
        points = math.prod(transform.points for transform in transforms)
        products = max(tiles, _PER_WEIGHT) * channels * filters
        return points * (products + _PER_POINT * tiles * (channels + filters))

    options = [
        tuple(Transform(outputs if axis.kernel > 1 else 1, axis.kernel) for axis in axes)
        for outputs in (2, 4)
        if all(outputs + axis.kernel - 1 <= (6 if len(axes) == 2 else 8) for axis in axes)
    ]
    direct = max(math.prod(sizes), _PER_WEIGHT) * weights.size
    best = min(options, key=cost, default=None)
    return best if best and cost(best) < 0.85 * direct else None

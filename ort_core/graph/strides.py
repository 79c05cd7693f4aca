"""The arithmetic of strided views, for fixed and symbolic sizes alike. Strides count elements.

The stride of an axis of size 1 means nothing, and one of 0 repeats an element.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from ort_core.graph.dims import Dim, exact_quotient, min_dim

Size = TypeVar("Size", int, Dim)


def dense_strides(shape: Sequence[Size], order: Sequence[int] | None = None) -> tuple[Size, ...]:
    """`order` lists the axes as they lie in memory, the outermost first."""
    strides: list[Size] = [0] * len(shape)
    stride: Size = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)


def memory_order(
    shape: Sequence[Size], strides: Sequence[Size], estimate: Callable[[Any], float] = float
) -> tuple[int, ...]:
    """The axes from the widest stride to the narrowest, by `estimate` where they are symbolic.

    One that is broadcast or has size 1 follows the axis before it.
    """
    weights, weight = [], math.inf
    for size, stride in zip(shape, strides, strict=True):
        weight = weight if size == 1 or stride == 0 else abs(estimate(stride))
        weights.append(weight)
    return tuple(sorted(range(len(weights)), key=lambda axis: -weights[axis]))


def broadcast_strides(
    shape: Sequence[Size], strides: Sequence[Size], target: Sequence[Size]
) -> tuple[Size, ...]:
    """A size that is not provably the target's may be 1 in a run: then its stride is 0."""
    found: list[Any] = [0] * (len(target) - len(shape))
    for size, stride, wanted in zip(shape, strides, target[len(found) :], strict=True):
        found.append(0 if size == 1 else stride * (1 if size == wanted else min_dim(size - 1, 1)))
    return tuple(found)


def reshaped_strides(
    shape: Sequence[Size], strides: Sequence[Size], target: Sequence[Size]
) -> tuple[Size, ...] | None:
    """Those of the same elements in the shape `target`, if strides can express that."""
    sizes, (steps,) = collapse(shape, [strides])
    runs: list[tuple[Dim, Dim]] = list(zip(sizes, steps, strict=True)) or [(1, 1)]
    (left, stride), found = runs.pop(), []
    for size in reversed(target):
        if left == 1 and size != 1 and runs:
            left, stride = runs.pop()
        found.append(stride)
        if runs:  # the outermost run takes all that remains
            if (quotient := exact_quotient(left, size)) is None:
                return None
            left = quotient
        stride *= size
    return None if runs else cast("tuple[Size, ...]", tuple(reversed(found)))


def collapse(
    shape: Sequence[Size], strides: Sequence[Sequence[Size]]
) -> tuple[tuple[Size, ...], list[tuple[Size, ...]]]:
    """Fewer axes for the same walk through several views: none of size 1, and neighbours merged."""
    axes: list[tuple[Size, tuple[Size, ...]]] = []
    for size, *steps in zip(shape, *strides, strict=True):
        if size == 1:
            continue
        if axes and all(a == b * size for a, b in zip(axes[-1][1], steps, strict=True)):
            size = axes.pop()[0] * size
        axes.append((size, tuple(steps)))
    columns = [tuple(steps[index] for _, steps in axes) for index in range(len(strides))]
    return tuple(size for size, _ in axes), columns

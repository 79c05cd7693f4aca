"""The windows of convolutions and pools, as DirectML describes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ort_core.provider import Unsupported
from ort_core.provider.shapes import Window
from ort_dml.tensors import Sizes, Tensor


@dataclass(frozen=True)
class Geometry:
    """It has two or three axes: one that comes alone gets a trivial one before it."""

    kernel: Sizes
    strides: Sizes
    dilations: Sizes
    before: Sizes
    after: Sizes
    outputs: Sizes

    @staticmethod
    def of(axes: Sequence[Window[int]]) -> Geometry:
        if len(axes) > 3:
            raise Unsupported(f"it has {len(axes)} spatial axes, and at most 3 are supported")
        axes = [Window(1, 1, 1, 1, 0, 0, 1)] * (len(axes) == 1) + list(axes)
        rows = [(a.kernel, a.stride, a.dilation, a.before, a.after, a.output) for a in axes]
        return Geometry(*zip(*rows, strict=True))


def lifted(x: Tensor) -> Tensor:
    """An image or a filter with at least two spatial axes."""
    if x.rank != 3:
        return x
    return Tensor(x.buffer, (*x.sizes[:2], 1, x.sizes[2]), (*x.strides[:2], 0, x.strides[2]))


def unlifted(y: Tensor, rank: int) -> Tensor:
    return y.permuted([0, 1, 3]) if rank == 3 else y

"""Tensors as strided views of a provider's buffers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

from ort_core.graph.dims import Dim, Shape, terms_of
from ort_core.graph.strides import (
    broadcast_strides,
    collapse,
    dense_strides,
    memory_order,
    reshaped_strides,
)
from ort_core.graph.types import DType
from ort_core.loop_ir import ops

_TYPICAL_SIZE = 101
_Buffer = TypeVar("_Buffer")


@dataclass(frozen=True)
class StridedView(Generic[_Buffer]):
    """Offsets and strides count elements. With no buffer, an element's value is its offset.

    `lookup` is the stride and the size of an axis that is indexed by data.
    """

    buffer: _Buffer | None
    dtype: DType
    shape: Shape
    strides: Shape
    offset: Dim = 0
    lookup: tuple[Dim, Dim] = (0, 0)

    @classmethod
    def dense(
        cls, buffer: _Buffer, dtype: DType, shape: Shape, order: Sequence[int] | None = None
    ) -> Self:
        """`order` lists the axes as they lie in memory, the outermost first."""
        return cls(buffer, dtype, tuple(shape), dense_strides(shape, order))

    @property
    def order(self) -> tuple[int, ...]:
        return memory_order(self.shape, self.strides, typical)

    @property
    def is_broadcast(self) -> bool:
        return any(s == 0 and n != 1 for n, s in zip(self.shape, self.strides, strict=True))

    def is_dense_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == 1

    @property
    def is_contiguous(self) -> bool:
        _, (strides,) = collapse(self.shape, [self.strides])
        return strides in ((), (1,))

    def transposed(self, perm: Sequence[int]) -> Self:
        shape, strides = (tuple(dims[axis] for axis in perm) for dims in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def sliced(self, axis: int, start: Dim, length: Dim, step: int = 1) -> Self:
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + start * strides[axis]
        shape[axis], strides[axis] = length, strides[axis] * step if length != 1 else strides[axis]
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def broadcast(self, shape: Shape) -> Self:
        strides = broadcast_strides(self.shape, self.strides, shape)
        return replace(self, shape=tuple(shape), strides=strides)

    def reshaped(self, shape: Shape) -> Self | None:
        """The same elements in another shape, if strides can express that."""
        strides = reshaped_strides(self.shape, self.strides, shape)
        return None if strides is None else replace(self, shape=tuple(shape), strides=strides)

    def as_table(self, axis: int, shape: Shape) -> Self:
        step, count = self.strides[axis], len(shape) - len(self.shape) + 1
        strides = (*self.strides[:axis], *[step] * count, *self.strides[axis + 1 :])
        return replace(self, shape=shape, strides=strides, lookup=(step, self.shape[axis]))

    def through(self, op: ops.ViewOp, shape: Shape) -> Self | None:
        """The output, of `shape`, of a view op that reads this. None if a reshape needs a copy."""
        match op:
            case ops.PermuteView(perm):
                return self.transposed(perm)
            case ops.SliceView(axis, start, step):
                return self.sliced(axis, start, shape[axis], step)
            case ops.BroadcastView():
                return self.broadcast(shape)
            case ops.TableView(axis):
                return self.as_table(axis, shape)
        return self.reshaped(shape)


def typical(dim: Dim) -> float:
    """A guess at a size, for choices that must be made before any run."""
    terms = terms_of(dim).items()
    return sum(c * math.prod(max(min(_TYPICAL_SIZE, a.bounds[1]), 1) for a in m) for m, c in terms)

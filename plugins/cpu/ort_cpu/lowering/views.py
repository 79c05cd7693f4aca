"""Tensors as strided views of buffers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ort_core.provider import Array, DType
from ort_core.provider.shapes import Dim, Shape, product, terms_of
from ort_core.provider.strides import (
    broadcast_strides,
    collapse,
    dense_strides,
    memory_order,
    reshaped_strides,
)
from ort_cpu.kernels.base import Access, Address, RuntimeArg

_TYPICAL_SIZE = 101


@dataclass(eq=False)
class Buffer:
    """Memory in the arena, unless it has `data` or is the region's operand number `port`."""

    size: Dim  # in bytes
    data: Array | None = None
    port: int | None = None
    is_overread: bool = False
    is_seldom_read: bool = False

    @property
    def in_arena(self) -> bool:
        return self.data is None and self.port is None


@dataclass(frozen=True)
class View:
    """Offsets and strides count elements. With no buffer, an element's value is its offset.

    `lookup` is the stride and the size of an axis that is indexed by data.
    """

    buffer: Buffer | None
    dtype: DType
    shape: Shape
    strides: Shape
    offset: Dim = 0
    lookup: tuple[Dim, Dim] = (0, 0)

    @staticmethod
    def dense(
        buffer: Buffer, dtype: DType, shape: Shape, order: Sequence[int] | None = None
    ) -> View:
        """`order` lists the axes as they lie in memory, the outermost first."""
        return View(buffer, dtype, tuple(shape), dense_strides(shape, order))

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from the widest stride to the narrowest."""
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

    def transposed(self, perm: Sequence[int]) -> View:
        shape, strides = (tuple(dims[axis] for axis in perm) for dims in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def sliced(self, axis: int, start: Dim, length: Dim, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + start * strides[axis]
        shape[axis], strides[axis] = length, strides[axis] * step if length != 1 else strides[axis]
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def broadcast(self, shape: Shape) -> View:
        strides = broadcast_strides(self.shape, self.strides, shape)
        return replace(self, shape=tuple(shape), strides=strides)

    def reshaped(self, shape: Shape) -> View | None:
        """The same elements in another shape, if strides can express that."""
        strides = reshaped_strides(self.shape, self.strides, shape)
        return None if strides is None else replace(self, shape=tuple(shape), strides=strides)

    @property
    def address(self) -> Address:
        return Address(self.buffer, self.offset, self.dtype)

    def access(self, strides: Sequence[Dim | RuntimeArg] | None = None) -> Access:
        """The view as a kernel takes it, by default with its own strides."""
        steps = self.strides if strides is None else tuple(strides)
        if self.buffer is None:
            return Access(None, steps, RuntimeArg(self.offset), *self.lookup)
        return Access(self.address, steps, 0, *self.lookup)


def typical(dim: Dim) -> float:
    """A guess at a size, for choices that must be made before any run."""
    terms = terms_of(dim).items()
    return sum(c * math.prod(max(min(_TYPICAL_SIZE, a.bounds[1]), 1) for a in m) for m, c in terms)


def size_in_bytes(shape: Shape, dtype: DType) -> Dim:
    return product(shape) * dtype.itemsize

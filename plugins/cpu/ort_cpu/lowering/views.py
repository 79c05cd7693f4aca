"""Tensors as strided views of buffers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ort_core.provider import Array, DType
from ort_core.provider.shapes import Dim, Shape, exact_quotient, min_dim, product, terms_of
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
        strides: list[Dim] = [0] * len(shape)
        stride: Dim = 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis], stride = stride, stride * shape[axis]
        return View(buffer, dtype, tuple(shape), tuple(strides))

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from the widest stride to the narrowest. One that is broadcast or has size 1
        follows the axis before it.
        """
        weights, weight = [], math.inf
        for size, stride in zip(self.shape, self.strides, strict=True):
            weight = weight if size == 1 or stride == 0 else abs(typical(stride))
            weights.append(weight)
        return tuple(sorted(range(len(weights)), key=lambda axis: -weights[axis]))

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
        """A size that is not provably the target's may be 1 in a run: then its stride is 0."""
        extra = len(shape) - len(self.shape)
        strides = [
            0 if size == 1 else stride if size == wanted else stride * min_dim(size - 1, 1)
            for size, stride, wanted in zip(self.shape, self.strides, shape[extra:], strict=True)
        ]
        return replace(self, shape=tuple(shape), strides=(*[0] * extra, *strides))

    def reshaped(self, shape: Shape) -> View | None:
        """The same elements in another shape, if strides can express that."""
        sizes, (steps,) = collapse(self.shape, [self.strides])
        runs = list(zip(sizes, steps, strict=True)) or [(1, 1)]
        (left, stride), strides = runs.pop(), []
        for size in reversed(shape):
            if left == 1 and size != 1 and runs:
                left, stride = runs.pop()
            strides.append(stride)
            if runs:  # the outermost run takes all that remains
                if (quotient := exact_quotient(left, size)) is None:
                    return None
                left = quotient
            stride *= size
        return None if runs else replace(self, shape=tuple(shape), strides=tuple(reversed(strides)))

    @property
    def address(self) -> Address:
        return Address(self.buffer, self.offset, self.dtype)

    def access(self, strides: Sequence[Dim | RuntimeArg] | None = None) -> Access:
        """The view as a kernel takes it, by default with its own strides."""
        steps = self.strides if strides is None else tuple(strides)
        if self.buffer is None:
            return Access(None, steps, RuntimeArg(self.offset), *self.lookup)
        return Access(self.address, steps, 0, *self.lookup)


def collapse(sizes: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Fewer axes for the same walk through several views: none of size 1, and neighbours merged."""
    axes: list[tuple[Dim, Shape]] = []
    for size, *steps in zip(sizes, *strides, strict=True):
        if size == 1:
            continue
        if axes and all(a == b * size for a, b in zip(axes[-1][1], steps, strict=True)):
            size = axes.pop()[0] * size
        axes.append((size, tuple(steps)))
    columns = [tuple(steps[index] for _, steps in axes) for index in range(len(strides))]
    return tuple(size for size, _ in axes), columns


def typical(dim: Dim) -> float:
    """A guess at a size, for choices that must be made before any run."""
    terms = terms_of(dim).items()
    return sum(c * math.prod(max(min(_TYPICAL_SIZE, a.bounds[1]), 1) for a in m) for m, c in terms)


def size_in_bytes(shape: Shape, dtype: DType) -> Dim:
    return product(shape) * dtype.itemsize

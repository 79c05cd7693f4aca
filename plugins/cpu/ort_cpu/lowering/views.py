"""Buffers, and views of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ort_core.provider import Array, DType
from ort_core.provider.loops import StridedView
from ort_core.provider.shapes import Dim, Shape, product
from ort_cpu.kernels.base import Access, Address, RuntimeArg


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
class View(StridedView[Buffer]):
    """A view that can become a kernel's operand."""

    @property
    def address(self) -> Address:
        return Address(self.buffer, self.offset, self.dtype)

    def access(self, strides: Sequence[Dim | RuntimeArg] | None = None) -> Access:
        """The view as a kernel takes it, by default with its own strides."""
        steps = self.strides if strides is None else tuple(strides)
        if self.buffer is None:
            return Access(None, steps, RuntimeArg(self.offset), *self.lookup)
        return Access(self.address, steps, 0, *self.lookup)


def size_in_bytes(shape: Shape, dtype: DType) -> Dim:
    return product(shape) * dtype.itemsize

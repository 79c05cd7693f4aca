"""Buffers, views of them, and how elements lie there.

WGSL cannot store less than a word without a race on its other bytes. So what a kernel writes one
element at a time has 32 bits an element (int64 has 64). All else keeps its own width.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ort_core.provider import DType
from ort_core.provider.loops import StridedView
from ort_core.provider.shapes import Dim
from ort_dml.webgpu.weights import Weights

BOOL, I8, U8, I16, U16, I32, U32, I64, F16, F32 = DTYPES = tuple(map(np.dtype, "?bBhHiIqef"))
NARROW_VECTORS = {
    F16: ("vec2u", "from_halves({})", "halves_of({})"),
    I8: ("u32", "unpack4xI8({})", "pack4xI8({})"),
    U8: ("u32", "vec4i(unpack4xU8({}))", "pack4xI8({})"),
}
"""The type of four elements in memory, and how they are read and written."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """`dtype` is the type as it is stored."""

    dtype: DType
    count: Dim
    weights: Weights | None = None

    @property
    def size(self) -> Dim:
        return self.count * self.dtype.itemsize


class View(StridedView[Buffer]):
    """A tensor in a buffer."""

    def has_vectors(self, axis: int) -> bool:
        """Whether each four neighbours along `axis` are one of the buffer's vectors."""
        others = (s for n, s in enumerate(self.strides) if n != axis and self.shape[n] != 1)
        return (
            self.buffer is not None
            and (self.buffer.dtype.itemsize == 4 or self.buffer.dtype in NARROW_VECTORS)
            and self.strides[axis] == 1
            and all(dim % 4 == 0 for dim in (self.shape[axis], self.offset, *others))
        )

    def narrowed(self, axis: int) -> View:
        """New memory in its own type if possible, for a kernel that writes fours along `axis`."""
        if self.buffer and self.dtype in NARROW_VECTORS and self.has_vectors(axis):
            return View(Buffer(self.dtype, self.buffer.count), self.dtype, self.shape, self.strides)
        return self


def wide_dtype(dtype: DType) -> DType:
    """The type that kernels write."""
    return F32 if dtype.kind == "f" else dtype if dtype.itemsize >= 4 else I32


def wgsl_type(dtype: DType) -> str:
    """The type that kernels compute in. An int64 is its low and its high word."""
    return (
        "f32" if dtype.kind == "f" else {BOOL: "bool", U32: "u32", I64: "vec2u"}.get(dtype, "i32")
    )

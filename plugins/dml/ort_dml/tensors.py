"""Buffers, and tensors that view them through sizes and strides."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array, DType, Unsupported, dtype_from_code
from ort_core.provider.qdq import Quantization
from ort_core.provider.strides import collapse, dense_strides, memory_order, reshaped_strides

Sizes = tuple[int, ...]

FLOAT32, FLOAT16 = np.dtype(np.float32), np.dtype(np.float16)
INT64, INT32, UINT32 = np.dtype(np.int64), np.dtype(np.int32), np.dtype(np.uint32)
INT8, UINT8, BOOL = np.dtype(np.int8), np.dtype(np.uint8), np.dtype(bool)
UINT4, INT4 = dtype_from_code(21), dtype_from_code(22)


def device_dtype(dtype: DType) -> DType:
    """DirectML holds booleans as uint8."""
    return UINT8 if dtype == BOOL else dtype


@dataclass(frozen=True, eq=False)
class Given:
    """A constant's elements as they are. It equals another only for the very same array."""

    array: Array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Given) and self.array is other.array

    def __hash__(self) -> int:
        return id(self.array)

    def load(self) -> Array:
        return self.array


@dataclass(frozen=True)
class Prepared:
    """A view of a constant, with its axes in `order`, and dequantized if there is a `how`."""

    source: Given | Prepared
    sizes: Sizes
    strides: Sizes
    order: Sizes
    how: Quantization | None
    dtype: DType

    def load(self) -> Array:
        view = _strided(self.source.load(), self.sizes, self.strides)
        return (self.how.dequantize(view) if self.how else view).transpose(self.order)


Content = Given | Prepared
"""How to get a constant's elements. Equal ones are uploaded once, whatever shapes use them."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory that is an input, a constant with its `content`, or `computed` by one operator."""

    dtype: DType
    count: int
    computed: bool = False
    content: Content | None = None

    @property
    def byte_count(self) -> int:
        return (self.count + 1) // 2 if self.dtype == UINT4 else self.count * self.dtype.itemsize


@dataclass(frozen=True, slots=True)
class Tensor:
    """Strides count elements, and are 0 along an axis of size 1. DirectML has no offsets."""

    buffer: Buffer
    sizes: Sizes
    strides: Sizes

    @staticmethod
    def of(buffer: Buffer, sizes: Sequence[int], strides: Sizes) -> Tensor:
        steps = (stride if size != 1 else 0 for size, stride in zip(sizes, strides, strict=True))
        return Tensor(buffer, tuple(sizes), tuple(steps))

    @staticmethod
    def dense(buffer: Buffer, sizes: Sequence[int], order: Sequence[int] | None = None) -> Tensor:
        """All of `buffer`, whose memory has the axes in `order`, outermost first."""
        return Tensor.of(buffer, sizes, dense_strides(sizes, order))

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    @property
    def is_constant(self) -> bool:
        return self.buffer.content is not None

    @property
    def order(self) -> list[int]:
        """The axes from the outermost in memory."""
        return list(memory_order(self.sizes, self.strides))

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        whole = Tensor.dense(self.buffer, self.sizes, order)
        return self == whole and self.count == self.buffer.count

    def permuted(self, axes: Iterable[int]) -> Tensor:
        """The given axes, in that order. An axis that is left out stays at index 0."""
        axes = list(axes)
        sizes, strides = [self.sizes[a] for a in axes], [self.strides[a] for a in axes]
        return Tensor(self.buffer, tuple(sizes), tuple(strides))

    def with_rank(self, rank: int) -> Tensor:
        """With leading axes of size 1, if it has fewer than `rank`."""
        added = rank - self.rank
        return Tensor(self.buffer, (1,) * added + self.sizes, (0,) * added + self.strides)

    def broadcast(self, sizes: Sequence[int]) -> Tensor:
        padded = self.with_rank(len(sizes))
        pairs = zip(padded.sizes, sizes, strict=False)
        if self.rank > len(sizes) or any(own not in (1, size) for own, size in pairs):
            raise Unsupported(f"the shape {list(self.sizes)} does not broadcast to {list(sizes)}")
        return Tensor(self.buffer, tuple(sizes), padded.strides)

    def along(self, axis: int, rank: int) -> Tensor:
        """A vector or a scalar, as a tensor of `rank` whose other sizes are 1."""
        view = self.viewed([self.count if index == axis else 1 for index in range(rank)])
        if view is None:
            raise Unsupported(f"a parameter has the shape {list(self.sizes)}, and is no vector")
        return view

    def cut(self, axis: int, length: int) -> Tensor:
        """The first elements along `axis`."""
        sizes = [length if index == axis else size for index, size in enumerate(self.sizes)]
        return Tensor.of(self.buffer, sizes, self.strides)

    def viewed(self, sizes: Sequence[int]) -> Tensor | None:
        """The same elements in another shape, if strides can express it."""
        if math.prod(sizes) != self.count:
            raise Unsupported(f"the shape {list(self.sizes)} cannot become {list(sizes)}")
        strides = reshaped_strides(self.sizes, self.strides, sizes)
        return None if strides is None else Tensor.of(self.buffer, sizes, strides)

    def view_of(self, elements: Array) -> Array:
        """This tensor on the host, given its buffer's elements."""
        return _strided(elements, self.sizes, self.strides)

    def array(self) -> Array:
        """The elements of a constant."""
        return self.view_of(self._content().load())

    def prepared(
        self, order: Sequence[int] | None = None, how: Quantization | None = None
    ) -> Tensor:
        """This constant with its axes in `order` in memory, and dequantized, by the host."""
        axes = tuple(range(self.rank) if order is None else order)
        dtype = how.scale.dtype if how else self.dtype
        content = Prepared(self._content(), self.sizes, self.strides, axes, how, dtype)
        return Tensor.dense(Buffer(dtype, self.count, content=content), self.sizes, axes)

    def _content(self) -> Content:
        if self.buffer.content is None:
            raise Unsupported("an operand is not a constant")
        return self.buffer.content


def _strided(elements: Array, sizes: Sizes, strides: Sizes) -> Array:
    flat = np.ascontiguousarray(elements).reshape(-1)
    steps = [stride * flat.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(flat, sizes, steps, writeable=False)


def merge_axes(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Tensors of one shape, without axes of size 1, and with neighbours joined where all can."""
    sizes, strides = collapse(tensors[0].sizes, [tensor.strides for tensor in tensors])
    pairs = zip(tensors, strides, strict=True)
    return [Tensor(tensor.buffer, sizes, steps) for tensor, steps in pairs]


def channels_last(rank: int) -> list[int]:
    """The memory order NHWC, for the axes NCHW."""
    return [0, *range(2, rank), 1]

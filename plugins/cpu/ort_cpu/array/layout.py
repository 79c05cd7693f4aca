"""Ops that reshape, join, split or repeat tensors."""

from __future__ import annotations

import math
from functools import partial
from itertools import accumulate, repeat
from typing import Any

import numpy as np

from ort_core.provider import Array, DType, Kernel, Node
from ort_core.provider.shapes import (
    adds_nothing,
    distinct_axes,
    normal_axes,
    normal_axis,
    slice_end,
)
from ort_cpu.array.registry import ops


def integers(x: Array | None) -> list[int]:
    """The elements of an input such as `axes`, or none if it is omitted."""
    return [] if x is None else x.ravel().tolist()


def per_channel(values: Array, rank: int) -> Array:
    """A vector, shaped to broadcast along axis 1."""
    return values.reshape(-1, *[1] * (rank - 2))


def zero_of(dtype: DType) -> Array:
    return np.array("", object) if dtype.kind == "O" else np.zeros((), dtype)


@ops.kernel("Identity")
def identity(x: Any) -> Any:
    return x


@ops.kernel("Shape")
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@ops.kernel("Size")
def size_of(x: Array) -> Array:
    return np.array(x.size, np.int64)


@ops.kernel("Reshape", since=5)
def reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    wanted = integers(shape)
    if min(wanted, default=0) < -1:
        raise ValueError(f"{wanted} is not a valid shape")
    if 0 in wanted and not allowzero:
        if 0 in wanted[x.ndim :]:
            raise ValueError(f"{wanted} copies an axis that an input of rank {x.ndim} lacks")
        wanted = [size or x.shape[axis] for axis, size in enumerate(wanted)]
    if 0 in wanted and -1 in wanted:  # any size would fit, so the empty axes are left out
        rest = math.prod(size for size in wanted if size > 0)
        is_empty = x.shape.count(0) > wanted.count(0)
        wanted[wanted.index(-1)] = 0 if is_empty else math.prod(filter(None, x.shape)) // rest
    return x.reshape(wanted)


@ops.kernel("Flatten")
def flatten(x: Array, *, axis: int) -> Array:
    axis = axis if axis == x.ndim else normal_axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@ops.kernel("Squeeze", since=13)
def squeeze(x: Array, axes: Array | None = None) -> Array:
    return x.squeeze(tuple(distinct_axes(integers(axes), x.ndim)) or None)


@ops.kernel("Unsqueeze", since=13)
def unsqueeze(x: Array, axes: Array) -> Array:
    return np.expand_dims(x, integers(axes))


@ops.kernel("Transpose")
def transpose(x: Array, *, perm: tuple[int, ...] = ()) -> Array:
    return x.transpose(perm or None)


@ops.kernel("Concat", since=4)
def concat(first: Array, *others: Array, axis: int) -> Array:
    try:
        return np.concatenate((first, *others), axis)
    except ValueError:
        kept = [x for x in (first, *others) if not adds_nothing(x.shape, axis)]
        return np.concatenate(kept, axis) if kept else first


@ops.builder("Split", since=13)
def split(node: Node, *, axis: int) -> Kernel:
    return partial(_split, axis=axis, count=node.attributes.get("num_outputs", len(node.outputs)))


def _split(x: Array, sizes: Array | None = None, *, axis: int, count: int) -> tuple[Array, ...]:
    total = x.shape[normal_axis(axis, x.ndim)]
    share = -(-total // count)
    parts = integers(sizes) or [*[share] * (count - 1), total - share * (count - 1)]
    return tuple(split_into(x, parts, axis))


def split_into(x: Array, parts: list[int], axis: int) -> list[Array]:
    axis = normal_axis(axis, x.ndim)
    if sum(parts) != x.shape[axis] or min(parts, default=0) < 0:
        raise ValueError(f"an axis of size {x.shape[axis]} cannot be split into {parts}")
    edges = list(accumulate(parts, initial=0))
    indices = zip(*[repeat(slice(None))] * axis, map(slice, edges, edges[1:]), strict=False)
    return list(map(x.__getitem__, indices))


@ops.kernel("Slice", since=10)
def slice_(
    x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    index: list[Any] = [slice(None)] * x.ndim
    chosen = normal_axes(integers(axes) or range(starts.size), x.ndim)
    bounds = integers(starts), integers(ends), integers(steps) or [1] * starts.size
    for axis, start, end, step in zip(chosen, *bounds, strict=True):
        # Python takes nothing from before the first element, where ONNX starts at it.
        index[axis] = slice(max(start, -x.shape[axis]), slice_end(end, step), step)
    return x[tuple(index)] if index else x


@ops.kernel("Expand")
def expand(x: Array, shape: Array) -> Array:
    result = allocate(_broadcast(x.shape, integers(shape)), x.dtype)
    result[...] = x
    return result


def _broadcast(a: tuple[int, ...], b: list[int]) -> list[int]:
    """NumPy's own function would call an absurd size a mismatch."""
    pairs = list(zip((1,) * (len(b) - len(a)) + a, [1] * (len(a) - len(b)) + b, strict=True))
    if any(1 not in (p, q) and p != q for p, q in pairs):
        raise ValueError(f"the shapes {list(a)} and {b} do not broadcast")
    return [q if p == 1 else p for p, q in pairs]


def allocate(shape: list[int], dtype: DType) -> Array:
    """An uninitialised array. A size past the address space is out of memory like any other."""
    if min(shape, default=0) >= 0 and math.prod(shape) * dtype.itemsize >= 1 << 62:
        raise MemoryError(f"the shape {shape} is too large")
    return np.empty(shape, dtype)


@ops.kernel("Tile", since=6)
def tile(x: Array, repeats: Array) -> Array:
    counts = integers(repeats)
    if len(counts) != x.ndim:
        raise ValueError(f"it has {len(counts)} repeats for rank {x.ndim}")
    pairs = list(zip(counts, x.shape, strict=True))
    result = allocate([count * size for count, size in pairs], x.dtype)
    if result.size:
        blocks = result.reshape([size for pair in pairs for size in pair])
        blocks[...] = np.expand_dims(x, tuple(range(0, 2 * x.ndim, 2)))
    return result


@ops.kernel("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, depth, height, width = x.shape
    channels, block = depth // blocksize**2, (blocksize, blocksize)
    if mode == "DCR":
        y = x.reshape(batch, *block, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        y = x.reshape(batch, channels, *block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return y.reshape(batch, channels, height * blocksize, width * blocksize)


@ops.kernel("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    y = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    y = y.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return y.reshape(batch, channels * blocksize**2, rows, columns)


@ops.kernel("Trilu")
def triangle(x: Array, k: Array | None = None, *, upper: int) -> Array:
    rows, columns = x.shape[-2:]
    offsets, diagonal = np.arange(columns) - np.arange(rows)[:, None], 0 if k is None else k.item()
    return np.where(offsets >= diagonal if upper else offsets <= diagonal, x, zero_of(x.dtype))

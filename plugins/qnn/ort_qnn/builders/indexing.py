"""Gathering and scattering. QNN has no negative indices, so they are counted from the start."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ort_core.provider import Array, Node, Unsupported
from ort_core.provider.qdq import unpack_bits
from ort_qnn.builders.registry import MICROSOFT, ops
from ort_qnn.network.dtypes import INT32, whole_numbers
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import USUAL_RANK, Shape, Tensor

_REDUCTIONS = {"none": 0, "add": 1, "mul": 2, "max": 3}
# By the bytes in a row of integers. With more indices than this the HTP gathers the wrong rows,
# so the rows are made longer.
_MOST_INDICES = {1: 256, 8: 16, 16: 16, 32: 16}


def _from_start(g: Emitter, indices: Tensor, sizes: Sequence[int]) -> Tensor:
    """`sizes` has the size of the indexed axis, or one for each column of `indices`."""
    limits = Tensor.of(np.array(sizes, INT32))
    if indices.data is not None:
        if np.any((indices.data < -limits.array) | (indices.data >= limits.array)):
            raise Unsupported(f"an index is out of range for the sizes {list(sizes)}")
        return Tensor.of((indices.data % limits.array).astype(INT32).reshape(indices.shape))
    g.index_limits[indices] = max(sizes)
    return g.select(g.compare("Less", indices, 0), g.binary("Add", indices, limits), indices)


def in_usual_rank(g: Emitter, x: Tensor, axis: int) -> tuple[Tensor, int]:
    """If its rank is too high, `x` with the axes before and after `axis` merged, and that axis."""
    axis %= x.rank
    if x.rank <= USUAL_RANK:
        return x, axis
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    return g.reshape(x, (before, x.shape[axis], after)), 1


def take(g: Emitter, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Gather, with the indices flattened so that the rank does not grow."""
    indices, width = g.reshape(indices, [indices.size]), math.prod(x.shape[axis + 1 :])
    if x.dtype.kind != "f" and indices.size > _MOST_INDICES.get(width * x.dtype.itemsize, math.inf):
        rows = g.reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], width))
        longer = g.concat([rows, g.slice(rows, {2: range(1)})], 2)
        y = g.slice(take(g, longer, indices, 1), {2: range(width)})
    else:
        source, along = in_usual_rank(g, x, axis)
        shape = (*source.shape[:along], indices.size, *source.shape[along + 1 :])
        y = g.move("Gather", [source, indices], shape, axis=np.int32(along))
    return g.reshape(y, (*x.shape[:axis], indices.size, *x.shape[axis + 1 :]))


def take_or_zero(g: Emitter, x: Tensor, indices: Array, axis: int) -> Tensor:
    """An index of -1 gives zeros."""
    zeros = g.constant(np.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :])), x)
    indices = (indices % (x.shape[axis] + 1)).astype(INT32)
    return take(g, g.concat([x, zeros], axis), Tensor.of(indices), axis)


@ops.lowering("Gather")
def gather(g: Emitter, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis %= x.rank
    indices = _from_start(g, indices, [x.shape[axis]])
    if indices.data is not None:  # a run of indices is a slice, and perhaps one that is transposed
        for order in (indices, g.transpose(indices, range(indices.rank)[::-1])):
            start = int(order.array.flat[0])
            if np.array_equal(order.array.ravel(), np.arange(start, start + order.size)):
                return _gather_run(g, x, axis, start, order.shape, order is not indices)
    return take(g, x, indices, axis)


def _gather_run(g: Emitter, x: Tensor, axis: int, start: int, shape: Shape, flip: bool) -> Tensor:
    run = g.slice(x, {axis: range(start, start + math.prod(shape))})
    run = g.reshape(run, (*x.shape[:axis], *shape, *x.shape[axis + 1 :]))
    perm, inner = list(range(run.rank)), slice(axis, axis + len(shape))
    perm[inner] = perm[inner][:: -1 if flip else 1]
    return g.transpose(run, perm)


@ops.lowering("GatherElements")
def gather_elements(g: Emitter, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis %= x.rank
    x = g.slice(
        x, {other: range(size) for other, size in enumerate(indices.shape) if other != axis}
    )
    indices = _from_start(g, indices, [x.shape[axis]])
    return g.move("GatherElements", [x, indices], indices.shape, axis=axis)


@ops.lowering("GatherND")
def gather_nd(g: Emitter, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    """As a Gather of rows, since the HTP's own op ignores `batch_dims`."""
    return take(g, *_as_rows(g, x, indices, batch_dims), 0)


def _as_rows(g: Emitter, x: Tensor, indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, Tensor]:
    """`x` as a matrix, and the row that each tuple of `indices` stands for."""
    depth, batches = batch_dims + indices.shape[-1], math.prod(x.shape[:batch_dims])
    sizes, rows = x.shape[batch_dims:depth], math.prod(x.shape[:depth])
    columns = _from_start(g, indices, sizes)
    columns = g.reshape(columns, (batches, columns.size // batches // len(sizes), len(sizes)))
    flat = Tensor.of(np.arange(0, rows, rows // batches, dtype=INT32).reshape(-1, 1, 1))
    for axis in range(len(sizes)):
        column = g.slice(columns, {2: range(axis, axis + 1)})
        flat = g.binary("Add", flat, g.binary("Multiply", column, math.prod(sizes[axis + 1 :])))
    return g.reshape(x, (rows, x.size // rows)), g.reshape(flat, (flat.size, 1))


@ops.lowering("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    g: Emitter,
    _data: Tensor,
    indices: Tensor,
    scales: Tensor,
    *_: Tensor | None,
    node: Node,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """The table stays integers, a byte each. Only what is gathered is scaled."""
    levels, given = node.input(0).array, node.optional_input(3)
    axis, blocked = gather_axis % levels.ndim, quantize_axis % levels.ndim
    is_packed = levels.dtype == np.uint8
    if axis == blocked or (is_packed and bits < 8 and blocked != levels.ndim - 1):
        raise Unsupported("QNN gathers only across blocks, and packed ones along the last axis")
    zeros = np.full(scales.shape, is_packed << (bits - 1)) if given is None else given.array
    if is_packed:
        levels = unpack_bits(levels, bits)
        zeros = zeros if given is None else unpack_bits(zeros, bits)[..., : scales.shape[-1]]
    shift = 8 * (levels.dtype.name == "int4")
    indices = _from_start(g, indices, [levels.shape[axis]])
    blocks = Tensor.of(np.arange(levels.shape[blocked], dtype=INT32) // block_size)

    def gathered(integers: Array) -> Tensor:
        table = (integers.astype(np.int16) + shift).astype(np.uint8)
        taken = take(g, Tensor.of(table, whole_numbers(table.dtype)), indices, axis)
        return g.dequantize(taken, scales.dtype)

    steps = g.binary("Subtract", gathered(levels), take(g, gathered(zeros), blocks, blocked))
    return g.binary("Multiply", steps, take(g, take(g, scales, indices, axis), blocks, blocked))


@ops.lowering("OneHot", since=9)
def one_hot(g: Emitter, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    if indices.is_real:
        raise Unsupported("QNN takes only int32 and int64 indices")
    count, axis = int(depth.array.item()), axis % (indices.rank + 1)
    indices = g.reshape(
        indices, (math.prod(indices.shape[:axis]), 1, math.prod(indices.shape[axis:]))
    )
    classes = np.arange(count)[:, None]
    matches = [g.compare("Equal", indices, g.constant(classes - n, indices)) for n in (0, count)]
    off, on = (g.slice(values, {0: range(index, index + 1)}) for index in (0, 1))
    return g.select(g.binary("Or", *matches), on, off)


@ops.lowering("ScatterElements")
def scatter_elements(
    g: Emitter,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int,
    reduction: str = "none",
    backend: str,
) -> Tensor:
    if backend == "cpu":
        raise Unsupported("QNN's CPU back end scatters elements to the wrong places")
    operands = _scattered(g, x, _from_start(g, indices, [x.shape[axis]]), updates, reduction)
    code = _reduction_code(reduction)
    return g.compute("ScatterElements", operands, x.shape, axis=axis % x.rank, reduction=code)


@ops.lowering("ScatterND")
def scatter_nd(
    g: Emitter, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    """By rows, since in rank 5 the HTP can crash."""
    x, indices = _as_rows(g, x, indices)
    updates = g.reshape(updates, (indices.size, x.shape[1]))
    operands = _scattered(g, x, indices, updates, reduction)
    return g.compute("ScatterNd", operands, x.shape, reduction=_reduction_code(reduction))


def _scattered(
    g: Emitter, x: Tensor, indices: Tensor, updates: Tensor, reduction: str
) -> list[Tensor]:
    """The operands of a scatter. The HTP copies quantized integers without rescaling them."""
    if reduction != "none" and not x.is_real:
        raise Unsupported("the HTP rounds the integers that it scatters with a reduction")
    if g.result_encoding is None:
        return [x, indices, updates]
    if reduction != "none":
        raise Unsupported("QNN does not rescale what it scatters")
    return [g.quantize(x, g.result_encoding), indices, g.quantize(updates, g.result_encoding)]


def _reduction_code(reduction: str) -> int:
    if reduction not in _REDUCTIONS:
        raise Unsupported(f"QNN cannot scatter with the reduction {reduction!r}")
    return _REDUCTIONS[reduction]

"""Gathering and scattering. QNN has no negative indices, so they are counted from the start."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ort_core.provider import Unsupported
from ort_qnn.builders.registry import ops
from ort_qnn.network.dtypes import INT32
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
    depth, batches = batch_dims + indices.shape[-1], math.prod(x.shape[:batch_dims])
    sizes, rows = x.shape[batch_dims:depth], math.prod(x.shape[:depth])
    columns = _from_start(g, indices, sizes)
    columns = g.reshape(columns, (batches, columns.size // batches // len(sizes), len(sizes)))
    flat = Tensor.of(np.arange(0, rows, rows // batches, dtype=INT32).reshape(-1, 1, 1))
    for axis in range(len(sizes)):
        column = g.slice(columns, {2: range(axis, axis + 1)})
        flat = g.binary("Add", flat, g.binary("Multiply", column, math.prod(sizes[axis + 1 :])))
    return take(g, g.reshape(x, (rows, x.size // rows)), flat, 0)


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
    indices = _from_start(g, indices, x.shape[: indices.shape[-1]])
    operands = _scattered(g, x, indices, updates, reduction)
    return g.compute("ScatterNd", operands, x.shape, reduction=_reduction_code(reduction))


def _scattered(
    g: Emitter, x: Tensor, indices: Tensor, updates: Tensor, reduction: str
) -> list[Tensor]:
    """The operands of a scatter. The HTP copies quantized integers without rescaling them."""
    if g.result_encoding is None:
        return [x, indices, updates]
    if reduction != "none":
        raise Unsupported("QNN does not rescale what it scatters")
    return [g.quantize(x, g.result_encoding), indices, g.quantize(updates, g.result_encoding)]


def _reduction_code(reduction: str) -> int:
    if reduction not in _REDUCTIONS:
        raise Unsupported(f"QNN cannot scatter with the reduction {reduction!r}")
    return _REDUCTIONS[reduction]

"""Gathering and scattering. QNN has no negative indices, so they are counted from the start."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ort_core.provider import Unsupported
from ort_qnn.builders.registry import ops
from ort_qnn.network.emitter import INT32, Emitter
from ort_qnn.network.ops import Shape, Tensor

_REDUCTIONS = {"none": 0, "add": 1, "mul": 2, "max": 3}


def _from_start(g: Emitter, indices: Tensor, sizes: Sequence[int]) -> Tensor:
    """`sizes` has the size of the indexed axis, or one for each column of `indices`."""
    limits = Tensor.of(np.array(sizes, INT32))
    if indices.data is not None:
        if np.any((indices.data < -limits.array) | (indices.data >= limits.array)):
            raise Unsupported(f"an index is out of range for the sizes {list(sizes)}")
        return Tensor.of((indices.data % limits.array).astype(INT32).reshape(indices.shape))
    g.index_limits[indices] = max(sizes)
    return g.select(g.compare("Less", indices, 0), g.binary("Add", indices, limits), indices)


def take(g: Emitter, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Gather, with the indices flattened so that the rank does not grow."""
    shape = (*x.shape[:axis], indices.size, *x.shape[axis + 1 :])
    return g.move("Gather", [x, g.reshape(indices, [indices.size])], shape, axis=np.int32(axis))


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
    run = g.slice(x, {axis: range(start, start + int(np.prod(shape)))})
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
def gather_nd(
    g: Emitter, x: Tensor, indices: Tensor, *, batch_dims: int = 0, shape: Shape
) -> Tensor:
    indices = _from_start(g, indices, x.shape[batch_dims : batch_dims + indices.shape[-1]])
    if indices.rank == 1:
        indices, shape = g.with_rank(indices, 2), (1, *shape)
    return g.move("GatherNd", [x, indices], shape, batch_dims=batch_dims)


@ops.lowering("ScatterElements")
def scatter_elements(
    g: Emitter, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    operands = [x, _from_start(g, indices, [x.shape[axis]]), updates]
    code = _reduction_code(reduction)
    return g.compute("ScatterElements", operands, x.shape, axis=axis % x.rank, reduction=code)


@ops.lowering("ScatterND")
def scatter_nd(
    g: Emitter, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    operands = [x, _from_start(g, indices, x.shape[: indices.shape[-1]]), updates]
    return g.compute("ScatterNd", operands, x.shape, reduction=_reduction_code(reduction))


def _reduction_code(reduction: str) -> int:
    if reduction not in _REDUCTIONS:
        raise Unsupported(f"QNN cannot scatter with the reduction {reduction!r}")
    return _REDUCTIONS[reduction]

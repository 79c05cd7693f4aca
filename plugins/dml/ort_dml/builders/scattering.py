"""The Scatter family."""

from __future__ import annotations

import math

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_core.provider.shapes import normal_axis
from ort_dml import operators as dml
from ort_dml.builders.indexing import check_indices
from ort_dml.builders.registry import MOVABLE, lowers
from ort_dml.checks import IndexCheck
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.tensors import INT64, Tensor


def _check_replaces(node: Node) -> None:
    if (reduction := node.attributes.get("reduction", "none")) != "none":
        raise Unsupported(f"DirectML only replaces elements, and the reduction is {reduction!r}")


@lowers("ScatterElements", types=MOVABLE)
def scatter_elements(
    emitter: Emitter, x: Tensor, indices: Tensor, updates: Tensor, *, node: Node, axis: int
) -> Tensor:
    _check_replaces(node)
    axis %= x.rank
    if any(a != axis and size != x.sizes[a] for a, size in enumerate(indices.sizes)):
        raise Unsupported("the indices differ from the data along another axis")
    check_indices(emitter, node, indices, x.sizes[axis])
    return emitter.emit(dml.Scatter(x, indices, updates, emitter.new(x.dtype, x.sizes), axis))


@lowers("ScatterND", types=MOVABLE)
def scatter_nd(
    emitter: Emitter, x: Tensor, indices: Tensor, updates: Tensor, *, node: Node
) -> Tensor:
    _check_replaces(node)
    depth = indices.sizes[-1]
    check_indices(emitter, node, indices, x.sizes[:depth])
    inner = math.prod(x.sizes[depth:])
    data, rows = emitter.reshape(x, (*x.sizes[:depth], inner)), indices.count // max(depth, 1)
    indices = emitter.reshape(indices, (rows, depth)).with_rank(data.rank)
    updates = emitter.reshape(updates, (rows, inner)).with_rank(data.rank)
    output = emitter.new(x.dtype, data.sizes)
    emitter.emit(dml.ScatterNd(data, indices, updates, output, data.rank, 2))
    return emitter.reshape(output, x.sizes)


@lowers("TensorScatter", types=MOVABLE)
def tensor_scatter(
    emitter: Emitter,
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    node: Node,
    mode: str,
    axis: int,
) -> Tensor:
    axis = normal_axis(axis, cache.rank)
    capacity, length = cache.sizes[axis], update.sizes[axis]
    if length > capacity or not axis:
        raise Unsupported("the update is longer than the cache, or along the batch")
    positions = constant(np.arange(length), INT64).along(axis, cache.rank)
    if starts:
        positions = emitter.map(dml.ElementWiseAdd, positions, starts.along(0, cache.rank))
    if mode == "circular":
        positions = emitter.map(dml.ElementWiseModulusFloor, positions, constant(capacity, INT64))
    emitter.check(IndexCheck(positions, np.array(capacity), node.name, False))
    output = emitter.new(cache.dtype, cache.sizes)
    return emitter.emit(dml.Scatter(cache, positions.broadcast(update.sizes), update, output, axis))

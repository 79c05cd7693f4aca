"""The Gather family."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from ort_core.provider import Node, Unsupported
from ort_dml import operators as dml
from ort_dml.builders.registry import MOVABLE, lowers
from ort_dml.checks import IndexCheck
from ort_dml.lowering.emitter import Emitter
from ort_dml.tensors import Tensor


def _check_indices(emitter: Emitter, node: Node, indices: Tensor, limits: ArrayLike) -> None:
    emitter.check(IndexCheck(indices, np.asarray(limits), node.name))


@lowers("Gather", types=MOVABLE)
def gather(emitter: Emitter, x: Tensor, indices: Tensor, *, node: Node, axis: int) -> Tensor:
    _check_indices(emitter, node, indices, x.sizes[axis])
    return emitter.reshape(emitter.gather(x, indices, axis % x.rank), node.output.fixed_shape)


@lowers("GatherElements", types=MOVABLE)
def gather_elements(
    emitter: Emitter, x: Tensor, indices: Tensor, *, node: Node, axis: int
) -> Tensor:
    axis %= x.rank
    if any(a != axis and size > x.sizes[a] for a, size in enumerate(indices.sizes)):
        raise Unsupported("the indices are larger than the data")
    _check_indices(emitter, node, indices, x.sizes[axis])
    x = emitter.slice(x, {a: range(size) for a, size in enumerate(indices.sizes) if a != axis})
    return emitter.emit(dml.GatherElements(x, indices, emitter.new(x.dtype, indices.sizes), axis))


@lowers("GatherND", types=MOVABLE)
def gather_nd(
    emitter: Emitter, x: Tensor, indices: Tensor, *, node: Node, batch_dims: int = 0
) -> Tensor:
    depth = indices.sizes[-1]
    batch, indexed = math.prod(x.sizes[:batch_dims]), x.sizes[batch_dims : batch_dims + depth]
    if len(indexed) != depth or indices.sizes[:batch_dims] != x.sizes[:batch_dims]:
        raise Unsupported("the indices do not fit the data")
    _check_indices(emitter, node, indices, indexed)
    inner, rows = math.prod(x.sizes[batch_dims + depth :]), indices.count // batch // depth
    data = emitter.reshape(x, (batch, *indexed, inner))
    flat = emitter.reshape(indices, (batch, rows, depth)).with_rank(data.rank)
    output = emitter.new(x.dtype, (batch, rows, inner)).with_rank(data.rank)
    emitter.emit(dml.GatherNd1(data, flat, output, data.rank))
    return emitter.reshape(output, node.output.fixed_shape)

"""The Gather family, and other ops that choose by position."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from ort_core.provider import Node, Unsupported
from ort_dml import operators as dml
from ort_dml.builders.registry import MOVABLE, lowers
from ort_dml.checks import IndexCheck
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.tensors import BOOL, INT64, Tensor


def check_indices(emitter: Emitter, node: Node, indices: Tensor, limits: ArrayLike) -> None:
    emitter.check(IndexCheck(indices, np.asarray(limits), node.name))


@lowers("Gather", types=MOVABLE)
def gather(emitter: Emitter, x: Tensor, indices: Tensor, *, node: Node, axis: int) -> Tensor:
    check_indices(emitter, node, indices, x.sizes[axis])
    return emitter.reshape(emitter.gather(x, indices, axis % x.rank), node.output.fixed_shape)


@lowers("GatherElements", types=MOVABLE)
def gather_elements(
    emitter: Emitter, x: Tensor, indices: Tensor, *, node: Node, axis: int
) -> Tensor:
    axis %= x.rank
    if any(a != axis and size > x.sizes[a] for a, size in enumerate(indices.sizes)):
        raise Unsupported("the indices are larger than the data")
    check_indices(emitter, node, indices, x.sizes[axis])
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
    check_indices(emitter, node, indices, indexed)
    inner, rows = math.prod(x.sizes[batch_dims + depth :]), indices.count // batch // depth
    data = emitter.reshape(x, (batch, *indexed, inner))
    flat = emitter.reshape(indices, (batch, rows, depth)).with_rank(data.rank)
    output = emitter.new(x.dtype, (batch, rows, inner)).with_rank(data.rank)
    emitter.emit(dml.GatherNd1(data, flat, output, data.rank))
    return emitter.reshape(output, node.output.fixed_shape)


@lowers("ReverseSequence", types=MOVABLE)
def reverse_sequence(
    emitter: Emitter, x: Tensor, lengths: Tensor, *, node: Node, batch_axis: int, time_axis: int
) -> Tensor:
    emitter.check(IndexCheck(lengths, np.array(x.sizes[time_axis] + 1), node.name, False))
    steps, lengths = np.arange(x.sizes[time_axis]), lengths.along(batch_axis, x.rank)
    times, counts = (constant(steps + n, INT64).along(time_axis, x.rank) for n in (0, 1))
    mirrored = emitter.map(dml.ElementWiseSubtract, lengths, counts)
    is_within = emitter.map(dml.ElementWiseLogicalLessThan, times, lengths, dtype=BOOL)
    sources = emitter.map(dml.ElementWiseIf, is_within, mirrored, times, dtype=INT64)
    output = emitter.new(x.dtype, x.sizes)
    return emitter.emit(dml.GatherElements(x, sources.broadcast(x.sizes), output, time_axis))


@lowers("OneHot", types=MOVABLE, since=11)
def one_hot(
    emitter: Emitter, indices: Tensor, _depth: Tensor, values: Tensor, *, node: Node, axis: int
) -> Tensor:
    sizes = node.output.fixed_shape
    axis, depth = axis % len(sizes), sizes[axis]
    indices = emitter.reshape(emitter.cast(indices, INT64), (*sizes[:axis], 1, *sizes[axis + 1 :]))
    y, on = (emitter.slice(values, {0: range(n, n + 1)}) for n in (0, 1))
    for first in (0, -depth):
        classes = constant(np.arange(first, first + depth), INT64).along(axis, len(sizes))
        is_on = emitter.map(dml.ElementWiseLogicalEquals, indices, classes, dtype=BOOL)
        y = emitter.map(dml.ElementWiseIf, is_on, on, y, dtype=values.dtype)
    return y

"""Ops that read elements by computed indices."""

from __future__ import annotations

from functools import reduce

import numpy as np

from ort_core.errors import Unsupported
from ort_core.expressions import expr as e
from ort_core.expressions.expr import Expr
from ort_core.graph.dims import Shape, product
from ort_core.graph.nodes import Value
from ort_core.loop_ir.dtypes import I64
from ort_core.loop_ir.primitives import lookup
from ort_core.loop_ir.translation.movement import require_known
from ort_core.loop_ir.translation.translator import Translator, translations
from ort_core.shapes.inference import normal_axis, with_dim

NOWHERE = np.iinfo(I64).max  # an index that fails the run


def flat_indices(t: Translator, indices: Value, sizes: Shape) -> Value:
    """The last axis of `indices` has a part for each of `sizes`. It becomes an axis of size 1."""
    if indices.dtype.kind != "i" or not sizes:
        raise Unsupported("its indices are empty, or are not integers")
    if len(sizes) == 1:
        return indices

    def flat(*operands: Expr) -> Expr:
        index, tests = e.constant(0, I64), []
        for part, size in zip(operands[: len(sizes)], operands[len(sizes) :], strict=True):
            part = e.where(part < 0, part.astype(I64) + size, part.astype(I64))
            index = index * size + part
            tests += [part >= 0, part < size]
        return e.where(reduce(e.bit_and, tests), index, NOWHERE)

    parts = [t.slice(indices, indices.rank - 1, number, 1) for number in range(len(sizes))]
    return t.loop(flat, *parts, *map(t.counter, sizes))


def index_length(indices: Value) -> int:
    if not isinstance(length := indices.shape[-1], int):
        raise Unsupported("the length of an index is not known")
    return length


@translations.register("GatherND")
def gather_nd(t: Translator, data: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    end = batch_dims + index_length(indices)
    batch, sizes, rest = data.shape[:batch_dims], data.shape[batch_dims:end], data.shape[end:]
    flat = t.reshape(flat_indices(t, indices, sizes), (*indices.shape[:-1], *[1] * len(rest)))
    table = t.table(
        t.reshape(data, (*batch, product(sizes), *rest)),
        batch_dims,
        (*batch, *[1] * (indices.rank - 1 - batch_dims), *rest),
    )
    return t.loop(lookup, table, flat, shape=t.shape)


@translations.register("OneHot")
def one_hot(t: Translator, indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    require_known(depth)
    t.require_shape(values, (2,))
    axis = normal_axis(axis, indices.rank + 1)

    def chosen(index: Expr, label: Expr, count: Expr, off: Expr, on: Expr) -> Expr:
        index = index.astype(I64)
        return e.where(e.equal(e.where(index < 0, index + count, index), label), on, off)

    labels = t.along(t.counter(0, t.shape[axis]), axis, len(t.shape))
    choices = (t.slice(values, 0, number, 1) for number in (0, 1))
    spread = t.reshape(indices, with_dim(t.shape, axis, 1))
    return t.loop(chosen, spread, labels, t.counter(t.shape[axis]), *choices, shape=t.shape)


@translations.register("ReverseSequence")
def reverse_sequence(
    t: Translator, x: Value, lengths: Value, *, batch_axis: int, time_axis: int
) -> Value:
    if {batch_axis, time_axis} != {0, 1} or x.rank < 2:
        raise Unsupported("its axes are not the first two")
    t.require_shape(lengths, (x.shape[batch_axis],))

    def source(time: Expr, length: Expr) -> Expr:
        return e.where(length < 0, NOWHERE, e.where(time < length, length - 1 - time, time))

    times = t.along(t.counter(0, x.shape[time_axis]), time_axis, x.rank)
    spread, shape = t.along(lengths, batch_axis, x.rank), (*x.shape[:2], *[1] * (x.rank - 2))
    table = t.table(x, time_axis, with_dim(x.shape, time_axis, 1))
    return t.loop(lookup, table, t.loop(source, times, spread, shape=shape), shape=x.shape)

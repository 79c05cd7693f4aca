"""Ops that read or write elements by computed indices."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from ort_core.provider import Expr, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.shapes import Shape, normal_axis, product, with_dim
from ort_cpu.array.special import remainder
from ort_cpu.codegen.primitives import can_emit, lookup
from ort_cpu.codegen.values import I64
from ort_cpu.translation.movement import require_known
from ort_cpu.translation.translator import Translator, translations

_NOWHERE = np.iinfo(I64).max  # an index that fails the run
_MERGES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "none": lambda _, update: update,
    "add": e.add,
    "mul": e.multiply,
    "max": e.maximum,
    "min": e.minimum,
}


def _flat_indices(t: Translator, indices: Value, sizes: Shape) -> Value:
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
        return e.where(reduce(e.bit_and, tests), index, _NOWHERE)

    parts = [t.slice(indices, indices.rank - 1, number, 1) for number in range(len(sizes))]
    return t.loop(flat, *parts, *map(t.counter, sizes))


def _index_length(indices: Value) -> int:
    if not isinstance(length := indices.shape[-1], int):
        raise Unsupported("the length of an index is not known")
    return length


@translations.register("GatherND")
def gather_nd(t: Translator, data: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    end = batch_dims + _index_length(indices)
    batch, sizes, rest = data.shape[:batch_dims], data.shape[batch_dims:end], data.shape[end:]
    flat = t.reshape(_flat_indices(t, indices, sizes), (*indices.shape[:-1], *[1] * len(rest)))
    table = t.table(
        t.reshape(data, (*batch, product(sizes), *rest)),
        batch_dims,
        (*batch, *[1] * (indices.rank - 1 - batch_dims), *rest),
    )
    return t.loop(lookup, table, flat, shape=t.shape)


def _scattered(
    t: Translator,
    data: Value,
    indices: Value,
    updates: Value,
    axis: int,
    reduction: str = "none",
    wraps: bool = True,
) -> Value:
    if reduction not in _MERGES or indices.dtype.kind != "i" or updates.dtype != data.dtype:
        raise Unsupported(f"its reduction is {reduction}, or its types do not fit")
    merge = _MERGES[reduction](e.variable(0, data.dtype), e.variable(1, data.dtype))
    if not can_emit(merge, t.target) or not data.rank == indices.rank == updates.rank:
        raise Unsupported(f"it merges {data.dtype}, or its ranks differ")
    for other, size in enumerate(updates.shape):
        if other != axis:
            t.require(data.shape[other], size, "the updates are larger than the data")
    inputs = [data, indices, updates]
    return t.node("Scatter", inputs, data.dtype, data.shape, axis=axis, merge=merge, wraps=wraps)


@translations.register("ScatterElements")
def scatter_elements(
    t: Translator,
    data: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int,
    reduction: str = "none",
) -> Value:
    return _scattered(t, data, indices, updates, normal_axis(axis, data.rank), reduction)


@translations.register("ScatterND")
def scatter_nd(
    t: Translator, data: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    parts, count = _index_length(indices), product(indices.shape[:-1])
    sizes, row = data.shape[:parts], product(data.shape[parts:])
    flat = t.reshape(_flat_indices(t, indices, sizes), (count, 1))
    rows, new = t.reshape(data, (product(sizes), row)), t.reshape(updates, (count, row))
    return t.reshape(_scattered(t, rows, flat, new, 0, reduction), t.shape)


@translations.register("TensorScatter")
def tensor_scatter(
    t: Translator, cache: Value, update: Value, starts: Value | None = None, *, mode: str, axis: int
) -> Value:
    if not (axis := normal_axis(axis, cache.rank)) or update.rank != cache.rank:
        raise Unsupported("it writes along the batch, or its ranks differ")
    t.require_shape(update, with_dim(cache.shape, axis, update.shape[axis]))
    if starts is not None:
        t.require_shape(starts, cache.shape[:1])

    def place(step: Expr, size: Expr, start: Expr | None) -> Expr:
        index = step if start is None else start + step
        return remainder(index, size) if mode == "circular" else index

    steps = t.along(t.counter(0, update.shape[axis]), axis, cache.rank)
    shape = (update.shape[0], *[1] * (axis - 1), update.shape[axis], *[1] * (cache.rank - axis - 1))
    first = starts and t.along(starts, 0, cache.rank)
    indices = t.loop(place, steps, t.counter(cache.shape[axis]), first, shape=shape)
    return _scattered(t, cache, indices, update, axis, wraps=False)


@translations.register("MaxUnpool")
def max_unpool(t: Translator, x: Value, indices: Value, *shape: Value) -> Value:
    require_known(*shape)
    t.require_shape(indices, x.shape)
    zeros, line = t.expand(t.constant(0, x.dtype), (product(t.shape),)), (product(x.shape),)
    y = _scattered(t, zeros, t.reshape(indices, line), t.reshape(x, line), 0, wraps=False)
    return t.reshape(y, t.shape)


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
        return e.where(length < 0, _NOWHERE, e.where(time < length, length - 1 - time, time))

    times = t.along(t.counter(0, x.shape[time_axis]), time_axis, x.rank)
    spread, shape = t.along(lengths, batch_axis, x.rank), (*x.shape[:2], *[1] * (x.rank - 2))
    table = t.table(x, time_axis, with_dim(x.shape, time_axis, 1))
    return t.loop(lookup, table, t.loop(source, times, spread, shape=shape), shape=x.shape)

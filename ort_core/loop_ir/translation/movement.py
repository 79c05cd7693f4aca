"""Ops that make, move or select elements. Most become strides, and cost nothing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ort_core.errors import Unsupported
from ort_core.expressions import expr as e
from ort_core.expressions.expr import Expr
from ort_core.graph.dims import Dim
from ort_core.graph.nodes import Value
from ort_core.graph.types import Array
from ort_core.loop_ir.primitives import lookup, reinterpret
from ort_core.loop_ir.translation.translator import Translator, translations
from ort_core.shapes.inference import normal_axis, with_dim
from ort_core.shapes.layout_rules import axis_slices, pad_amounts, permutation


@translations.register("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
def reshape(t: Translator, x: Value, *_: Value | None) -> Value:
    require_known(*t.source.reads[1:])
    return t.reshape(x, t.shape)


def require_known(*values: Value) -> None:
    """The output's shape can be relied on only if no value of the run has a say in it."""
    for value in values:
        if value.constant is None and value.content is None:
            raise Unsupported(f"{value.name!r} is known only in a run")


@translations.register("BitCast")
def bit_cast(t: Translator, x: Value) -> Value:
    return t.loop(lambda x: reinterpret(x, t.source.output.dtype), x)


@translations.register("Transpose")
def transpose(t: Translator, x: Value) -> Value:
    return t.transpose(x, permutation(t.source))


@translations.register("Expand")
def expand(t: Translator, x: Value, shape: Value) -> Value:
    require_known(shape)
    return t.expand(x, t.shape)


@translations.register("Tile", since=6)
def tile(t: Translator, x: Value, repeats: Value) -> Value:
    pairs = list(zip(repeats.integers, x.shape, strict=True))
    spaced = t.reshape(x, tuple(dim for _, size in pairs for dim in (1, size)))
    return t.reshape(t.expand(spaced, tuple(dim for pair in pairs for dim in pair)), t.shape)


@translations.register("Slice", since=10)
def slice_(t: Translator, x: Value, *_: Value | None) -> Value:
    for part in axis_slices(t.infer):
        length = t.shape[part.axis]
        if length != x.shape[part.axis] or part.step != 1:
            x = t.slice(x, part.axis, part.start, length, part.step)
    return x


@translations.register("Split", since=13)
def split(t: Translator, x: Value, *sizes: Value, axis: int) -> list[Value]:
    require_known(*sizes)
    axis, parts = normal_axis(axis, x.rank), []
    start: Dim = 0
    for output in t.source.outputs:
        parts.append(t.slice(x, axis, start, output.shape[axis]))
        start += output.shape[axis]
    return parts


@translations.register("Concat", since=4)
def concat(t: Translator, *parts: Value, axis: int) -> Value:
    return t.concat(parts, normal_axis(axis, len(t.shape)), t.shape)


@translations.register("Gather")
def gather(t: Translator, data: Value, indices: Value, *, axis: int) -> Value:
    axis = normal_axis(axis, data.rank)
    size = data.shape[axis]
    if indices.constant is not None and indices.constant.size == 1 and isinstance(size, int):
        if not -size <= (index := indices.constant.item()) < size:
            raise Unsupported("its index is out of range")
        return t.reshape(t.slice(data, axis, index % size, 1), t.shape)
    return take(t, data, indices, axis)


def take(t: Translator, data: Value, indices: Value, axis: int) -> Value:
    before, after = data.shape[:axis], data.shape[axis + 1 :]
    if indices.dtype.kind != "i":
        raise Unsupported("its indices are not integers")
    table = t.table(data, axis, (*before, *[1] * indices.rank, *after))
    spread = t.reshape(indices, (*indices.shape, *[1] * len(after)))
    return t.loop(lookup, table, spread, shape=(*before, *indices.shape, *after))


@translations.register("GatherElements")
def gather_elements(t: Translator, data: Value, indices: Value, *, axis: int) -> Value:
    axis = normal_axis(axis, data.rank)
    if indices.rank != data.rank:
        raise Unsupported("the ranks differ")
    for other, size in enumerate(indices.shape):
        if other != axis and size != data.shape[other]:
            t.require(data.shape[other], size, "the indices are larger than the data")
            data = t.slice(data, other, 0, size)
    table = t.table(data, axis, with_dim(data.shape, axis, 1))
    return t.loop(lookup, table, indices, shape=indices.shape)


@translations.register("ConstantOfShape")
def constant_of_shape(t: Translator, shape: Value, *, value: Array | None = None) -> Value:
    require_known(shape)
    element = t.constant(np.float32(0) if value is None else value.reshape(()))
    return t.expand(element, t.shape)


@translations.register("Range")
def range_(t: Translator, start: Value, limit: Value, delta: Value) -> Value:
    require_known(start, limit, delta)
    if start.dtype.kind != "i":
        return t.loop(
            lambda n, a, b: a + n.astype(a.dtype) * b, t.counter(0, t.shape[0]), start, delta
        )
    return t.cast(t.counter(start.integers[0], t.shape[0], delta.integers[0]), start.dtype)


@translations.register("Trilu")
def trilu(t: Translator, x: Value, k: Value | None = None, *, upper: int) -> Value:
    if x.rank < 2:
        raise Unsupported("it takes matrices")
    rows = t.reshape(t.counter(0, x.shape[-2]), (x.shape[-2], 1))

    def kept(x: Expr, row: Expr, column: Expr, k: Expr | None) -> Expr:
        offset = 0 if k is None else k
        return e.where(column - row >= offset if upper else column - row <= offset, x, 0)

    return t.loop(kept, x, rows, t.counter(0, x.shape[-1]), k and t.reshape(k, ()))


@translations.register("EyeLike")
def eye_like(t: Translator, _: Value, *, k: int) -> Value:
    rows, columns = t.shape
    return t.loop(
        lambda row, column: e.equal(row, column).astype(t.source.output.dtype),
        t.along(t.counter(k, rows), 0, 2),
        t.counter(0, columns),
        shape=t.shape,
    )


@translations.register("Pad", since=11)
def pad(
    t: Translator, x: Value, _: Value, fill: Value | None = None, *__: Value, mode: str
) -> Value:
    amounts = pad_amounts(t.source)
    for before, after in amounts:
        if not (t.infer.likely_at_least(before, 0) and t.infer.likely_at_least(after, 0)):
            raise Unsupported("it may crop")
    return pad_axes(t, x, amounts, fill, mode)


def pad_axes(
    t: Translator, x: Value, amounts: Sequence[tuple[Dim, Dim]], fill: Value | None, mode: str
) -> Value:
    if mode == "constant":
        if fill is not None and any(dim != 1 for dim in fill.shape):
            raise Unsupported("its value is not one element")
        return t.pad(x, amounts, t.constant(0, x.dtype) if fill is None else t.reshape(fill, ()))
    for axis, (before, after) in enumerate(amounts):
        if (before, after) != (0, 0):
            x = _pad_from_edges(t, x, axis, before, after, mode)
    return x


def _pad_from_edges(
    t: Translator, x: Value, axis: int, before: Dim, after: Dim, mode: str
) -> Value:
    size = x.shape[axis]
    borders = {  # where the two sides start, their step, and how much of the axis they leave out
        "edge": ((0, size - 1), 0, 1),
        "reflect": ((before, size - 2), -1, 1),
        "wrap": ((size - before, 0), 1, 0),
    }
    if mode not in borders:
        raise Unsupported(f"its mode is {mode}")
    starts, step, unused = borders[mode]
    sides = []
    for amount, start in zip((before, after), starts, strict=True):
        if not t.infer.likely_at_least(size, unused + abs(step) * amount):
            return take(t, x, _sources(t, size, before, after, mode), axis)
        sides.append([t.slice(x, axis, start, amount, step)] if amount != 0 else [])
    return t.concat([*sides[0], x, *sides[1]], axis)


def _sources(t: Translator, size: Dim, before: Dim, after: Dim, mode: str) -> Value:
    """The index that each padded position copies, even if the pads are wider than the axis."""

    def source(position: Expr, size: Expr) -> Expr:
        if mode == "edge":
            return e.maximum(e.minimum(position, size - 1), 0)
        period = size if mode == "wrap" else e.maximum(2 * size - 2, 1)
        rest = position - position / period * period
        return rest if mode == "wrap" else e.minimum(abs(rest), period - abs(rest))

    return t.loop(source, t.counter(-before, before + size + after), t.counter(size))

"""Short runs of nodes that many decompositions add."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ort_core.graph.nodes import Node, Value
from ort_core.graph.types import dtype_code

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


def integers(g: GraphBuilder, *parts: int | Value) -> Value:
    """An int64 vector, from numbers and from vectors such as those of `size_of`."""
    vectors = [p if isinstance(p, Value) else g.constant([p], np.int64) for p in parts]
    return g.op("Concat", *vectors, axis=0)


def size_of(g: GraphBuilder, x: Value, axis: int) -> Value:
    """The size of one axis, as a vector of one element."""
    return g.op("Shape", x, start=-1) if axis == -1 else g.op("Shape", x, start=axis, end=axis + 1)


def counting(g: GraphBuilder, length: Value) -> Value:
    """0, 1, ... up to `length`, a vector of one element."""
    return g.op("Range", g.constant(0, np.int64), scalar(g, length), g.constant(1, np.int64))


def scalar(g: GraphBuilder, x: Value) -> Value:
    return g.op("Reshape", x, g.constant([], np.int64))


def reshaped(g: GraphBuilder, x: Value, *sizes: int | Value) -> Value:
    """`x` in the given shape, in which 0 is a size."""
    return g.op("Reshape", x, integers(g, *sizes), allowzero=1)


def split_last(g: GraphBuilder, x: Value, parts: int | Value) -> Value:
    """From [..., parts * size] to [..., parts, size]."""
    size = g.op("Div", size_of(g, x, -1), integers(g, parts))
    return reshaped(g, x, g.op("Shape", x, end=-1), parts, size)


def unsqueezed(g: GraphBuilder, x: Value, *axes: int) -> Value:
    return g.op("Unsqueeze", x, integers(g, *axes))


def sliced(g: GraphBuilder, x: Value, axis: int, start: int | Value, end: int | Value) -> Value:
    return g.op("Slice", x, integers(g, start), integers(g, end), integers(g, axis))


def cast(g: GraphBuilder, x: Value, dtype: Any) -> Value:
    return g.op("Cast", x, to=dtype_code(np.dtype(dtype)))


def plus(g: GraphBuilder, x: Value, *terms: Value | None) -> Value:
    """`x` plus those terms that are given."""
    for term in filter(None, terms):
        x = g.op("Add", x, term)
    return x


def times(g: GraphBuilder, x: Value, factor: float) -> Value:
    return x if factor == 1 else g.op("Mul", x, g.constant(factor, like=x))


def channels_first(g: GraphBuilder, x: Value, rank: int) -> Value:
    return g.op("Transpose", x, perm=(0, rank - 1, *range(1, rank - 1)))


def channels_at_end(g: GraphBuilder, x: Value, rank: int) -> Value:
    return g.op("Transpose", x, perm=(0, *range(2, rank), 1))


def is_wanted(node: Node, index: int) -> bool:
    """Whether the model names that optional output."""
    return index < len(node.outputs) and bool(node.outputs[index].name)

"""Rotary position embeddings: ONNX's own op, and the others as that."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Node, Value
from ort_core.passes.decompositions.shorthand import (
    counting,
    integers,
    plus,
    reshaped,
    scalar,
    size_of,
    sliced,
    split_last,
    times,
    unsqueezed,
)
from ort_core.passes.decompositions.table import MICROSOFT, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


@decompositions.register("RotaryEmbedding")
def rotation(
    g: GraphBuilder,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    rotary_embedding_dim: int = 0,
    num_heads: int = 0,
) -> Value:
    """ONNX's function makes an empty tensor of what is not rotated, which some devices refuse."""
    heads = split_last(g, x, num_heads) if x.rank == 3 else x
    tables = (g.op("Gather", table, positions) if positions else table for table in (cos, sin))
    cos, sin = (unsqueezed(g, table, 2 if x.rank == 3 else 1) for table in tables)
    is_whole = rotary_embedding_dim in (0, heads.shape[3])
    turned = heads if is_whole else sliced(g, heads, 3, 0, rotary_embedding_dim)
    width = size_of(g, turned, 3)
    half = g.op("Div", width, integers(g, 2))
    if interleaved:
        last, step = integers(g, 3), integers(g, 2)
        real, imaginary = (g.op("Slice", turned, integers(g, i), width, last, step) for i in (0, 1))
    else:
        real, imaginary = sliced(g, turned, 3, 0, half), sliced(g, turned, 3, half, width)
    parts = [
        g.op("Sub", g.op("Mul", real, cos), g.op("Mul", imaginary, sin)),
        g.op("Add", g.op("Mul", imaginary, cos), g.op("Mul", real, sin)),
    ]
    if interleaved:
        pairs = g.op("Concat", *(unsqueezed(g, part, 4) for part in parts), axis=4)
        parts = [reshaped(g, pairs, g.op("Shape", turned))]
    if not is_whole:
        parts.append(sliced(g, heads, 3, width, size_of(g, heads, 3)))
    return reshaped(g, g.op("Concat", *parts, axis=3), g.op("Shape", x))


@decompositions.register("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    g: GraphBuilder, x: Value, positions: Value, cos: Value, sin: Value, *, node: Node
) -> Value:
    length = size_of(g, x, -2)
    if positions.rank < 2:  # the position of the first token
        positions = plus(g, counting(g, length), scalar(g, positions))
    positions = g.op("Expand", positions, integers(g, size_of(g, x, 0), length))
    return g.op("RotaryEmbedding", x, cos, sin, positions, **_attributes(node))


@decompositions.register("MRotaryEmbedding", domain=MICROSOFT)
def multimodal_rotary_embedding(
    g: GraphBuilder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    node: Node,
    mrope_section: tuple[int, ...],
    mrope_layout: int = 0,
    scale: float = 1.0,
) -> Value:
    """A token has a time, a height and a width. Each frequency turns with one of the three."""
    if len(mrope_section) != 3 or sum(mrope_section) != cos.fixed_shape[-1]:
        raise ValueError(f"mrope_section {mrope_section} does not divide the cache's columns")
    streams = np.arange(3).repeat(mrope_section)
    if mrope_layout:
        turns, streams = np.divmod(np.arange(len(streams)), 3)
        streams[turns >= np.take(mrope_section, streams)] = 0

    def chosen(table: Value) -> Value:
        rows = g.op("Gather", table, positions)
        y, *others = (g.op("Gather", rows, g.constant(i, np.int64)) for i in range(3))
        for stream, other in enumerate(others, 1):
            y = g.op("Where", g.constant(streams == stream), other, y)
        return times(g, y, scale)

    return g.op("RotaryEmbedding", x, chosen(cos), chosen(sin), **_attributes(node))


def _attributes(node: Node) -> dict[str, Any]:
    """ONNX's op needs the number of heads, which these can tell from the cache's width."""
    x, names = node.input(0), ("interleaved", "rotary_embedding_dim")
    attributes = {name: node.attributes.get(name, 0) for name in names}
    if x.rank != 3:
        return attributes
    if heads := node.attributes.get("num_heads"):
        return attributes | {"num_heads": heads}
    width, half = x.shape[2], node.input(2).shape[-1]
    if not (isinstance(width, int) and isinstance(half, int) and half):
        raise Unsupported("num_heads is not set, and the shapes do not tell it")
    return attributes | {"num_heads": width // (2 * half)}

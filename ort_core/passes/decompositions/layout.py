"""Ops that only select or move elements, from early releases of ONNX and from com.microsoft."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ort_core.graph.nodes import Value
from ort_core.passes.decompositions.shorthand import (
    cast,
    counting,
    integers,
    plus,
    reshaped,
    scalar,
    size_of,
    unsqueezed,
)
from ort_core.passes.decompositions.table import MICROSOFT, decompositions
from ort_core.shapes.inference import normal_axis

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


@decompositions.register("MemcpyFromHost", "MemcpyToHost")
@decompositions.register("SampleOp", domain=MICROSOFT)
def copy(g: GraphBuilder, x: Value) -> Value:
    return x


@decompositions.register("DynamicSlice")
def dynamic_slice(
    g: GraphBuilder, x: Value, starts: Value, ends: Value, axes: Value | None = None
) -> Value:
    return g.op("Slice", x, starts, ends, axes)


@decompositions.register("Crop")
def crop(
    g: GraphBuilder, x: Value, *, border: tuple[int, ...], scale: tuple[int, ...] = ()
) -> Value:
    """`border` is left, top, right and bottom. `scale` is the result's height and width."""
    if len(border) != 4 or len(scale) not in (0, 2) or min(*border, *scale) < 0:
        raise ValueError("it takes 4 borders and 2 sizes or none, and all must be at least 0")
    left, top, right, bottom = border
    starts = integers(g, top, left)
    sizes = g.op("Sub", g.op("Shape", x, start=2), integers(g, top + bottom, left + right))
    sizes = integers(g, *scale) if scale else sizes
    y = g.op("Slice", x, starts, plus(g, starts, sizes), integers(g, 2, 3))
    return reshaped(g, y, g.op("Shape", x, end=2), sizes)  # fails where Slice has clamped


@decompositions.register("ExpandDims", domain=MICROSOFT)
def expand_dims(g: GraphBuilder, x: Value, axis: Value) -> Value:
    return g.op("Unsqueeze", x, reshaped(g, cast(g, axis, np.int64), 1))


@decompositions.register("UnfoldTensor", domain=MICROSOFT)
def unfold(g: GraphBuilder, x: Value, *, size: int, dim: int = -1, step: int = 1) -> Value:
    if min(size, step) < 1:
        raise ValueError("size and step must be positive")
    axis = normal_axis(dim, x.rank)
    end = scalar(g, plus(g, size_of(g, x, axis), integers(g, 1 - size)))
    starts = g.op("Range", g.constant(0, np.int64), end, g.constant(step, np.int64))
    positions = plus(g, unsqueezed(g, starts, 1), counting(g, integers(g, size)))
    perm = (*range(axis + 1), *range(axis + 2, x.rank + 1), axis + 1)
    return g.op("Transpose", g.op("Gather", x, positions, axis=axis), perm=perm)

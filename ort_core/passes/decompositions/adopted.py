"""Ops of com.microsoft that ONNX has since taken over."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ort_core.graph.nodes import Node, Value
from ort_core.passes.decompositions.shorthand import reshaped, scalar
from ort_core.passes.decompositions.table import MICROSOFT, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder

_SAMPLING_MODES = {"bilinear": "linear", "bicubic": "cubic"}


@decompositions.register("GatherND", "Trilu", domain=MICROSOFT)
def same_op(g: GraphBuilder, *inputs: Value | None, node: Node) -> Value:
    return g.op(node.op_type, *inputs, **node.attributes)


@decompositions.register("Range", domain=MICROSOFT)
def range_(g: GraphBuilder, start: Value, limit: Value, delta: Value | None = None) -> Value:
    bounds = start, limit, delta or g.constant(1, like=start)
    return g.op("Range", *(scalar(g, bound) for bound in bounds))


@decompositions.register("GridSample", domain=MICROSOFT)
def grid_sample(
    g: GraphBuilder, x: Value, grid: Value, *, mode: str = "bilinear", **attributes: Any
) -> Value:
    return g.op("GridSample", x, grid, mode=_SAMPLING_MODES.get(mode, mode), **attributes)


@decompositions.register("Pad", domain=MICROSOFT)
def pad(
    g: GraphBuilder, x: Value, pads: Value, fill: Value | None = None, *, mode: str = "constant"
) -> Value:
    return g.op("Pad", x, reshaped(g, pads, -1), fill and scalar(g, fill), mode=mode)


@decompositions.register("Unique", domain=MICROSOFT)
def unique(g: GraphBuilder, x: Value) -> list[Value]:
    values, _, positions, counts = g.ops("Unique", x, outputs=4, sorted=0)
    return [values, positions, counts]

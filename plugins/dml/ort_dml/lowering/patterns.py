"""Groups of nodes that exporters write for what DirectML has as one operator."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ort_core.provider import Graph, Match, Node, Op, Unit, Value, match

_ERF = Op("Erf", (Op("Div", "x", math.sqrt(2)), Op("Mul", "x", math.sqrt(0.5))))
_GATE = Op("Add", _ERF, 1)
_GELU = (
    Op("Mul", Op("Mul", "x", _GATE), 0.5),
    Op("Mul", Op("Mul", "x", 0.5), _GATE),
    Op("Mul", Op("Mul", _GATE, 0.5), "x"),
)

_CENTRED = Op("Sub", "x", Op("ReduceMean", "x", "axes"))
_SQUARE = (Op("Pow", _CENTRED, 2), Op("Mul", _CENTRED, _CENTRED))
_DEVIATION = Op("Sqrt", Op("Add", Op("ReduceMean", _SQUARE, "axes"), "epsilon"))
_LAYER_NORMALIZATION = Op("Add", Op("Mul", Op("Div", _CENTRED, _DEVIATION), "scale"), "bias")


def pattern_units(graph: Graph) -> Iterator[Unit]:
    for root in graph.nodes:
        if root.is_op("Mul") and (found := match(graph, _GELU, root.output)):
            node = _standing_for(root, "Gelu", [found["x"]], approximate="none")
        elif root.is_op("Add") and (found := match(graph, _LAYER_NORMALIZATION, root.output)):
            node = _layer_normalization(root, found)
        else:
            continue
        if node:
            yield Unit(node, found.nodes)


def _layer_normalization(root: Node, found: Match) -> Node | None:
    x, axes, epsilon = found["x"], found["axes"].constant, found["epsilon"].constant
    keeps_axes = all(node.attributes.get("keepdims", 1) for node in found.nodes)
    if axes is None or epsilon is None or epsilon.size != 1 or not (keeps_axes and x.has_shape):
        return None
    reduced = sorted(axis + x.rank * (axis < 0) for axis in axes.ravel().tolist())
    if not reduced or reduced != list(range(reduced[0], x.rank)):
        return None
    inputs = [x, found["scale"], found["bias"]]
    return _standing_for(
        root, "LayerNormalization", inputs, axis=reduced[0], epsilon=epsilon.item()
    )


def _standing_for(
    root: Node, op_type: str, inputs: list[Value], **attributes: object
) -> Node | None:
    """None if a constant of the pattern broadcasts its input to a larger shape."""
    if not inputs[0].has_shape or inputs[0].type != root.output.type:
        return None
    return Node(op_type, tuple(inputs), root.outputs, attributes, root.name, version=20)

"""Claiming whatever follows from shapes alone as `ON_HOST`.

It folds away once the shapes are known, so it neither splits a partition nor reaches the provider's
builders.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from ort_core.graph.nodes import RANDOM_PREFIXES, Graph, Node, Value
from ort_core.graph.types import TensorType
from ort_core.plugins.records import Settings, Unit

ON_HOST = "shape arithmetic, on the host"
"""What is built for a node that folds away once shapes are fixed. It is also the node's note."""

_HOST_DOMAIN = "ort.per_shape"
_NEVER_FOLDED = (*RANDOM_PREFIXES, "DequantizeLinear")
_PARAMETERS = {
    **dict.fromkeys(("ConstantOfShape", "Range"), slice(0, None)),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze"), slice(1, None)),
    **dict.fromkeys(("Slice", "Split", "Pad", "Resize", "Upsample", "Reduce"), slice(1, None)),
    **dict.fromkeys(("TopK", "CumSum", "CumProd", "Trilu", "OneHot"), slice(1, 2)),
    **dict.fromkeys(("Col2Im", "DFT"), slice(1, None)),
    "MaxUnpool": slice(2, 3),
    "STFT": slice(1, None, 2),
    "AffineGrid": slice(1, 2),
}


def parameters(node: Node) -> list[Value]:
    """The inputs whose elements say what a node does, such as the target of a Reshape."""
    family = "Reduce" if node.op_type.startswith("Reduce") else node.op_type
    chosen = node.inputs[_PARAMETERS.get(family, slice(0))] if not node.domain else ()
    return [value for value in chosen if value is not None]


def is_shape_arithmetic(node: Node, derived: Collection[Value] = ()) -> bool:
    """Whether the node's outputs follow from shapes, given that the `derived` values do."""
    if node.is_op("Shape", "Size"):
        return isinstance(node.input(0).type, TensorType)
    if node.domain or node.bodies or node.function or node.op_type.startswith(_NEVER_FOLDED):
        return False
    variable = [value for value in node.reads if value.constant is None]
    return (
        bool(variable)
        and all(value.content is not None or value in derived for value in variable)
        and all(isinstance(value.type, TensorType) for value in node.outputs)
    )


def shape_arithmetic_units(graph: Graph) -> Iterator[Unit]:
    """A unit for each node that follows from shapes. They go before a provider's own."""
    derived: set[Value] = set()
    for node in graph.nodes:
        if is_shape_arithmetic(node, derived):
            derived.update(node.outputs)
            yield Unit(replace(node, domain=_HOST_DOMAIN), (node,))


def per_shape_groups(proposed: Iterable[Sequence[Unit]], settings: Settings) -> list[list[Unit]]:
    """The groups, split wherever a parameter is computed on the device.

    A group of shape arithmetic alone is left to the cpu provider, unless fallback is off.
    """
    groups: list[list[Unit]] = []
    for units in proposed:
        groups.append([])
        on_device: set[Value] = set()
        for unit in units:
            if any(not on_device.isdisjoint(parameters(node)) for node in unit.members):
                groups.append([])
                on_device.clear()
            groups[-1].append(unit)
            if not is_on_host(unit.node):
                on_device.update(unit.node.outputs)
    if not settings.cpu_fallback:
        return groups
    return [group for group in groups if not all(is_on_host(unit.node) for unit in group)]


def is_on_host(node: Node) -> bool:
    return node.domain == _HOST_DOMAIN or is_shape_arithmetic(node)

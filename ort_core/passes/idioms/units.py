"""Making the unit that stands for an idiom."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ort_core.graph.nodes import Graph, Node, Value
from ort_core.plugins.records import Unit

IDIOM_DOMAIN = "ort.idioms"
"""The domain of the idioms that ONNX has no op for."""

_VERSIONS = {"Gelu": 20, "LayerNormalization": 17, "RMSNormalization": 23}


def unit_of(
    members: Iterable[Node], op_type: str, *inputs: Value | None, **attributes: Any
) -> Unit:
    """The last of `members` gives the unit its name and its output."""
    nodes = tuple(dict.fromkeys(members))
    domain, version = "" if op_type in _VERSIONS else IDIOM_DOMAIN, _VERSIONS.get(op_type, 1)
    while inputs[-1] is None:
        inputs = inputs[:-1]
    last = nodes[-1]
    return Unit(Node(op_type, inputs, last.outputs, attributes, last.name, domain, version), nodes)


def can_replace(graph: Graph, unit: Unit) -> bool:
    """For an op that keeps the type of its input. Nothing may see the unit's inner values, and
    they must have that type's precision, or be 16-bit floats that are widened to 32.
    """
    x = unit.node.input(0)
    dtypes = {x.dtype, np.dtype(np.float32)} if x.dtype == np.float16 else {x.dtype}
    return (
        (x.dtype, x.shape) == (unit.node.output.dtype, unit.node.output.shape)
        and all(node.output.dtype in dtypes for node in unit.members)
        and graph.part(unit.members).outputs == unit.node.outputs
    )

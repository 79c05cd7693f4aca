"""Which units of several nodes DirectML is offered, and which nodes it is not."""

from __future__ import annotations

from collections.abc import Iterator

from ort_core.provider import Graph, Node, Settings, Unit
from ort_core.provider.idioms import idiom_units
from ort_core.provider.qdq import is_dequantize, qdq_units
from ort_dml.tensors import INT4, UINT4


def units(graph: Graph) -> Iterator[Unit]:
    yield from qdq_units(graph)
    yield from idiom_units(
        graph, "FusedAttention", "Gelu", "LayerNormalization", "RMSNormalization"
    )


def refusals(graph: Graph, settings: Settings) -> dict[Node, str]:
    """The device would hold such weights as floats, which only a user without fallback wants."""
    narrow = filter(_dequantizes_nibbles, graph.nodes if settings.cpu_fallback else ())
    return dict.fromkeys(narrow, "its weights would take several times the memory on the device")


def _dequantizes_nibbles(node: Node) -> bool:
    return is_dequantize(node) and node.input(0).has_dtype and node.input(0).dtype in (INT4, UINT4)

"""Idioms: ops that exporters spell out in several nodes, found again as one unit each."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Graph
from ort_core.passes.idioms.attention import attention_units
from ort_core.passes.idioms.gelu import gelu_units
from ort_core.passes.idioms.mean_squares import mean_square_units
from ort_core.passes.idioms.normalization import normalization_units
from ort_core.passes.qdq import with_shared_dequantizers
from ort_core.plugins.records import Unit

_RECOGNISERS = {
    "FusedAttention": attention_units,
    "Gelu": gelu_units,
    "LayerNormalization": normalization_units,
    "MeanSquare": mean_square_units,
    "RMSNormalization": normalization_units,
}


def idiom_units(graph: Graph, *op_types: str) -> list[Unit]:
    """A unit for each idiom of these types, or of all, to yield in `ort_group_nodes`.

    The longest come first. Shorter ones overlap them, for when a builder refuses the longer.
    """
    wanted = op_types or tuple(_RECOGNISERS)
    if unknown := set(wanted).difference(_RECOGNISERS):
        raise ValueError(f"{sorted(unknown)} are not among the idioms {list(_RECOGNISERS)}")

    def find(graph: Graph) -> Iterator[Unit]:
        for recognise in dict.fromkeys(_RECOGNISERS[op_type] for op_type in wanted):
            for node in graph.nodes:
                with suppress(Unsupported):  # a type or a shape is not known
                    yield from recognise(graph, node)

    units = (unit for unit in with_shared_dequantizers(graph, find) if unit.node.op_type in wanted)
    return sorted(units, key=lambda unit: -len(unit.members))

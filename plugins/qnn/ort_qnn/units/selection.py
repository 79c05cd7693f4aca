"""The units that the provider asks for, best first."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from ort_core.provider import Graph, Unit
from ort_core.provider.idioms import idiom_units
from ort_core.provider.qdq import is_dequantize, is_quantize, qdq_units, weight_units
from ort_qnn.units.conversions import conversion_units
from ort_qnn.units.fusions import fusions
from ort_qnn.units.low_power_blocks import block_expansion_units
from ort_qnn.units.packaged import packaged_units

_IDIOMS = ("Gelu", "LayerNormalization", "MeanSquare", "RMSNormalization")


def units_of(graph: Graph, packaged: Collection[str]) -> Iterator[Unit]:
    """`packaged` has the op types of the option `op_packages`."""
    fused = [*packaged_units(graph, packaged), *idiom_units(graph, *_IDIOMS), *fusions(graph)]
    fused.sort(key=lambda unit: -len(unit.members))
    if not any(is_dequantize(node) or is_quantize(node) for node in graph.nodes):
        yield from fused
        return
    yield from block_expansion_units(graph)
    whole = [unit for unit in fused if unit.node.op_type != "MeanSquare"]  # which needs floats
    targets = {unit.node for unit in whole}
    around = (*qdq_units(graph, whole), *weight_units(graph, whole)) if whole else ()
    yield from (unit for unit in around if unit.target in targets)
    yield from fused
    yield from (quantized := list(qdq_units(graph)))
    targets = {unit.target for unit in quantized}
    yield from (unit for unit in weight_units(graph) if unit.target not in targets)
    yield from conversion_units(graph)

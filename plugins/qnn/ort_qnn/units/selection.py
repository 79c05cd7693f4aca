"""The units that the provider asks for, best first."""

from __future__ import annotations

from collections.abc import Iterator

from ort_core.provider import Graph, Node, Unit, Unsupported, Value
from ort_core.provider.qdq import Quantization, is_dequantize, is_quantize, qdq_units
from ort_qnn.lowering import Encodings, quantized_node
from ort_qnn.units.conversions import conversion_units
from ort_qnn.units.fusions import fusions
from ort_qnn.units.low_power_blocks import block_expansion_units
from ort_qnn.units.squares import square_units


def units_of(graph: Graph) -> Iterator[Unit]:
    has_quantization = any(is_dequantize(node) or is_quantize(node) for node in graph.nodes)
    fused = list(fusions(graph))
    if has_quantization:
        yield from block_expansion_units(graph)
    if has_quantization and fused:
        members = {unit.node: unit.members for unit in fused}
        for unit in _quantized_units(_with_fusions(graph, fused)):
            if any(member in members for member in unit.members):
                yield Unit(unit.node, tuple(n for m in unit.members for n in members.get(m, [m])))
    yield from sorted([*fused, *square_units(graph)], key=lambda unit: -len(unit.members))
    if has_quantization:
        yield from _quantized_units(graph)
        yield from conversion_units(graph)


def _with_fusions(graph: Graph, fused: list[Unit]) -> Graph:
    inner = {member for unit in fused for member in unit.members}
    roots = {unit.members[-1]: unit.node for unit in fused}
    nodes = (roots.get(node, node) for node in graph.nodes if node in roots or node not in inner)
    return Graph(graph.inputs, graph.outputs, tuple(nodes))


def _quantized_units(graph: Graph) -> Iterator[Unit]:
    whole: set[Node] = set()
    for unit in qdq_units(graph):
        whole.add(unit.target)
        encodings = Encodings(unit.inputs, unit.outputs)
        node = quantized_node(unit.target, unit.node.inputs, unit.node.outputs, encodings)
        yield Unit(node, unit.members)
    for node in graph.nodes:
        if node not in whole and (with_weights := _with_quantized_weights(graph, node)):
            yield with_weights


def _with_quantized_weights(graph: Graph, node: Node) -> Unit | None:
    """A float op with the DequantizeLinear nodes of its weights, which become constants."""
    weights: dict[Value | None, Node] = {
        value: source
        for value in node.reads
        if (source := graph.producer(value))
        and is_dequantize(source)
        and all(operand.constant is not None for operand in source.reads)
    }
    if not weights or node.bodies:
        return None
    try:
        encodings = [Quantization.of(weights[v]) if v in weights else None for v in node.inputs]
    except Unsupported:
        return None
    inputs = [weights[v].input(0) if v in weights else v for v in node.inputs]
    unit = quantized_node(
        node, inputs, node.outputs, Encodings(encodings, [None] * len(node.outputs))
    )
    return Unit(unit, (*weights.values(), node))

"""From a partition to a program."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from uuid import uuid4

from ort_core.provider import Graph, Node, Partition, Unit, Unsupported, Value
from ort_core.provider.per_shape import ON_HOST
from ort_core.provider.qdq import Quantization, is_dequantize, is_quantize
from ort_qnn.binding.graphs import QnnContext
from ort_qnn.binding.library import QnnError
from ort_qnn.guards import guards_for
from ort_qnn.network.assembly import assemble
from ort_qnn.network.listing import format_network
from ort_qnn.overflow import may_saturate, watches_for
from ort_qnn.program import Feed, HostStep, QnnProgram
from ort_qnn.provider import QnnProvider
from ort_qnn.trimming import trimmer

_EDGE_NOTE = "quantization at the edge, on the host"


def without_stray_weights(units: Sequence[Unit]) -> list[Unit]:
    """A group without the weights that it would only dequantize for another provider."""
    read = {value for unit in units for value in unit.node.reads}
    return [
        unit
        for unit in units
        if not is_dequantize(unit.node)
        or unit.node.output in read
        or unit.node.input(0).constant is None
    ]


def compile_fixed(partition: Partition) -> QnnProgram:
    provider: QnnProvider = partition.context.provider
    graph = partition.graph
    for unit, built in zip(partition.units, partition.built, strict=True):
        if built is ON_HOST:
            raise Unsupported(f"{unit.node} did not fold to a constant")
    edge = _host_edge(provider, partition)
    pairs = zip(partition.units, partition.built, strict=True)
    fragments = [built for unit, built in pairs if unit.node not in edge.nodes]
    nodes = [unit.node for unit in partition.units]
    watches = watches_for(graph, nodes, provider.can_fall_back) if provider.is_htp else []
    inner = replace(graph, inputs=edge.inputs, outputs=edge.outputs)
    is_context = provider.is_on("ep.context_enable")
    network = assemble(inner, fragments, provider.is_htp, watches, is_context)
    partition.context.dump("source", lambda: format_network(network))
    prefix = provider.settings.config.get("ep.context_node_name_prefix", "")
    name, profiler = f"QNN_{prefix}{'_' * bool(prefix)}{uuid4().hex[:16]}", provider.profiler
    try:
        with profiler.measuring(name, "finalize") if profiler else nullcontext() as profile:
            compiled = QnnContext(provider.backend, provider.options).compile(
                name, network, profile
            )
    except QnnError as error:
        raise Unsupported(f"QNN cannot compile its partition: {error}") from None
    feeds = {
        value.name: Feed(position, step)
        for position, (value, step) in enumerate(zip(edge.inputs, edge.before, strict=True))
    }
    guards = guards_for(
        graph,
        fragments,
        network,
        provider.is_htp,
        provider.can_fall_back,
        may_saturate(graph, nodes),
    )
    draws = {x: draw for fragment in fragments for x, draw in fragment.draws.items()}
    sources = [draws.get(x) or feeds[key] for key, x in network.inputs.items()]
    program = QnnProgram(provider, compiled, guards, sources, edge.after)
    program.notes = notes_on(partition) | {node.name: _EDGE_NOTE for node in edge.nodes}
    return program


def notes_on(partition: Partition) -> dict[str, str]:
    plain = partition.context.provider.description
    return {
        node.name: getattr(built, "note", "") or plain
        for unit, built in zip(partition.units, partition.built, strict=True)
        for node in unit.members
    }


@dataclass(frozen=True)
class _Edge:
    """The device's inputs and outputs, once the host has taken `nodes` as its steps."""

    nodes: frozenset[Node]
    inputs: tuple[Value, ...]
    before: tuple[HostStep | None, ...]
    outputs: tuple[Value, ...]
    after: tuple[HostStep | None, ...]


def _host_edge(provider: QnnProvider, partition: Partition) -> _Edge:
    """There is none in a context, which holds only the device's work, or without fallback."""
    graph = partition.graph
    is_wanted = provider.options.offload_graph_io_quantization and provider.can_fall_back
    alone = {unit.node for unit in partition.units if is_wanted and unit.members == (unit.node,)}
    firsts = [_edge_quantizer(graph, value, alone) for value in graph.inputs]
    on_host = {*graph.inputs, *(node.output for node in firsts if node)}
    lasts = [_edge_dequantizer(graph, value, alone) for value in graph.outputs]
    lasts = [node if node and node.input(0) not in on_host else None for node in lasts]
    return _Edge(
        frozenset(filter(None, firsts + lasts)),
        tuple(n.output if n else v for n, v in zip(firsts, graph.inputs, strict=True)),
        tuple(Quantization.of(node).quantize if node else None for node in firsts),
        tuple(n.input(0) if n else v for n, v in zip(lasts, graph.outputs, strict=True)),
        tuple(
            Quantization.of(node).dequantize if node else trimmer(graph.producer(value))
            for node, value in zip(lasts, graph.outputs, strict=True)
        ),
    )


def _edge_quantizer(graph: Graph, value: Value, alone: set[Node]) -> Node | None:
    node = graph.only_consumer(value)
    fits = node and node in alone and is_quantize(node) and not graph.is_output(node.output)
    return node if fits else None


def _edge_dequantizer(graph: Graph, value: Value, alone: set[Node]) -> Node | None:
    node = graph.producer(value)
    if not (node and node in alone and is_dequantize(node)) or graph.consumers(value):
        return None
    source = node.input(0)
    return node if graph.producer(source) and not graph.is_output(source) else None

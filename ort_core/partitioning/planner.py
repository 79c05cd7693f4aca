"""Dividing a graph among the providers, in the user's order, and compiling the parts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ort_core import errors
from ort_core.errors import Unsupported
from ort_core.execution.sequence import Call, KernelSequence, Program
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.ordering import CycleError
from ort_core.loading.schemas import find_schema
from ort_core.partitioning.claims import claim_nodes
from ort_core.partitioning.context import SessionContext, group_units
from ort_core.partitioning.explanation import Explanation, Placement
from ort_core.passes.expansion import expand
from ort_core.plugins.discovery import CPU
from ort_core.plugins.records import Partition, Settings, Unit
from ort_core.plugins.started import StartedProvider


@dataclass(frozen=True)
class CompiledPartition:
    provider: StartedProvider
    graph: Graph
    program: Program


@dataclass(frozen=True)
class Plan:
    """`partitions` are in running order."""

    graph: Graph
    partitions: tuple[CompiledPartition, ...]

    def program(self) -> Program:
        graph = self.graph
        match self.partitions:
            case [only] if (only.graph.inputs, only.graph.outputs) == (graph.inputs, graph.outputs):
                return only.program
        calls = [
            Call(part.program, part.graph.inputs, part.graph.outputs, part.provider.name)
            for part in self.partitions
        ]
        return KernelSequence(graph.inputs, graph.outputs, calls)


class Planner:
    """Plans a model's graph and its bodies. Unless `cpu_fallback`, the cpu provider only folds."""

    def __init__(
        self, providers: Sequence[StartedProvider], settings: Settings, cpu_fallback: bool = True
    ) -> None:
        cpu = next(provider for provider in providers if provider.name == CPU)
        self.host = SessionContext(cpu, settings, self._compile_body)
        self._contexts = [
            self.host if p is cpu else SessionContext(p, settings, self._compile_body, self.host)
            for p in providers
            if p is not cpu or cpu_fallback
        ]
        self._placements: dict[str, Placement] = {}
        self._refusals: dict[str, dict[str, str]] = defaultdict(dict)
        self._origins: dict[str, str] = {}  # of the nodes that expansions made
        self._partition_count = 0

    def plan(self, graph: Graph) -> Plan:
        compiled: dict[Unit, CompiledPartition] = {}
        for context in self._contexts:
            graph = self._offer(context, graph, compiled)
        for node in _unplaced(graph, compiled):
            raise self._no_provider(node)
        order = [unit for group in group_units(compiled) for unit in group]
        return Plan(graph, tuple(compiled[unit] for unit in order))

    def explanation(self, node_types: Mapping[str, str]) -> Explanation:
        placements = (
            replace(self._placements.get(name) or Placement(name, ""), op_type=op_type)
            for name, op_type in node_types.items()
        )
        return Explanation(tuple(placements))

    def _compile_body(self, body: Graph) -> Program:
        return self.plan(body).program()

    def _offer(
        self, context: SessionContext, graph: Graph, compiled: dict[Unit, CompiledPartition]
    ) -> Graph:
        """Add to `compiled` what one provider takes. Returns the graph with its expansions."""
        provider, offered = context.started, _unplaced(graph, compiled)
        if not offered:
            return graph
        claims = claim_nodes(provider, context, graph, offered, lambda n: expand(n, context.fold))
        for node, reason in claims.refusals.items():
            self._refuse(provider, [node], reason)
        for node, parts in claims.expansions.items():
            self._origins |= {part.name: self._origin(node) for part in parts}
        nodes = (part for node in graph.nodes for part in claims.expansions.get(node, [node]))
        graph = replace(graph, nodes=tuple(nodes))
        for units in self._groups(provider, graph, compiled, list(claims.built)):
            members = [node for unit in units for node in unit.members]
            part = _in_outer_order(graph.part(members), graph)
            partition = Partition(
                part, tuple(units), tuple(map(claims.built.__getitem__, units)), context
            )
            try:
                program = provider.hooks.ort_compile(provider=provider.state, partition=partition)
            except Unsupported as refusal:
                self._refuse(provider, members, str(refusal))
                continue
            whole = Unit(Node("Partition", part.inputs, part.outputs), part.nodes)
            compiled[whole] = CompiledPartition(provider, part, program)
            self._place(provider, members, getattr(program, "notes", {}))
        return graph

    def _groups(
        self,
        provider: StartedProvider,
        graph: Graph,
        compiled: Mapping[Unit, CompiledPartition],
        claimed: list[Unit],
    ) -> list[list[Unit]]:
        unit_of = {node: unit for unit in (*compiled, *claimed) for node in unit.members}
        position = {node: index for index, node in enumerate(graph.nodes)}
        units = list(dict.fromkeys(unit_of.get(node) or Unit.of(node) for node in graph.nodes))
        units.sort(key=lambda unit: max(map(position.__getitem__, unit.members)))

        def grouped(colours: Mapping[Unit, int]) -> list[list[Unit]]:
            try:
                groups = group_units(units, lambda unit: colours.get(unit, 0))
            except CycleError as cycle:
                message = f"the units of {provider.name} form a cycle at {cycle.member.node}"
                raise errors.EPFail(message) from None
            return [group for group in groups if group[0] in colours]

        proposed = grouped(dict.fromkeys(claimed, 1))
        chosen = provider.hooks.ort_partition(
            provider=provider.state, proposed=[list(group) for group in proposed]
        )
        if chosen == proposed:
            return proposed
        colours = {unit: number for number, group in enumerate(chosen, 1) for unit in group}
        dropped = [node for unit in claimed if unit not in colours for node in unit.members]
        self._refuse(provider, dropped, "the provider left it out of its partitions")
        return grouped(colours)  # sorted again, so that no choice can make a cycle

    def _origin(self, node: Node) -> str:
        return self._origins.get(node.name, node.name)

    def _refuse(self, provider: StartedProvider, nodes: Sequence[Node], reason: str) -> None:
        for node in nodes:
            self._refusals[self._origin(node)][provider.name] = reason

    def _place(
        self, provider: StartedProvider, nodes: Sequence[Node], notes: Mapping[str, str]
    ) -> None:
        for node in nodes:
            for name in (node.name, self._origin(node)):
                refusals = self._refusals.get(self._origin(node), {})
                self._placements[name] = Placement(
                    name,
                    "",
                    provider.name,
                    self._partition_count,
                    refusals,
                    notes.get(node.name, ""),
                )
        self._partition_count += 1

    def _no_provider(self, node: Node) -> Exception:
        reasons = "; ".join(f"{p}: {why}" for p, why in self._refusals[self._origin(node)].items())
        if self.host not in self._contexts:
            return errors.Fail(
                f"{node} was refused, and fallback to the CPU is disabled. {reasons}"
            )
        is_known = find_schema(node.domain, node.op_type, node.version) or any(
            context.started.knows(node) for context in self._contexts
        )
        if is_known or node.function:
            return errors.NotImplemented(f"no provider can run {node}. {reasons}")
        return errors.InvalidGraph(
            f"{node} is not an op that ONNX or a provider defines. {reasons}"
        )


def _unplaced(graph: Graph, compiled: Mapping[Unit, CompiledPartition]) -> list[Node]:
    placed = {node for unit in compiled for node in unit.members}
    return [node for node in graph.nodes if node not in placed]


def _in_outer_order(part: Graph, whole: Graph) -> Graph:
    """If `part` is all of `whole`, this lets the session call its program directly."""
    if len(part.nodes) != len(whole.nodes):
        return part

    def ordered(values: tuple[Value, ...], model: tuple[Value, ...]) -> tuple[Value, ...]:
        return model if len(values) == len(model) and set(values) == set(model) else values

    return Graph(
        ordered(part.inputs, whole.inputs), ordered(part.outputs, whole.outputs), part.nodes
    )

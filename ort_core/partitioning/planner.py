"""Dividing a graph among the providers, in the user's order, and compiling the parts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from ort_core import errors
from ort_core.errors import Unsupported
from ort_core.execution.sequence import Program
from ort_core.graph.nodes import Graph, Node, TypeRule, Value
from ort_core.graph.printing import GraphPrinter
from ort_core.loading.schemas import find_schema
from ort_core.partitioning.build_context import SessionBuildContext
from ort_core.partitioning.claims import Claims, claim_nodes
from ort_core.partitioning.explanation import Explanation, Placement
from ort_core.partitioning.plan import CompiledPartition, Plan
from ort_core.partitioning.units import in_running_order
from ort_core.passes.builder import Policy
from ort_core.passes.decompositions import decompositions
from ort_core.passes.expansion import expand
from ort_core.passes.if_conversion import if_converted
from ort_core.passes.qdq import separate_dequantizers
from ort_core.plugins.discovery import CPU
from ort_core.plugins.records import Partition, Settings, ShapeStores, Unit
from ort_core.plugins.started import StartedProvider


class Planner:
    """Plans a model's graph and its bodies. `partitions` has all that it has compiled.

    If fallback to the cpu provider is disabled, that one only folds constants.
    """

    def __init__(
        self,
        providers: Sequence[StartedProvider],
        settings: Settings,
        shape_stores: ShapeStores | None = None,
    ) -> None:
        cpu = next(provider for provider in providers if provider.name == CPU)
        takers = [p for p in providers if p is not cpu or settings.cpu_fallback] or [cpu]
        self.host = SessionBuildContext(cpu, settings, self.compile_body)
        self._contexts = [
            self.host
            if provider is cpu
            else SessionBuildContext(
                provider, settings, self.compile_body, self.host, takers[place:], shape_stores
            )
            for place, provider in enumerate(takers, 1)
        ]
        self.policy = Policy(self.host.fold, type_rules=partial(_type_rule, providers))
        self._placements: dict[str, Placement] = {}
        self._refusals: dict[str, dict[str, str]] = defaultdict(dict)
        self._origins: dict[str, str] = {}  # of the nodes that expansions made
        self.partitions: list[CompiledPartition] = []

    def plan(
        self, graph: Graph, loaded: Mapping[str, tuple[StartedProvider, Program]] | None = None
    ) -> Plan:
        """`loaded` has, by name, the nodes that a context already holds a program for."""
        if self._contexts[0] is not self.host:
            graph = separate_dequantizers(graph)
        compiled: dict[Unit, CompiledPartition] = {}
        for node in graph.nodes:
            if loaded and node.name in loaded:
                provider, program = loaded[node.name]
                part = Graph(tuple(node.reads), node.outputs, (node,))
                self._place(CompiledPartition(provider, part, program), compiled)
        for context in self._contexts:
            graph = self._offer(context, graph, compiled)
        for node in _unplaced(graph, compiled):
            raise self._no_provider(node)
        order = [unit for group in in_running_order(graph, compiled) for unit in group]
        return Plan(graph, tuple(compiled[unit] for unit in order))

    def explanation(self, node_types: Mapping[str, str], domains: Mapping[str, str]) -> Explanation:
        """Both are by the names of the model's nodes."""
        placements = (
            replace(placement, op_type=op_type, domain=domains.get(name, ""))
            if (placement := self._placements.get(name))
            else Placement(name, op_type, domain=domains.get(name, ""))
            for name, op_type in node_types.items()
        )
        return Explanation(tuple(placements))

    def compile_body(self, body: Graph) -> Program:
        return self.plan(body).program()

    def _offer(
        self, context: SessionBuildContext, graph: Graph, compiled: dict[Unit, CompiledPartition]
    ) -> Graph:
        """Add to `compiled` what one provider takes. Returns the graph with its expansions."""
        provider, offered = context.started, _unplaced(graph, compiled)
        if not offered:
            return graph
        refused = provider.refused_nodes(graph)
        left = [node for node in offered if node not in refused]
        claims = claim_nodes(
            provider, context, graph, left, lambda node: expand(node, context.fold), compiled
        )
        claims.refusals |= {node: refused[node] for node in offered if node in refused}
        if context is self._contexts[-1] is not self.host and (ifs := self._converted_ifs(claims)):
            return self._offer(context, separate_dequantizers(self._with(graph, ifs)), compiled)
        for node, reason in claims.refusals.items():
            self._refuse(provider, [node], reason)
        graph = self._with(graph, claims.expansions)
        position = {node: index for index, node in enumerate(graph.nodes)}
        for units in self._groups(provider, graph, compiled, list(claims.built)):
            members = [
                node for unit in units for node in sorted(unit.members, key=position.__getitem__)
            ]
            part = _in_outer_order(graph.part(members), graph)
            partition = Partition(
                part, tuple(units), tuple(map(claims.built.__getitem__, units)), context
            )
            context.dump("graph", partial(GraphPrinter().format, part))
            try:
                program = provider.compile(partition)
            except Unsupported as refusal:
                self._refuse(provider, members, str(refusal))
                continue
            self._place(CompiledPartition(provider, part, program), compiled)
        return graph

    def _converted_ifs(self, claims: Claims) -> dict[Node, list[Node]]:
        """The last resort for a refused If. With fallback, the host runs just one branch."""
        converted = {}
        for node in [node for node in claims.refusals if node.is_op("If")]:
            try:
                converted[node] = if_converted(node, self.host.fold)
            except Unsupported as refusal:
                claims.refusals[node] += f"; as both branches: {refusal}"
        return converted

    def _with(self, graph: Graph, expansions: Mapping[Node, Sequence[Node]]) -> Graph:
        for node, parts in expansions.items():
            self._origins |= {part.name: self._origin(node) for part in parts}
        nodes = (part for node in graph.nodes for part in expansions.get(node, [node]))
        return replace(graph, nodes=tuple(nodes)) if expansions else graph

    def _groups(
        self,
        provider: StartedProvider,
        graph: Graph,
        compiled: Mapping[Unit, CompiledPartition],
        claimed: list[Unit],
    ) -> list[list[Unit]]:
        def grouped(colours: Mapping[Unit, int]) -> list[list[Unit]]:
            groups = in_running_order(graph, [*compiled, *claimed], lambda u: colours.get(u, 0))
            return [group for group in groups if group[0] in colours]

        if not claimed:
            return []
        proposed = grouped(dict.fromkeys(claimed, 1))
        chosen = provider.partition(proposed)
        if chosen == proposed:
            return proposed
        colours = {unit: number for number, group in enumerate(chosen, 1) for unit in group}
        colours = {unit: colours[unit] for unit in claimed if unit in colours}
        dropped = [node for unit in claimed if unit not in colours for node in unit.members]
        self._refuse(provider, dropped, "the provider left it out of its partitions")
        return grouped(colours)  # sorted again, so that no choice can make a cycle

    def _origin(self, node: Node) -> str:
        return self._origins.get(node.name, node.name)

    def _refuse(self, provider: StartedProvider, nodes: Sequence[Node], reason: str) -> None:
        for node in nodes:
            self._refusals[self._origin(node)][provider.name] = reason

    def _place(self, partition: CompiledPartition, compiled: dict[Unit, CompiledPartition]) -> None:
        part, provider = partition.graph, partition.provider.name
        compiled[Unit(Node("Partition", part.inputs, part.outputs), part.nodes)] = partition
        notes, number = getattr(partition.program, "notes", {}), len(self.partitions)
        self.partitions.append(partition)
        for node in part.nodes:
            origin, note = self._origin(node), notes.get(node.name, "")
            asked = self._refusals.get(origin, {})
            refusals = {name: reason for name, reason in asked.items() if name != provider}
            for name in {node.name, origin}:
                self._placements[name] = Placement(name, "", provider, number, refusals, note)
        for node in _in_bodies(part):  # unless they were planned by themselves
            self._placements.setdefault(node.name, Placement(node.name, "", provider, number))

    def _no_provider(self, node: Node) -> Exception:
        reasons = "; ".join(f"{p}: {why}" for p, why in self._refusals[self._origin(node)].items())
        if self.host not in self._contexts:
            return errors.Fail(
                f"{node} was refused, and fallback to the CPU is disabled. {reasons}"
            )
        is_known = find_schema(node.domain, node.op_type, node.version) or any(
            context.started.knows(node) for context in self._contexts
        )
        if is_known or node.function or decompositions.find(node):
            return errors.NotImplemented(f"no provider can run {node}. {reasons}")
        return errors.InvalidGraph(
            f"{node} is not an op that ONNX or a provider defines. {reasons}"
        )


def _type_rule(providers: Sequence[StartedProvider], node: Node) -> TypeRule | None:
    return next(filter(None, (provider.type_rule(node) for provider in providers)), None)


def _in_bodies(graph: Graph) -> Iterator[Node]:
    for body in (body for node in graph.nodes for body in node.bodies.values()):
        yield from body.nodes
        yield from _in_bodies(body)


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

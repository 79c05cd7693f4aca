"""Offering nodes to one provider: as fused units, singly, and expanded."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Graph, Node
from ort_core.graph.ordering import CycleError
from ort_core.partitioning.units import in_running_order
from ort_core.plugins.records import BuildContext, Unit
from ort_core.plugins.started import StartedProvider

_MAX_EXPANSIONS = 40  # in depth

Expander = Callable[[Node], list[Node] | None]


@dataclass
class Claims:
    """`built` has the units that the provider accepts, and `expansions` the nodes that it accepts
    only as the given simpler ones.
    """

    built: dict[Unit, Any] = field(default_factory=dict)
    expansions: dict[Node, list[Node]] = field(default_factory=dict)
    refusals: dict[Node, str] = field(default_factory=dict)


def claim_nodes(
    provider: StartedProvider,
    context: BuildContext,
    graph: Graph,
    offered: Collection[Node],
    expand: Expander = lambda _: None,
    placed: Collection[Unit] = (),
) -> Claims:
    """`placed` are the partitions that other providers have made of the rest of the graph."""
    claims, free = Claims(), set(offered)
    fusion_refusals: dict[Node, str] = {}
    for unit in provider.fused_units(graph):
        if unit.members and free.issuperset(unit.members) and _is_closed(graph, unit):
            try:
                claims.built[unit] = provider.build(unit, context)
                free.difference_update(unit.members)
            except Unsupported as refusal:
                fusion_refusals |= dict.fromkeys(unit.members, f"{refusal}; alone: ")
    for unit in _closing_a_cycle(graph, claims.built, placed):
        del claims.built[unit]
        free.update(unit.members)

    queried = provider.query_support(graph) if free else None
    for node in (node for node in graph.nodes if node in free):
        try:
            built = _build_whole_or_expanded(provider, context, node, expand, queried)
        except Unsupported as refusal:
            claims.refusals[node] = fusion_refusals.get(node, "") + str(refusal)
            continue
        claims.built |= built
        if (parts := [unit.node for unit in built]) != [node]:
            claims.expansions[node] = parts
    return claims


def _build_whole_or_expanded(
    provider: StartedProvider,
    context: BuildContext,
    node: Node,
    expand: Expander,
    queried: Mapping[Node, str] | None,
    depth: int = 0,
) -> dict[Unit, Any]:
    try:
        return {(unit := Unit.of(node)): provider.build(unit, context, queried)}
    except Unsupported as refusal:
        if depth > _MAX_EXPANSIONS or (parts := expand(node)) is None:
            raise
        if queried is not None:
            inputs = tuple(dict.fromkeys(v for v in node.reads if v.constant is None))
            outputs = tuple(value for value in node.outputs if value.name)
            queried = provider.query_support(Graph(inputs, outputs, tuple(parts)))
        built: dict[Unit, Any] = {}
        try:
            for part in parts:
                built |= _build_whole_or_expanded(
                    provider, context, part, expand, queried, depth + 1
                )
        except Unsupported as inner:
            raise Unsupported(f"{refusal}; expanded: {inner}") from None
        return built


def _closing_a_cycle(graph: Graph, fused: Collection[Unit], placed: Collection[Unit]) -> list[Unit]:
    """The units to give up if they cannot all run. Only one with several exits can be to blame."""
    suspects = [unit for unit in fused if _exits(graph, unit) > 1]
    try:
        if suspects:
            in_running_order(graph, [*fused, *placed])
    except CycleError:
        return suspects
    return []


def _exits(graph: Graph, unit: Unit) -> int:
    """How many members are read from outside the unit, or by nothing."""
    inside = set(unit.members)
    readers = ({r for value in node.outputs for r in graph.consumers(value)} for node in inside)
    return sum(not found or not found <= inside for found in readers)


def _is_closed(graph: Graph, unit: Unit) -> bool:
    """Whether the unit writes every value of its members that is seen from outside."""
    return set(graph.part(unit.members).outputs) <= set(unit.node.outputs)

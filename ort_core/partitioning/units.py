"""Putting units into an order in which they can run."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ort_core.graph.nodes import Graph, Value
from ort_core.graph.ordering import group_in_order
from ort_core.plugins.records import Unit


def in_running_order(
    graph: Graph, units: Iterable[Unit], colour: Callable[[Unit], int] = lambda _: 0
) -> list[list[Unit]]:
    """All of `graph` as groups of one colour each. A node that no unit has becomes one."""
    unit_of = {node: unit for unit in units for node in unit.members}
    backwards = dict.fromkeys(unit_of.get(node) or Unit.of(node) for node in reversed(graph.nodes))
    return group_in_order(list(reversed(backwards)), _reads, _writes, colour)


def _writes(unit: Unit) -> list[Value]:
    return [value for node in unit.members for value in node.outputs]


def _reads(unit: Unit) -> list[Value]:
    made = set(_writes(unit))
    return [value for node in unit.members for value in node.reads if value not in made]

"""Matching small trees of nodes, for fusions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from ort_core.graph.nodes import Graph, Node, Value

_COMMUTATIVE = frozenset({"Add", "Mul", "Max", "Min", "And", "Or", "Equal"})


class Op:
    """A node of one type. Among its inputs, a string names any value, and must mean the same
    value wherever it recurs; a number is a one-element constant; a tuple lists alternatives.
    """

    def __init__(self, op_type: str, *inputs: Pattern, name: str = "", domain: str = "") -> None:
        self.op_type, self.inputs, self.name, self.domain = op_type, inputs, name, domain


Pattern: TypeAlias = "Op | str | float | tuple[Pattern, ...]"


@dataclass(frozen=True)
class Match:
    """`nodes` are in running order. A named `Op` gives its name to its output."""

    values: Mapping[str, Value]
    nodes: tuple[Node, ...] = ()

    def __getitem__(self, name: str) -> Value:
        return self.values[name]


def match(graph: Graph, pattern: Pattern, root: Value) -> Match | None:
    """The first way in which `pattern` produces `root` with no inner value seen from outside."""
    for found in _matches(graph, pattern, root, Match({})):
        inside = set(found.nodes)
        inner = (value for node in inside for value in node.outputs if value is not root)
        if all(not graph.is_output(v) and inside.issuperset(graph.consumers(v)) for v in inner):
            return Match(found.values, tuple(dict.fromkeys(found.nodes)))
    return None


def _matches(graph: Graph, pattern: Pattern, value: Value | None, so_far: Match) -> Iterator[Match]:
    if value is None:
        return
    if isinstance(pattern, tuple):
        for alternative in pattern:
            yield from _matches(graph, alternative, value, so_far)
    elif isinstance(pattern, str):
        if so_far.values.get(pattern, value) is value:
            yield Match({**so_far.values, pattern: value}, so_far.nodes)
    elif not isinstance(pattern, Op):
        constant = value.constant
        if constant is not None and constant.size == 1 and constant.dtype != object:
            tolerance = 1e-3 if constant.itemsize == 2 else 1e-6
            if math.isclose(float(constant.item()), pattern, rel_tol=tolerance):
                yield so_far
    elif (node := graph.producer(value)) and node.is_op(pattern.op_type, domain=pattern.domain):
        if len(node.inputs) != len(pattern.inputs):
            return
        orders = [node.inputs, node.inputs[::-1]][: 1 + (node.op_type in _COMMUTATIVE)]
        for inputs in orders:
            partial = [so_far]
            for part, operand in zip(pattern.inputs, inputs, strict=True):
                partial = [m for start in partial for m in _matches(graph, part, operand, start)]
            for found in partial:
                whole = Match(found.values, (*found.nodes, node))
                yield from _matches(graph, pattern.name, value, whole) if pattern.name else [whole]

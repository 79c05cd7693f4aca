"""Whole-graph sweeps through a builder: for any input, or for inputs that are better known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ort_core.errors import InvalidGraph
from ort_core.graph.dims import symbols_of
from ort_core.graph.nodes import Check, Graph, Value
from ort_core.passes.builder import Folder, GraphBuilder, Policy
from ort_core.shapes.assumptions import Assumptions
from ort_core.shapes.merging import map_dims, with_own_symbols

_MAX_SWEEPS = 4
_OPENING = 64  # nodes. Inputs mostly meet there, and what is learnt by then costs no further sweep


def simplify(graph: Graph, inputs: Sequence[Value], policy: Policy) -> Graph:
    builder = GraphBuilder(policy)
    return builder.finish(inputs, builder.inline(graph, inputs))


def free_inputs(graph: Graph) -> list[Value]:
    """The inputs of `graph`, with a symbol of its own for each free axis."""
    return [Value(value.name, with_own_symbols(value.type)) for value in graph.inputs]


def specialize(graph: Graph, inputs: Sequence[Value], fold: Folder) -> Graph:
    """`graph` for the given inputs, which may have fixed shapes or be constants."""
    return simplify(graph, inputs, Policy(fold, settled=True, lenient=True))


@dataclass(frozen=True)
class Speculation:
    """`graph` is right whenever the guards hold. They are over the symbols of the free inputs."""

    graph: Graph
    assumptions: Assumptions | None = None

    @property
    def guards(self) -> tuple[Check, ...]:
        """They include what is assumed later, by an `Inference` that is given `assumptions`."""
        return tuple(self.assumptions.guards) if self.assumptions else ()


def speculate(graph: Graph, inputs: Sequence[Value], fold: Folder) -> Speculation:
    """`graph` for the usual case, in which free axes that meet are equal and do not broadcast."""
    sizes = (dim for value in inputs if value.has_shape for dim in value.shape)
    assumptions = Assumptions(symbols_of(*sizes))
    policy = Policy(fold, settled=True, assumptions=assumptions)

    def sweep(part: Graph) -> Graph:
        resolved = [Value(v.name, map_dims(v.type, assumptions.resolve)) for v in inputs]
        return simplify(part, resolved, policy)

    try:
        if len(graph.nodes) > 4 * _OPENING:
            sweep(Graph(graph.inputs, (), graph.nodes[:_OPENING]))
        for _ in range(_MAX_SWEEPS):
            known, result = assumptions.equalities, sweep(graph)
            if assumptions.equalities == known:
                break
    except InvalidGraph:
        return Speculation(specialize(graph, inputs, fold))
    return Speculation(result, assumptions)

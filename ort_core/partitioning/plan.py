"""The result of partitioning a graph."""

from __future__ import annotations

from dataclasses import dataclass

from ort_core.execution.rewiring import Rewired
from ort_core.execution.sequence import Call, KernelSequence, Program
from ort_core.graph.nodes import Graph
from ort_core.plugins.started import StartedProvider


@dataclass(frozen=True, eq=False)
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
            case [only]:
                return Rewired(only.program, only.graph, graph)
        calls = [
            Call(part.program, part.graph.inputs, part.graph.outputs, part.provider.name)
            for part in self.partitions
        ]
        return KernelSequence(graph.inputs, graph.outputs, calls)

"""Running a graph node by node on the cpu provider, so that every value can be seen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterator, MutableMapping, Sequence
from typing import Any

from ort_core.execution.sequence import Program
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.partitioning.planner import Planner
from ort_core.plugins.discovery import CPU
from ort_core.plugins.records import Settings
from ort_core.plugins.started import StartedProvider

CallListener = Callable[[Graph, Sequence[Any]], None]


class _ListeningPlanner(Planner):
    def __init__(self, on_call: CallListener) -> None:
        super().__init__([StartedProvider(CPU, {"codegen": "0"}, Settings())], Settings())
        self._on_call = on_call

    def compile_body(self, body: Graph) -> Program:
        program, on_call = super().compile_body(body), self._on_call

        def run(*inputs: Any) -> tuple[Any, ...]:
            on_call(body, inputs)
            return program(*inputs)

        return run


class Interpreter:
    """It uses the array tier, since most nodes run too few times to repay generating code.

    `on_call` is shown each call of the body of an If, Loop or Scan.
    """

    def __init__(self, on_call: CallListener = lambda body, inputs: None) -> None:
        self._planner = _ListeningPlanner(on_call)
        self._programs: dict[Node, tuple[Sequence[Value], Program]] = {}
        self.policy = self._planner.policy

    def run(
        self, nodes: Sequence[Node], values: MutableMapping[Value, Any], kept: Container[Value] = ()
    ) -> None:
        """Add to `values` what `nodes` compute. After its last use a value goes, unless `kept`."""
        for _ in self.trace(nodes, values, kept):
            pass

    def trace(
        self, nodes: Sequence[Node], values: MutableMapping[Value, Any], kept: Container[Value] = ()
    ) -> Iterator[tuple[Value, Any]]:
        """As `run`, yielding each value as it is computed."""
        uses = Counter(value for node in nodes for value in node.reads)
        for node in nodes:
            inputs, program = self._compiled(node)
            outputs = [value for value in node.outputs if value.name]
            results = dict(zip(outputs, program(*(values[v] for v in inputs)), strict=True))
            values.update(results)
            yield from results.items()
            uses.subtract(node.reads)
            for value in (*inputs, *outputs):
                if not uses[value] and value not in kept:
                    del values[value]

    def _compiled(self, node: Node) -> tuple[Sequence[Value], Program]:
        if node not in self._programs:
            inputs = tuple(dict.fromkeys(v for v in node.reads if v.constant is None))
            graph = Graph(inputs, tuple(value for value in node.outputs if value.name), (node,))
            self._programs[node] = inputs, self._planner.plan(graph).program()
        return self._programs[node]

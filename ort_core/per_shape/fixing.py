"""Fixing a partition's graph for one set of shapes, and compiling what is left of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ort_core.errors import InvalidGraph, Unsupported
from ort_core.execution.sequence import Program
from ort_core.graph.nodes import Graph, Value
from ort_core.graph.types import Array
from ort_core.plugins.records import BuildContext, Partition


class Misfit(Unsupported):
    """The shapes are wrong for the model itself, so no provider could run them."""


@dataclass(frozen=True)
class FixedProgram:
    """The program for one set of shapes, around the provider's `compiled` one.

    `compiled` takes the inputs at the positions `reads`, and is None if nothing is left to run.
    Each of `outputs` is a constant, or a position among the inputs followed by the results.
    """

    compiled: Program | None
    reads: tuple[int, ...]
    outputs: tuple[int | Array, ...]

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        if self.compiled is not None:
            inputs += tuple(self.compiled(*[inputs[index] for index in self.reads]))
        return tuple([inputs[item] if isinstance(item, int) else item for item in self.outputs])


@dataclass(frozen=True)
class ShapeCompiler:
    """`on_host` names the nodes of `graph` that were claimed as `ON_HOST`."""

    graph: Graph
    on_host: frozenset[str]
    context: BuildContext
    compile_fixed: Callable[[Partition], Program]

    def compile(self, given: Sequence[Value]) -> FixedProgram:
        """`given` stand for the graph's inputs, and have fixed shapes or are constants."""
        inputs = [_constant_if_empty(value) for value in given]
        graph = self.context.specialize(self.graph, inputs)
        if not all(value.has_shape for node in graph.nodes for value in node.outputs if value.name):
            self._name_misfit(inputs)
        graph = self._folded(graph)
        position = {value: index for index, value in enumerate(inputs)}
        results = [v for v in dict.fromkeys(graph.outputs) if graph.producer(v)]
        rest = Graph.pruned((), results, graph.nodes)
        rest = replace(
            rest, inputs=tuple(v for v in inputs if v.constant is None and rest.consumers(v))
        )
        position |= {value: len(inputs) + index for index, value in enumerate(results)}
        return FixedProgram(
            self.compile_fixed(self.context.rebuild(rest)) if results else None,
            tuple(position[value] for value in rest.inputs),
            tuple(position[v] if v.constant is None else v.constant for v in graph.outputs),
        )

    def _folded(self, graph: Graph) -> Graph:
        """`graph` without empty results and the shape arithmetic that was too large to fold."""
        constants: dict[Value, Value] = {}
        nodes = []
        for node in graph.nodes:
            node = node.substituted(constants) if constants else node
            is_ready = all(value.constant is not None for value in node.reads) and (
                node.name in self.on_host or any(not value.array.size for value in node.reads)
            )
            if is_ready and (arrays := self.context.fold(node)):
                pairs = zip(node.outputs, arrays, strict=True)
                constants |= {value: Value.of(array, name=value.name) for value, array in pairs}
                continue
            nodes.append(node)
            constants |= {v: e for v in node.outputs if (e := _constant_if_empty(v)) is not v}
        return Graph(graph.inputs, tuple(constants.get(v, v) for v in graph.outputs), tuple(nodes))

    def _name_misfit(self, inputs: Sequence[Value]) -> None:
        """Raise an error that says which node these shapes do not fit, if there is one."""
        from ort_core.passes.builder import Policy  # imports onnx
        from ort_core.passes.simplify import simplify

        try:
            simplify(self.graph, inputs, Policy(self.context.fold, settled=True))
        except InvalidGraph as error:
            raise Misfit(str(error)) from None


def _constant_if_empty(value: Value) -> Value:
    if value.has_shape and 0 in value.shape:
        return Value.of(np.empty(value.fixed_shape, value.dtype), name=value.name)
    return value

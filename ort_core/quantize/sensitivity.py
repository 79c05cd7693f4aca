"""What one rounding, alone in the float graph, does to the outputs."""

from __future__ import annotations

import math
from itertools import chain
from typing import Any

from ort_core.graph.nodes import Graph, Node, Value
from ort_core.passes.qdq import Quantization
from ort_core.quantize.data import Feed
from ort_core.quantize.differences import output_error
from ort_core.quantize.interpreter import Interpreter
from ort_core.quantize.op_kinds import PRODUCTS

_ELEMENT_WORK = 100  # multiply-adds that take as long as NumPy takes to write an element
_LARGEST_ERROR = 1e3  # in place of an infinite one, so that sums still compare


def work(graph: Graph, feed: Feed, interpreter: Interpreter) -> int:
    """About how many multiply-adds a run is worth."""
    inputs = dict(zip(graph.inputs, feed.arrays(), strict=True))
    values = chain(inputs.items(), interpreter.trace(graph.nodes, {**inputs}))
    shapes = {value: getattr(array, "shape", ()) for value, array in values}
    total = 0
    for node in graph.nodes:
        depth = 0
        if node.is_op(*PRODUCTS):
            a, b = (shapes.get(value) or value.fixed_shape for value in node.reads[:2])
            depth = a[-1] if node.is_op("Gemm", "MatMul") else math.prod(b[1:])
        total += math.prod(shapes.get(node.output, ())) * (_ELEMENT_WORK + depth)
    return total


class Baseline:
    """All the values of one run. Its methods give the squared error after one change."""

    def __init__(self, graph: Graph, feed: Feed, interpreter: Interpreter) -> None:
        self._graph, self._interpreter = graph, interpreter
        self.values: dict[Value, Any] = dict(zip(graph.inputs, feed.arrays(), strict=True))
        self.values |= dict(interpreter.trace(graph.nodes, {**self.values}))

    def with_rounded(self, value: Value, encoding: Quantization) -> float:
        return self._error({value: encoding.dequantize(encoding.quantize(self.values[value]))})

    def with_node(self, node: Node) -> float:
        """`node` takes the place of the one with the same outputs."""
        return self._error(dict(Interpreter().trace([node], {**self.values})))

    def _error(self, changes: dict[Value, Any]) -> float:
        graph, changed, nodes = self._graph, set(changes), []
        for node in graph.nodes:
            if not changed.isdisjoint(node.reads):
                nodes.append(node)
                changed.update(node.outputs)
        values = self.values | changes
        self._interpreter.run(nodes, values, graph.outputs)
        outputs = ([run.get(v, v.constant) for v in graph.outputs] for run in (values, self.values))
        return min(output_error(*outputs), _LARGEST_ERROR) ** 2

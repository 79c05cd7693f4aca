"""Cutting a translated graph into regions of generated code, with array kernels between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ort_core.provider import Array, Call, DType, Graph, Kernel, Node, Value, group_in_order
from ort_core.provider.shapes import Dim, DimFunction, SymbolicDim, Window, is_symbol, symbols_of
from ort_cpu.translation.graph import dims_of
from ort_cpu.translation.translator import HOSTED, NATIVE, VIEWS, LoopBody

RegionCompiler = Callable[[Graph, list[Dim]], Kernel]


@dataclass(frozen=True)
class SizeReader:
    """A kernel that gives the size of one axis, which a symbol then stands for."""

    axis: int

    def __call__(self, array: Array) -> int:
        return int(array.shape[self.axis])


@dataclass(frozen=True)
class ShapeValue:
    """A kernel that gives a value that is computed from shapes, from the symbols alone."""

    elements: DimFunction
    dtype: DType
    shape: tuple[int, ...]

    def __call__(self, *sizes: int) -> Array:
        return np.array(self.elements(*sizes)).astype(self.dtype).reshape(self.shape)


class Stager:
    """Symbols are values here. The inputs' are given, and the rest are read from arrays."""

    def __init__(self, graph: Graph, symbols: Sequence[Dim]) -> None:
        self.sizes: dict[Dim, Value] = {symbol: Value(repr(symbol)) for symbol in symbols}
        nodes = [part for node in graph.nodes for part in self._with_sizes(node)]
        self._graph = Graph.pruned(graph.inputs, graph.outputs, nodes)
        self._positions = {node: index for index, node in enumerate(self._graph.nodes)}
        self._symbols = {value: symbol for symbol, value in self.sizes.items()}

    def _with_sizes(self, node: Node) -> list[Node]:
        """`node` with the symbols that it needs as captures, and readers of those that it sets."""
        value = node.output
        if value.content is not None and self.sizes.keys() >= set(
            symbols := symbols_of(*value.integers)
        ):
            kernel = ShapeValue(
                DimFunction(symbols, value.integers), value.dtype, value.fixed_shape
            )
            return [_helper(node, kernel, [self.sizes[symbol] for symbol in symbols], value)]
        if node.domain == NATIVE:
            return [
                replace(
                    node, captures=(*node.captures, *map(self.sizes.__getitem__, self._needs(node)))
                )
            ]
        nodes = [node]
        for output in (value for value in node.outputs if value.has_shape):
            for axis, dim in enumerate(output.shape):
                if is_symbol(dim) and dim not in self.sizes:
                    self.sizes[dim] = Value(repr(dim))
                    nodes.append(_helper(node, SizeReader(axis), [output], self.sizes[dim]))
        return nodes

    def _needs(self, node: Node) -> Sequence[Dim]:
        checked = (dim for check in node.checks for dim in (check.slack, *check.shown))
        given = _dims_in(tuple(node.attributes.values()))
        return symbols_of(*dims_of([*node.reads, *node.outputs]), *checked, *given)

    def calls(self, build: Callable[[Node], Kernel], compile_region: RegionCompiler) -> list[Call]:
        calls = []
        for stage in self._stages():
            if isinstance(stage, Graph):
                calls.append(self._region_call(stage, compile_region))
            else:
                kernel = stage.attributes["kernel"] if stage.domain == HOSTED else build(stage)
                calls.append(Call.of(stage, kernel))
        return calls

    def _stages(self) -> list[Graph | Node]:
        """Regions and the nodes between them, in order. A region gives what is read after it."""
        groups = group_in_order(
            self._graph.nodes, lambda n: n.reads, lambda n: n.outputs, lambda n: n.domain == NATIVE
        )
        needed = set(self._graph.outputs)
        stages: list[Graph | Node] = []
        for group in reversed(groups):
            if group[0].domain != NATIVE:
                stages += reversed(group)
                needed.update(value for node in group for value in node.reads)
            elif (region := self._region(group, needed)).nodes:
                stages.append(region)
                needed.update(region.inputs)
        return stages[::-1]

    def _region(self, group: Sequence[Node], needed: set[Value]) -> Graph:
        outputs = [value for node in group for value in node.outputs if value in needed]
        with_views = sorted(self._with_views(group), key=self._positions.__getitem__)
        nodes = Graph.pruned((), outputs, with_views).nodes
        made = {value for node in nodes for value in node.outputs}
        reads = dict.fromkeys(value for node in nodes for value in node.reads)
        inputs = tuple(value for value in reads if value not in made and value.constant is None)
        return Graph(inputs, _ordered(outputs, self._graph.outputs), nodes)

    def _region_call(self, region: Graph, compile_region: RegionCompiler) -> Call:
        """The region's kernel takes its symbols' sizes, and then its arrays."""

        def arrays(values: Sequence[Value]) -> tuple[Value, ...]:
            return tuple(value for value in values if value not in self._symbols)

        sizes = [value for value in region.inputs if value in self._symbols]
        inputs = _ordered(arrays(region.inputs), self._graph.inputs)
        nodes = tuple(replace(node, captures=arrays(node.captures)) for node in region.nodes)
        symbols = [self._symbols[value] for value in sizes]
        kernel = compile_region(Graph(inputs, region.outputs, nodes), symbols)
        name = f"node {nodes[0].name!r} or one after it"
        return Call(kernel, (*sizes, *inputs), region.outputs, name)

    def _with_views(self, group: Sequence[Node]) -> set[Node]:
        """Views cost nothing, so a region makes its own instead of receiving copies."""
        nodes, pending = set(group), list(group)
        while pending:
            for producer in map(self._graph.producer, pending.pop().reads):
                if producer and producer not in nodes and producer.is_op(*VIEWS, domain=NATIVE):
                    nodes.add(producer)
                    pending.append(producer)
        return nodes


def _helper(source: Node, kernel: Kernel, inputs: Sequence[Value], output: Value) -> Node:
    return Node(source.op_type, tuple(inputs), (output,), {"kernel": kernel}, source.name, HOSTED)


def _ordered(values: Sequence[Value], model: Sequence[Value]) -> tuple[Value, ...]:
    position = {value: index for index, value in enumerate(model)}
    return tuple(sorted(values, key=lambda value: position.get(value, len(position))))


def _dims_in(part: Any) -> list[Dim]:
    if isinstance(part, SymbolicDim):
        return [part]
    if isinstance(part, Window | LoopBody):
        part = tuple(vars(part).values())
    return [dim for item in part for dim in _dims_in(item)] if isinstance(part, tuple) else []

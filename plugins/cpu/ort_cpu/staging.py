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

    def calls(
        self, build: Callable[[Node], Kernel], compile_region: Callable[[Graph, list[Dim]], Kernel]
    ) -> list[Call]:
        graph = self._graph
        groups = group_in_order(
            graph.nodes, lambda n: n.reads, lambda n: n.outputs, lambda n: n.domain == NATIVE
        )
        symbol_of = {value: symbol for symbol, value in self.sizes.items()}
        position = {node: index for index, node in enumerate(graph.nodes)}
        needed, stages = set(graph.outputs), []
        for group in reversed(groups):
            if group[0].domain == NATIVE:
                outputs = [value for node in group for value in node.outputs if value in needed]
                nodes = sorted(self._with_views(group), key=position.__getitem__)
                group = list(Graph.pruned((), outputs, nodes).nodes)
                made = {value for node in group for value in node.outputs}
                reads = [
                    v for node in group for v in node.reads if v not in made and v.constant is None
                ]
                stages.append((group, list(dict.fromkeys(reads)), outputs))
                needed.update(reads)
            else:
                stages.append((group, [], []))
                needed.update(value for node in group for value in node.reads)
        calls = []
        for group, reads, outputs in reversed(stages):
            if group and group[0].domain != NATIVE:
                calls += [
                    Call.of(
                        node,
                        node.attributes["kernel"] if node.domain == HOSTED else build(node),
                    )
                    for node in group
                ]
            elif group:
                sizes = [value for value in reads if value in symbol_of]
                inputs = _ordered(
                    [value for value in reads if value not in symbol_of], graph.inputs
                )
                plain = (
                    replace(n, captures=tuple(v for v in n.captures if v not in symbol_of))
                    for n in group
                )
                region = Graph(inputs, _ordered(outputs, graph.outputs), tuple(plain))
                kernel = compile_region(region, [symbol_of[value] for value in sizes])
                calls.append(
                    Call(
                        kernel,
                        (*sizes, *inputs),
                        region.outputs,
                        f"node {group[0].name!r} or one after it",
                    )
                )
        return calls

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

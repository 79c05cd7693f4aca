"""Cutting a graph into regions of generated code, with calls on the host between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ort_core.execution.sequence import Call, Kernel
from ort_core.graph.dim_function import DimFunction
from ort_core.graph.dims import Dim, SymbolicDim, is_symbol, symbols_of
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.ordering import group_in_order
from ort_core.graph.windows import Window
from ort_core.loop_ir.host_kernels import ShapeValue, SizeReader
from ort_core.loop_ir.instructions import HostCall, Instruction, LoopOp, is_a
from ort_core.loop_ir.ops import ViewOp
from ort_core.loop_ir.translation.graph import dims_of

RegionCompiler = Callable[[Graph, list[Dim]], Kernel]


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
        if isinstance(node, Instruction):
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

    def _needs(self, node: Instruction[LoopOp]) -> Sequence[Dim]:
        checked = (dim for check in node.checks for dim in (check.slack, *check.shown))
        given = _dims_in(node.op)
        return symbols_of(*dims_of([*node.reads, *node.outputs]), *checked, *given)

    def calls(self, build: Callable[[Node], Kernel], compile_region: RegionCompiler) -> list[Call]:
        calls = []
        for stage in self._stages():
            if isinstance(stage, Graph):
                calls.append(self._region_call(stage, compile_region))
            else:
                kernel = stage.kernel if isinstance(stage, HostCall) else build(stage)
                calls.append(Call.of(stage, kernel))
        return calls

    def left(self) -> list[str]:
        """The names of the nodes whose own kernels run on the host."""
        return [
            node.name
            for node in self._graph.nodes
            if not isinstance(node, Instruction)
            and node.op_type
            and not (
                isinstance(node, HostCall) and isinstance(node.kernel, SizeReader | ShapeValue)
            )
        ]

    def _stages(self) -> list[Graph | Node]:
        """Regions and the nodes between them, in order. A region gives what is read after it."""
        groups = group_in_order(
            self._graph.nodes,
            lambda n: n.reads,
            lambda n: n.outputs,
            lambda n: isinstance(n, Instruction),
        )
        needed = set(self._graph.outputs)
        stages: list[Graph | Node] = []
        for group in reversed(groups):
            if not isinstance(group[0], Instruction):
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
                if is_a(producer, ViewOp) and producer not in nodes:
                    nodes.add(producer)
                    pending.append(producer)
        return nodes


def _helper(source: Node, kernel: Kernel, inputs: Sequence[Value], output: Value) -> Node:
    return HostCall(source.op_type, tuple(inputs), (output,), name=source.name, kernel=kernel)


def _ordered(values: Sequence[Value], model: Sequence[Value]) -> tuple[Value, ...]:
    position = {value: index for index, value in enumerate(model)}
    return tuple(sorted(values, key=lambda value: position.get(value, len(position))))


def _dims_in(part: Any) -> list[Dim]:
    if isinstance(part, SymbolicDim):
        return [part]
    if isinstance(part, Window | LoopOp):
        part = tuple(vars(part).values())
    return [dim for item in part for dim in _dims_in(item)] if isinstance(part, tuple) else []

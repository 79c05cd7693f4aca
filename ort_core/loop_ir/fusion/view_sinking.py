"""Moving the views between a kernel and an element-wise loop behind it, to make it an epilogue."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ort_core.expressions.expr import walk
from ort_core.graph.dims import Dim, Shape, product
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import TensorType
from ort_core.loop_ir.instructions import FusibleOp, Instruction, LoopOp, is_a
from ort_core.loop_ir.ops import BroadcastView, LoopNest, PermuteView, ReshapeView
from ort_core.loop_ir.primitives import LOOKUP

_MAX_VIEWS = 4
_MAX_FILLED = 1 << 14  # elements


def is_elementwise(node: Node) -> bool:
    if not is_a(node, LoopNest) or node.op.axes:
        return False
    return all(expr.primitive != LOOKUP for expr in walk([node.op.expr]))


def sink_views(graph: Graph) -> Graph:
    nodes = [part for node in graph.nodes for part in _swapped(graph, node) or [node]]
    return Graph.pruned(graph.inputs, graph.outputs, nodes)


def _swapped(graph: Graph, loop: Node) -> list[Node] | None:
    if not (is_a(loop, LoopNest) and is_elementwise(loop)):
        return None
    if any(_is_from_kernel(graph, value) for value in loop.reads):
        return None
    for value in loop.reads:
        if value.shape == loop.output.shape and (views := _views_from_kernel(graph, value)):
            nodes: list[Node] = []
            source = views[-1].input(0)
            inputs = [source if v is value else _undone(v, views, nodes) for v in loop.reads]
            if all(inputs):
                return [*nodes, *_before_views(replace(loop, inputs=tuple(inputs)), views)]
    return None


def _before_views(loop: Instruction[LoopNest], views: list[Node]) -> list[Node]:
    """`loop`, whose inputs are as they were before the views, and then the views of its result."""
    shape, output = views[-1].input(0).shape, loop.output

    def shaped(shape: Shape) -> tuple[Value]:
        return (Value(output.name, TensorType(output.dtype, shape)),)

    body = LoopNest(loop.op.expr, shape)
    checks = (*(check for view in views for check in view.checks), *loop.checks)
    nodes: list[Node] = [replace(loop, outputs=shaped(shape), op=body, checks=checks)]
    for view in reversed(views):
        outputs = loop.outputs if view is views[0] else shaped(view.output.shape)
        nodes.append(replace(view, inputs=nodes[-1].outputs, outputs=outputs))
    return nodes


def _is_from_kernel(graph: Graph, value: Value, through_loop: bool = True) -> bool:
    node = graph.producer(value)
    if node is None or not graph.only_consumer(value):
        return False
    if through_loop and is_elementwise(node):
        return any(_is_from_kernel(graph, v, False) and v.shape == value.shape for v in node.reads)
    return is_a(node, FusibleOp)


def _views_from_kernel(graph: Graph, value: Value) -> list[Node]:
    """The views that lead to `value`, last first, if they start at a kernel."""
    views: list[Node] = []
    while (
        (node := graph.producer(value)) and graph.only_consumer(value) and len(views) < _MAX_VIEWS
    ):
        if not (is_a(node, ReshapeView) or is_a(node, PermuteView)):
            break
        views.append(node)
        value = node.input(0)
    return views if _is_from_kernel(graph, value) else []


def _undone(value: Value, views: list[Node], nodes: list[Node]) -> Value | None:
    """Another operand as it must be before the views. Adds the nodes that make it so."""

    def viewed(op: LoopOp, shape: Shape) -> Value:
        output = Value(value.name, TensorType(value.dtype, shape))
        nodes.append(Instruction.of(op, [value], output, views[0].name))
        return output

    for view in views:
        before, after = view.input(0).shape, view.output.shape
        shape = (1,) * (len(after) - value.rank) + value.shape
        if is_a(view, PermuteView):
            perm = tuple(np.argsort(view.op.perm).tolist())
            value = viewed(ReshapeView(), shape)
            value = viewed(PermuteView(perm), tuple(shape[axis] for axis in perm))
        elif shape == after:
            value = viewed(ReshapeView(), before)
        elif (sized := _carried(shape, before, after)) is not None:
            value = viewed(ReshapeView(), sized)
        elif (whole := _filled(shape, before, after)) is not None:
            value = viewed(BroadcastView(), whole[0])
            value = viewed(ReshapeView(), whole[1])
        else:
            return None
    return value


def _carried(shape: Shape, before: Shape, after: Shape) -> Shape | None:
    """A broadcast `shape` before a Reshape, if the axes along which it varies pass unchanged."""
    places = {(size, product(before[axis + 1 :])): axis for axis, size in enumerate(before)}
    carried: list[Dim] = [1] * len(before)
    for axis, size in enumerate(shape):
        if size != 1:
            if (place := places.get((after[axis], product(after[axis + 1 :])))) is None:
                return None
            carried[place] = size
    return tuple(carried)


def _filled(shape: Shape, before: Shape, after: Shape) -> tuple[Shape, Shape] | None:
    """If `shape` varies within a short axis that a Reshape splits, as a ConvTranspose's bias does:
    what it is to be broadcast to, and that shape before the Reshape.
    """
    outer = [product(after[:axis]) for axis in range(len(after) + 1)]
    for axis, size in enumerate(before):
        ends = product(before[:axis]), product(before[: axis + 1])
        if isinstance(size, int) and size <= _MAX_FILLED and set(ends) <= set(outer):
            start, stop = map(outer.index, ends)
            if product(shape[:start]) == product(shape[stop:]) == 1:
                sized = tuple(size if other == axis else 1 for other in range(len(before)))
                return (*shape[:start], *after[start:stop], *shape[stop:]), sized
    return None

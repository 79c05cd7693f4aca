"""Moving an element-wise loop in front of the views between it and a kernel, to be its epilogue."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ort_core.provider import Graph, Node, TensorType, Value
from ort_core.provider.expr import walk
from ort_core.provider.shapes import Dim, Shape, product
from ort_cpu.codegen.primitives import LOOKUP
from ort_cpu.fusion.loops import is_loop, takes_epilogue
from ort_cpu.translation.translator import NATIVE, LoopBody

_MAX_VIEWS = 4


def is_elementwise(node: Node) -> bool:
    if not is_loop(node) or (body := node.attributes["body"]).axes:
        return False
    return all(expr.primitive != LOOKUP for expr in walk([body.expr]))


def hoist_loops(graph: Graph) -> Graph:
    nodes = [part for node in graph.nodes for part in _hoisted(graph, node) or [node]]
    return Graph.pruned(graph.inputs, graph.outputs, nodes)


def _hoisted(graph: Graph, loop: Node) -> list[Node] | None:
    if not is_elementwise(loop) or any(_is_from_kernel(graph, value) for value in loop.reads):
        return None
    for value in loop.reads:
        if value.shape == loop.output.shape and (views := _views_from_kernel(graph, value)):
            nodes: list[Node] = []
            source = views[-1].input(0)
            inputs = [source if v is value else _undone(v, views, nodes) for v in loop.reads]
            if all(inputs):
                return [*nodes, *_before_views(replace(loop, inputs=tuple(inputs)), views)]
    return None


def _before_views(loop: Node, views: list[Node]) -> list[Node]:
    """`loop`, whose inputs are as they were before the views, and then the views of its result."""
    shape, output = views[-1].input(0).shape, loop.output

    def shaped(shape: Shape) -> tuple[Value]:
        return (Value(output.name, TensorType(output.dtype, shape)),)

    body = LoopBody(loop.attributes["body"].expr, shape)
    checks = (*(check for view in views for check in view.checks), *loop.checks)
    nodes = [replace(loop, outputs=shaped(shape), attributes={"body": body}, checks=checks)]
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
    return takes_epilogue(node)


def _views_from_kernel(graph: Graph, value: Value) -> list[Node]:
    """The views that lead to `value`, last first, if they start at a kernel."""
    views: list[Node] = []
    while (
        (node := graph.producer(value)) and graph.only_consumer(value) and len(views) < _MAX_VIEWS
    ):
        if not node.is_op("Reshape", "Transpose", domain=NATIVE):
            break
        views.append(node)
        value = node.input(0)
    return views if _is_from_kernel(graph, value) else []


def _undone(value: Value, views: list[Node], nodes: list[Node]) -> Value | None:
    """Another operand as it must be before the views. Adds the nodes that make it so."""

    def viewed(op_type: str, shape: Shape, **attributes: Any) -> Value:
        output = Value(value.name, TensorType(value.dtype, shape))
        nodes.append(Node(op_type, (value,), (output,), attributes, views[0].name, NATIVE))
        return output

    for view in views:
        before, after = view.input(0).shape, view.output.shape
        shape = (1,) * (len(after) - value.rank) + value.shape
        if view.op_type == "Transpose":
            perm = tuple(np.argsort(view.attributes["perm"]).tolist())
            value = viewed("Reshape", shape)
            value = viewed("Transpose", tuple(shape[axis] for axis in perm), perm=perm)
        elif shape == after:
            value = viewed("Reshape", before)
        elif (sized := _carried(shape, before, after)) is not None:
            value = viewed("Reshape", sized)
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

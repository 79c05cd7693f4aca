"""One kernel for many loops that differ only in their constants, as a table's columns do."""

from __future__ import annotations

from dataclasses import replace

from ort_core.provider import Expr, Graph, Node, Value
from ort_core.provider.expr import make_expr, variable, walk
from ort_cpu.fusion.loops import is_loop

_MAX_VARIANTS = 32  # each takes milliseconds to compile


def share_loops(graph: Graph) -> Graph:
    general = {node: _with_constants_as_inputs(node) for node in filter(is_loop, graph.nodes)}
    variants: dict[Expr, set[Expr]] = {}
    for node, twin in general.items():
        variants.setdefault(_expr(twin), set()).add(_expr(node))
    shared = {n: twin for n, twin in general.items() if len(variants[_expr(twin)]) > _MAX_VARIANTS}
    return replace(graph, nodes=tuple(shared.get(node, node) for node in graph.nodes))


def _expr(loop: Node) -> Expr:
    expr: Expr = loop.attributes["body"].expr
    return expr


def _with_constants_as_inputs(loop: Node) -> Node:
    inputs, done = list(loop.inputs), dict[Expr, Expr]()
    for expr in walk([_expr(loop)]):
        if (number := expr.value) is not None:
            done[expr] = variable(len(inputs), expr.dtype)
            inputs.append(Value.of(number))
        else:
            arguments = tuple(done[part] for part in expr.arguments)
            done[expr] = make_expr(expr.primitive, arguments, expr.dtype, expr.payload)
    body = replace(loop.attributes["body"], expr=done[_expr(loop)])
    return replace(loop, inputs=tuple(inputs), attributes={"body": body})

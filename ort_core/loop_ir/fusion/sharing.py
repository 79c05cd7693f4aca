"""One kernel for many loops that differ only in their constants, as a table's columns do."""

from __future__ import annotations

from dataclasses import replace

from ort_core.expressions.expr import Expr, make_expr, variable, walk
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.loop_ir.fusion.loops import loops_of
from ort_core.loop_ir.instructions import Instruction
from ort_core.loop_ir.ops import LoopNest

_MAX_VARIANTS = 32  # each takes milliseconds to compile


def share_loops(graph: Graph) -> Graph:
    general = {node: _with_constants_as_inputs(node) for node in loops_of(graph)}
    variants: dict[Expr, set[Expr]] = {}
    for node, twin in general.items():
        variants.setdefault(twin.op.expr, set()).add(node.op.expr)
    shared: dict[Node, Node] = {
        n: twin for n, twin in general.items() if len(variants[twin.op.expr]) > _MAX_VARIANTS
    }
    return replace(graph, nodes=tuple(shared.get(node, node) for node in graph.nodes))


def _with_constants_as_inputs(loop: Instruction[LoopNest]) -> Instruction[LoopNest]:
    inputs, done = list(loop.inputs), dict[Expr, Expr]()
    for expr in walk([loop.op.expr]):
        if (number := expr.value) is not None:
            done[expr] = variable(len(inputs), expr.dtype)
            inputs.append(Value.of(number))
        else:
            arguments = tuple(done[part] for part in expr.arguments)
            done[expr] = make_expr(expr.primitive, arguments, expr.dtype, expr.payload)
    body = replace(loop.op, expr=done[loop.op.expr])
    return replace(loop, inputs=tuple(inputs), op=body)

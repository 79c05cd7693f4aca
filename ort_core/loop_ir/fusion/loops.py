"""Merging loops, so that what one hands to the next stays in registers.

With reductions among them, this is what turns a spelled-out normalisation or softmax into one
step, whatever its form.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ort_core.expressions.expr import Expr, variable, walk
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.loop_ir.builder import Capabilities
from ort_core.loop_ir.fusion.algebra import simplified
from ort_core.loop_ir.instructions import FusibleOp, Instruction, is_a
from ort_core.loop_ir.ops import LoopNest
from ort_core.loop_ir.substitution import renumbered, with_inputs

_MAX_OPERATIONS = 96  # of a merged loop, which bounds the time to compile it


@dataclass
class _Group:
    """`space` is a loop nest whose shape and axes all members share. `nodes` are last first."""

    space: LoopNest
    nodes: list[Instruction[LoopNest]] = field(default_factory=list)
    inputs: set[Value] = field(default_factory=set)
    operations: int = 0

    def take(self, node: Instruction[LoopNest], space: LoopNest, max_inputs: int) -> bool:
        own = self.space
        is_same_space = space.shape == own.shape and (
            not (own.axes and space.axes) or own.axes == space.axes
        )
        is_per_line = not space.axes and bool(own.axes) and node.output.shape == own.reduced_shape
        inputs = (self.inputs | set(node.reads)) - {node.output}
        parts = walk([node.op.expr])
        operations = self.operations + max(sum(bool(part.arguments) for part in parts), 1)
        is_full = operations > _MAX_OPERATIONS or len(inputs) > max_inputs
        if self.nodes and (is_full or not (is_same_space or is_per_line)):
            return False
        self.space, self.inputs = space if space.axes else own, inputs
        self.operations = operations
        self.nodes.append(node)
        return True


def loops_of(graph: Graph) -> list[Instruction[LoopNest]]:
    return [node for node in graph.nodes if is_a(node, LoopNest)]


def fuse_loops(graph: Graph, capabilities: Capabilities) -> Graph:
    spaces, cuts = _spaces(graph), _cuts(graph)
    groups: dict[Node, _Group] = {}
    group: _Group | None
    for node in reversed(loops_of(graph)):
        users: list[_Group | None] = [groups.get(user) for user in graph.consumers(node.output)]
        is_private = all(user is users[0] for user in users) and not graph.is_output(node.output)
        group = users[0] if users and is_private and node.output not in cuts else None
        if group is None or not group.take(node, spaces[node], capabilities.max_inputs):
            (group := _Group(spaces[node])).take(node, spaces[node], capabilities.max_inputs)
        groups[node] = group
    kept = (node for node in graph.nodes if node not in groups or groups[node].nodes[0] is node)
    return replace(
        graph, nodes=tuple(_merged(groups[n], capabilities) if n in groups else n for n in kept)
    )


def _spaces(graph: Graph) -> dict[Node, LoopNest]:
    """Each loop's space. One that goes on with a reduction's result counts as part of that."""
    spaces: dict[Node, LoopNest] = {}
    for node in loops_of(graph):
        spaces[node] = node.op
        for producer in map(graph.producer, node.reads):
            space = spaces.get(producer) if producer and not spaces[node].axes else None
            if space and space.axes and space.reduced_shape == node.output.shape != space.shape:
                spaces[node] = space
    return spaces


def _cuts(graph: Graph) -> set[Value]:
    """Where the results of two kernels meet, only the later can stay in registers. The other is
    stored where it is narrowest, so that each kernel gets an epilogue.
    """
    cuts: set[Value] = set()
    trails: dict[Value, tuple[int, Value]] = {}  # the kernel's position, and the narrowest value
    for position, node in enumerate(graph.nodes):
        if is_a(node, FusibleOp):
            trails[node.output] = position, node.output
        elif is_a(node, LoopNest) and not node.op.axes:
            met = dict(trails[v] for v in node.reads if v in trails and graph.only_consumer(v))
            if met:
                narrowest = met.pop(latest := max(met))
                cuts.update(met.values())
                is_narrower = node.output.dtype.itemsize <= narrowest.dtype.itemsize
                trails[node.output] = latest, node.output if is_narrower else narrowest
    return cuts


def _merged(group: _Group, capabilities: Capabilities) -> Node:
    root = group.nodes[0]
    inputs: list[Value] = []
    exprs: dict[Value, Expr] = {}
    for node in reversed(group.nodes):
        for value in node.reads:
            if value not in exprs:
                exprs[value] = variable(len(inputs), value.dtype)
                inputs.append(value)
        operands = {position: exprs[value] for position, value in enumerate(node.reads)}
        exprs[node.output] = with_inputs(node.op.expr, operands)
    reduces = any(node.op.axes for node in group.nodes)
    expr, new_inputs = simplified(exprs[root.output], inputs)
    if capabilities.takes(expr) and len(new_inputs) <= max(len(inputs), capabilities.max_inputs):
        inputs = new_inputs
    else:
        expr, inputs = renumbered(exprs[root.output], inputs)
    body = replace(group.space, expr=expr) if reduces else LoopNest(expr, root.output.shape)
    checks = dict.fromkeys(check for node in reversed(group.nodes) for check in node.checks)
    return replace(root, inputs=tuple(inputs), op=body, checks=tuple(checks))

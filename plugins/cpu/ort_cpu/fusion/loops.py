"""Merging loops, so that what one hands to the next stays in registers.

With reductions among them, this is what turns a spelled-out normalisation or softmax into one
step, whatever its form.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ort_core.provider import Expr, Graph, Node, Value
from ort_core.provider.expr import variable, walk
from ort_cpu.fusion.algebra import simplified
from ort_cpu.translation.translator import NATIVE, LoopBody, with_inputs

_MAX_OPERATIONS, _MAX_INPUTS = 96, 12  # of a merged loop, which bounds the time to compile it


@dataclass
class _Group:
    """`space` is a body whose shape and axes all members share. `nodes` are last first."""

    space: LoopBody
    nodes: list[Node] = field(default_factory=list)
    inputs: set[Value] = field(default_factory=set)
    operations: int = 0

    def take(self, node: Node, space: LoopBody) -> bool:
        own = self.space
        is_same_space = space.shape == own.shape and (
            not (own.axes and space.axes) or own.axes == space.axes
        )
        is_per_line = not space.axes and bool(own.axes) and node.output.shape == own.reduced_shape
        inputs = (self.inputs | set(node.reads)) - {node.output}
        parts = walk([node.attributes["body"].expr])
        operations = self.operations + max(sum(bool(part.arguments) for part in parts), 1)
        is_full = operations > _MAX_OPERATIONS or len(inputs) > _MAX_INPUTS
        if self.nodes and (is_full or not (is_same_space or is_per_line)):
            return False
        self.space, self.inputs = space if space.axes else own, inputs
        self.operations = operations
        self.nodes.append(node)
        return True


def is_loop(node: Node) -> bool:
    return node.is_op("Loop", domain=NATIVE)


def takes_epilogue(node: Node) -> bool:
    return node.domain == NATIVE and "epilogue" in node.attributes


def fuse_loops(graph: Graph) -> Graph:
    spaces, cuts = _spaces(graph), _cuts(graph)
    groups: dict[Node, _Group] = {}
    group: _Group | None
    for node in reversed([node for node in graph.nodes if is_loop(node)]):
        users: list[_Group | None] = [groups.get(user) for user in graph.consumers(node.output)]
        is_private = all(user is users[0] for user in users) and not graph.is_output(node.output)
        group = users[0] if users and is_private and node.output not in cuts else None
        if group is None or not group.take(node, spaces[node]):
            (group := _Group(spaces[node])).take(node, spaces[node])
        groups[node] = group
    kept = (node for node in graph.nodes if node not in groups or groups[node].nodes[0] is node)
    return replace(graph, nodes=tuple(_merged(groups[n]) if n in groups else n for n in kept))


def _spaces(graph: Graph) -> dict[Node, LoopBody]:
    """Each loop's space. One that goes on with a reduction's result counts as part of that."""
    spaces: dict[Node, LoopBody] = {}
    for node in filter(is_loop, graph.nodes):
        spaces[node] = node.attributes["body"]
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
        if takes_epilogue(node):
            trails[node.output] = position, node.output
        elif is_loop(node) and not node.attributes["body"].axes:
            met = dict(trails[v] for v in node.reads if v in trails and graph.only_consumer(v))
            if met:
                narrowest = met.pop(latest := max(met))
                cuts.update(met.values())
                is_narrower = node.output.dtype.itemsize <= narrowest.dtype.itemsize
                trails[node.output] = latest, node.output if is_narrower else narrowest
    return cuts


def _merged(group: _Group) -> Node:
    root = group.nodes[0]
    inputs: list[Value] = []
    exprs: dict[Value, Expr] = {}
    for node in reversed(group.nodes):
        for value in node.reads:
            if value not in exprs:
                exprs[value] = variable(len(inputs), value.dtype)
                inputs.append(value)
        operands = {position: exprs[value] for position, value in enumerate(node.reads)}
        exprs[node.output] = with_inputs(node.attributes["body"].expr, operands)
    reduces = any(node.attributes["body"].axes for node in group.nodes)
    expr, inputs = simplified(exprs[root.output], inputs)
    body = replace(group.space, expr=expr) if reduces else LoopBody(expr, root.output.shape)
    checks = dict.fromkeys(check for node in reversed(group.nodes) for check in node.checks)
    return replace(root, inputs=tuple(inputs), attributes={"body": body}, checks=tuple(checks))

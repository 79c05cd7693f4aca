"""An If as both its branches and a Where, for a device that has no control flow."""

from __future__ import annotations

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.passes.builder import Folder, GraphBuilder, Policy
from ort_core.passes.expansion import nodes_in_place_of

_PARTIAL = ("Div", "Gather", "GatherElements", "GatherND", "Mod", "ScatterElements", "ScatterND")


def if_converted(node: Node, fold: Folder) -> list[Node]:
    """Nodes that write the outputs of the If. Raises `Unsupported` if that would not be safe."""
    branches = node.bodies["then_branch"], node.bodies["else_branch"]
    for branch in branches:
        _check_total(branch)
    g = GraphBuilder(Policy(fold, lenient=True), node.name)
    flag = g.op("Reshape", node.input(0), g.constant([], "int64"))
    flags = flag, g.op("Not", flag)
    thens, elses = (
        g.inline(branch, [_harmless_unless(g, is_taken, value) for value in node.captures])
        for branch, is_taken in zip(branches, flags, strict=True)
    )
    pairs = list(zip(thens, elses, strict=False))
    if any(a.shape != b.shape for a, b in pairs):
        raise Unsupported("their results may differ in shape")
    return nodes_in_place_of(node, g, [g.op("Where", flag, *pair) for pair in pairs])


def _harmless_unless(g: GraphBuilder, is_taken: Value, value: Value) -> Value:
    """Ones for the branch that is not taken, since an If often guards a root or a quotient."""
    if value.constant is not None or value.dtype.kind != "f":
        return value
    return g.op("Where", is_taken, value, g.constant(1, like=value))


def _check_total(branch: Graph) -> None:
    """A branch that is not taken must still end, and stay within its tensors."""
    for node in branch.nodes:
        if node.is_op("Loop"):
            raise Unsupported(f"{node} might not end")
        if node.is_op(*_PARTIAL) and _is_unknown_integer(node.input(1)):
            raise Unsupported(f"{node} might meet a bad index or divisor")
        for inner in filter(None, (*node.bodies.values(), node.function)):
            _check_total(inner)


def _is_unknown_integer(value: Value) -> bool:
    return value.dtype.kind in "iu" and value.constant is None and value.content is None

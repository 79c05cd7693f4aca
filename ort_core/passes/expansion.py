"""Replacing a node that a provider refused by the simpler nodes that define it."""

from __future__ import annotations

from collections.abc import Sequence

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Node, Value
from ort_core.loading.protos import schema_function
from ort_core.passes.builder import OPSET, Folder, GraphBuilder, Policy


def expand(node: Node, fold: Folder) -> list[Node] | None:
    """Nodes that write the outputs of `node`, from a function or a decomposition if it has one."""
    builder = GraphBuilder(Policy(fold, lenient=True), node.name)
    try:
        results = builder.expand(node)
    except ValueError as error:
        raise Unsupported(str(error)) from error
    if results is None:
        if node.bodies or (body := schema_function(node)) is None:
            return None
        results = builder.inline(body, node.inputs, rename=True)
    return nodes_in_place_of(node, builder, results)


def nodes_in_place_of(node: Node, builder: GraphBuilder, results: Sequence[Value]) -> list[Node]:
    """The builder's nodes, with the outputs of `node` for its `results`."""
    padded: list[Value | None] = [*results, *[None] * len(node.outputs)]
    pairs = [(r, output) for r, output in zip(padded, node.outputs, strict=False) if output.name]
    graph = builder.finish(node.reads, [result for result, _ in pairs if result])
    renamed: dict[Value, Value] = {}
    copies = []
    for result, output in pairs:
        if result is None:
            raise Unsupported(f"its output {output.name!r} is not supported")
        if graph.producer(result) and result not in renamed:
            renamed[result] = output
        else:
            name = f"{node.name}/Identity"
            copies.append(Node("Identity", (result,), (output,), name=name, version=OPSET))
    return [inner.substituted(renamed) for inner in (*graph.nodes, *copies)]

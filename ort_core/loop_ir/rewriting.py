"""Passes, and the kind that replaces each instruction of some op by others."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.loop_ir.builder import Capabilities, LoopBuilder, reason_for
from ort_core.loop_ir.instructions import Instruction, LoopOp

Rule = Callable[..., Value | None]
"""`rule(b, op, *inputs)` adds instructions through a `Rewriter` and gives the result, or None."""


@dataclass(frozen=True)
class Pass:
    """One that `is_required` makes what the provider's kernels need, and cannot be switched off."""

    name: str
    run: Callable[[Graph], Graph]
    is_required: bool = False


class Refusal(Exception):
    """A pass cannot take some nodes. They are left untranslated, and the passes start again."""

    def __init__(self, reasons: Mapping[str, str]) -> None:
        super().__init__(reasons)
        self.reasons = reasons


class Rewriter(LoopBuilder):
    """Builds what replaces one instruction of `graph`."""

    def __init__(self, graph: Graph, source: Node, capabilities: Capabilities) -> None:
        super().__init__(source, capabilities)
        self.graph = graph

    def finish(self, result: Value) -> list[Node]:
        nodes = self._writing([(result, self.source.output)])
        return [replace(node, checks=self.source.checks) for node in nodes]


def rewrite(graph: Graph, capabilities: Capabilities, rules: Mapping[type[LoopOp], Rule]) -> Graph:
    """Applies each op's rule once. It is for a graph whose epilogues are not yet fused."""
    nodes: list[Node] = []
    reasons: dict[str, str] = {}
    for node in graph.nodes:
        parts = [node]
        if isinstance(node, Instruction) and (rule := rules.get(type(node.op))):
            b = Rewriter(graph, node, capabilities)
            try:
                if result := rule(b, node.op, *node.inputs):
                    parts = b.finish(result)
            except (Unsupported, ValueError) as error:
                reasons[node.name] = reason_for(error)
        nodes += parts
    if reasons:
        raise Refusal(reasons)
    return replace(graph, nodes=tuple(nodes))

"""A whole partition on the array tier, with chains of element-wise ops as single expressions."""

from __future__ import annotations

from collections.abc import Mapping

from ort_core.provider import (
    Call,
    Expr,
    Formula,
    Graph,
    KernelSequence,
    Node,
    Partition,
    Settings,
    Value,
)
from ort_core.provider.expr import Evaluator, constant, variable

_MAX_CHAIN = 64


def array_tier_note(reason: str) -> str:
    return f"array tier, because {reason}"


class ArrayProgram(KernelSequence):
    def __init__(self, partition: Partition, reason: str) -> None:
        self.graph = graph = partition.graph
        self.notes = {node.name: array_tier_note(reason) for node in graph.nodes}
        kernels = {
            unit.node: built for unit, built in zip(partition.units, partition.built, strict=True)
        }
        formulas = {
            node: kernel
            for node, kernel in kernels.items()
            if isinstance(kernel, Formula)
            and all(v.has_dtype and v.dtype != object for v in node.reads)
        }
        chains, settings = _chains(graph, formulas), partition.context.settings
        calls = [
            _chain_call(chains[node], formulas, settings)
            if node in formulas
            else Call.of(node, kernel)
            for node, kernel in kernels.items()
            if node not in formulas or chains[node][0] is node
        ]
        super().__init__(graph.inputs, graph.outputs, calls)


def _chains(graph: Graph, formulas: Mapping[Node, Formula]) -> dict[Node, list[Node]]:
    """Each node's chain, last node first. Only that one is seen from outside."""
    chains: dict[Node, list[Node]] = {}
    for node in reversed(list(formulas)):
        first, *others = [chains.get(user) for user in graph.consumers(node.output)] or [None]
        is_private = all(chain is first for chain in others) and not graph.is_output(node.output)
        chains[node] = first if first and is_private and len(first) < _MAX_CHAIN else []
        chains[node].append(node)
    return chains


def _chain_call(chain: list[Node], formulas: Mapping[Node, Formula], settings: Settings) -> Call:
    exprs: dict[Value, Expr] = {}
    inputs: list[Value] = []
    for node in reversed(chain):
        for value in node.reads:
            if value.constant is not None and not value.rank:
                exprs[value] = constant(value.constant, value.dtype)
            elif value not in exprs:
                exprs[value] = variable(len(inputs), value.dtype)
                inputs.append(value)
        exprs[node.output] = formulas[node].apply(
            [exprs[value] if value else None for value in node.inputs]
        )
    last = chain[0]
    evaluator = Evaluator(exprs[last.output], settings)
    return Call(evaluator, tuple(inputs), last.outputs, last.name, last.op_type)

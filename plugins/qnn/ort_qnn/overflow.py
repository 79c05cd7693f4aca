"""Where an overflow of 16-bit floats could be hidden by later ops, so that runs must watch for it.

The HTP has no infinities that spread: a square stops near the largest float, and its root is a
plain wrong number.
"""

from __future__ import annotations

from collections.abc import Iterable

from ort_core.provider import Graph, Node, Value
from ort_core.provider.qdq import Quantization, is_dequantize
from ort_qnn.network.dtypes import LARGEST, reach
from ort_qnn.precision import masks

_GROWING = {"CumSum", "Exp", "MeanSquare", "Pow", "Reciprocal", "ReduceProd", "ReduceSum"}
_PRODUCTS = {"Einsum", "FusedMatMul", "Gemm", "MatMul", "Mul"}
_BOUNDED = ("Cos", "HardSigmoid", "Sigmoid", "Sin", "Softmax", "Tanh")
_NORMS = ("Normalization", "MeanSquare")


def watched_values(graph: Graph, nodes: Iterable[Node]) -> list[Value]:
    """`nodes` are those of the graph's units. Its own inputs and outputs are checked anyway."""
    may_be_huge, found = masks(graph, ending=["Tanh"]), []
    for node in nodes:
        if node.op_type.endswith(_NORMS):
            found.append(node.input(0))
        is_harmless = node.op_type in ("Mul", "Pow") and node.output in may_be_huge
        if _may_overflow(graph, node) and not is_harmless:
            found.append(node.output)
    return [v for v in dict.fromkeys(found) if graph.producer(v) and not graph.is_output(v)]


def _may_overflow(graph: Graph, node: Node) -> bool:
    if is_dequantize(node) and node.input(0).constant is None:
        return reach(Quantization.of(node)) > LARGEST
    if node.op_type in _PRODUCTS:
        return all(value.constant is None and not _is_bounded(graph, value) for value in node.reads)
    return node.op_type in _GROWING or (node.op_type == "Div" and node.input(1).constant is None)


def _is_bounded(graph: Graph, value: Value) -> bool:
    node = graph.producer(value)
    return bool(node and node.is_op(*_BOUNDED))

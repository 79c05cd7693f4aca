"""Where an overflow of 16-bit floats could be hidden by later ops, so that runs must watch for it.

The HTP has no infinities that spread: a square stops near the largest float, and its root is a
plain wrong number.
"""

from __future__ import annotations

from collections.abc import Sequence

from ort_core.provider import Graph, Node, Value
from ort_core.provider.qdq import Quantization, is_dequantize
from ort_qnn.network.dtypes import LARGEST, reach
from ort_qnn.precision import PRODUCTS, masks

_GROWING = {"CumSum", "Exp", "MeanSquare", "Reciprocal", "ReduceProd", "ReduceSum", "RoiAlign"}
_GROWING |= {"BatchNormalization", "Inverse", "LpPool", "MatMulNBits", "STFT", "Tan"}
_PARTIAL = {"Asin", "Log", "Mod", "Pow", "Sqrt"}  # which give an infinity where they have no value
_SUMS = {"Add", "Sub", "Sum"}
_BOUNDED = ("Cos", "HardSigmoid", "Sigmoid", "Sin", "Softmax", "Tanh")
_NORMS = ("Normalization", "MeanSquare")


def watched_values(graph: Graph, nodes: Sequence[Node]) -> list[Value]:
    """`nodes` are those of the graph's units. Its own inputs and outputs are checked anyway."""
    may_be_huge, found = masks(graph, ending=["Tanh"]), []
    for node in nodes:
        if node.op_type.endswith(_NORMS) and node.op_type != "BatchNormalization":
            found.append(node.input(0))
        if _always_matters(graph, node) or (
            _may_overflow(graph, node) and node.output not in may_be_huge
        ):
            found.append(_after_relu(graph, node.output))
    return [v for v in dict.fromkeys(found) if graph.producer(v) and not graph.is_output(v)]


def _always_matters(graph: Graph, node: Node) -> bool:
    """Whether the node may overflow, and makes no mask."""
    if is_dequantize(node) and node.input(0).constant is None:
        return reach(Quantization.of(node)) > LARGEST
    if node.op_type in PRODUCTS:
        return not _is_share(graph, node.input(0))
    return node.op_type in _GROWING or (node.op_type == "Div" and node.input(1).constant is None)


def _may_overflow(graph: Graph, node: Node) -> bool:
    if node.op_type in _SUMS:  # these reach twice the largest float, so the last of a run tells
        is_last = any(reader.op_type not in _SUMS for reader in graph.consumers(node.output))
        return is_last and not any(_is_bounded(graph, value) for value in node.reads)
    if node.op_type == "Div":
        return bool(abs(node.input(1).array).min(initial=1) < 1)
    if node.op_type == "Mul":
        return not any(_is_bounded(graph, value) for value in node.reads)
    return node.op_type in _PARTIAL


def _is_bounded(graph: Graph, value: Value) -> bool:
    if value.constant is not None:
        return bool(abs(value.array).max(initial=0) <= 1)
    node = graph.producer(value)
    return bool(node and node.is_op(*_BOUNDED))


def _is_share(graph: Graph, value: Value) -> bool:
    node = graph.producer(value)
    return bool(node and node.is_op("Softmax"))


def _after_relu(graph: Graph, value: Value) -> Value:
    """A Relu keeps all of an overflow that matters, and the HTP may join it to the op before."""
    node = graph.only_consumer(value)
    return node.output if node and node.is_op("Relu") else value

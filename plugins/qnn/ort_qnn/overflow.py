"""Where an overflow of 16-bit floats could be hidden by later ops, so that runs must watch for it.

The HTP has no infinities that spread: a square stops near the largest float, and its root is a
plain wrong number. Angles and scores go wrong sooner, since their rounding grows with their size
and what is made of them does not.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ort_core.provider import Graph, Node, Value
from ort_core.provider.qdq import Quantization, is_dequantize
from ort_qnn.float_bounds import BOUNDED, bounded_floats
from ort_qnn.network.dtypes import LOWEST_SCORE, SATURATED, reach
from ort_qnn.network.watching import Watch
from ort_qnn.precision import PRODUCTS, masks

_GROWING = {"CumSum", "Exp", "MeanSquare", "Reciprocal", "ReduceProd", "ReduceSum", "RoiAlign"}
_GROWING |= {"BatchNormalization", "Inverse", "LpPool", "MatMulNBits", "ReduceL2", "STFT", "Tan"}
_PARTIAL = {"Asin", "Log", "Mod", "Pow", "Sqrt"}  # which give an infinity where they have no value
_SUMS = {"Add", "Sub", "Sum"}
_NORMS = ("Normalization", "MeanSquare")
_ANGLES, _SCORES = ("Cos", "Sin", "Tan"), ("LogSoftmax", "Softmax")
_MASKING = ("Add", "Sub", "Where")
_COARSE = "which 16-bit floats round too coarsely"


def watches_for(graph: Graph, nodes: Sequence[Node], can_fall_back: bool) -> list[Watch]:
    """`nodes` are those of the graph's units. The host checks its inputs and outputs."""
    prone = [value for value in _prone_values(graph, nodes) if not graph.is_output(value)]
    found = [Watch(value, overflow(value.name)) for value in prone]
    found += (watch for node in nodes for watch in _rounding_watches(graph, node, can_fall_back))
    bounds = bounded_floats(graph, nodes) if found else {}
    return [w for w in dict.fromkeys(found) if bounds.get(w.value, math.inf) > w.limit]


def may_saturate(graph: Graph, nodes: Sequence[Node]) -> bool:
    """Whether the largest float in a result could stand for an overflow."""
    return any(map(graph.is_output, _prone_values(graph, nodes)))


def overflow(name: str) -> str:
    return f"{name!r} is infinite or NaN in the HTP's 16-bit floats"


def largest_operand(op_type: str, can_fall_back: bool) -> float:
    """Up to it, 16 bits round an angle by 1/128 and a score by 1/32 at most. Where the alternative
    is an error, 1/8 is allowed.
    """
    if op_type not in _ANGLES + _SCORES:
        return SATURATED
    return (32 if op_type in _ANGLES else 128) if can_fall_back else 512


def _rounding_watches(graph: Graph, node: Node, can_fall_back: bool) -> Iterator[Watch]:
    if node.op_type in _ANGLES:
        x, limit = node.input(0), largest_operand(node.op_type, can_fall_back)
        yield Watch(x, f"{x.name!r} has an angle beyond {limit}, {_COARSE}", limit)
    elif node.op_type in _SCORES or (node.op_type == "Sub" and _shifts_scores(graph, node)):
        x, limit = node.input(0), largest_operand("Softmax", can_fall_back)
        complaint = f"{x.name!r} has a row whose top score is beyond {limit}, {_COARSE}"
        limit = min(limit / node.attributes.get("beta", 1), SATURATED)
        source = graph.producer(x)  # a mask such as -10,000 may hide rows that no one reads
        is_masked = source and source.is_op(*_MASKING) and not can_fall_back
        tops, axis = (
            (node.input(1), None) if node.op_type == "Sub" else (x, node.attributes["axis"])
        )
        yield Watch(tops, complaint, limit, axis, 0 if is_masked else LOWEST_SCORE)


def _shifts_scores(graph: Graph, difference: Node) -> bool:
    peak = graph.producer(difference.input(1))
    is_shift = peak and peak.is_op("ReduceMax") and peak.input(0) is difference.input(0)
    return bool(is_shift) and any(n.is_op("Exp") for n in graph.consumers(difference.output))


def _prone_values(graph: Graph, nodes: Sequence[Node]) -> list[Value]:
    may_be_huge, found = masks(graph, ending=["Tanh"]), []
    for node in nodes:
        is_norm = node.op_type.endswith(_NORMS) and node.op_type != "BatchNormalization"
        if is_norm or node.is_op("IsInf", "IsNaN"):
            found.append(node.input(0))
        if _always_matters(graph, node) or (
            _may_overflow(graph, node) and node.output not in may_be_huge
        ):
            found.append(_after_relu(graph, node.output))
    return [v for v in dict.fromkeys(found) if graph.producer(v)]


def _always_matters(graph: Graph, node: Node) -> bool:
    """Whether the node may overflow, and makes no mask."""
    if is_dequantize(node) and node.input(0).constant is None:
        return reach(Quantization.of(node)) > SATURATED  # the HTP may round its scale up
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
    return bool(node and node.is_op(*BOUNDED))


def _is_share(graph: Graph, value: Value) -> bool:
    node = graph.producer(value)
    return bool(node and node.is_op("Softmax"))


def _after_relu(graph: Graph, value: Value) -> Value:
    """A Relu keeps all of an overflow that matters, and the HTP may join it to the op before."""
    node = graph.only_consumer(value)
    return node.output if node and node.is_op("Relu") else value

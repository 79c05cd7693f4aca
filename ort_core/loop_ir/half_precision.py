"""Keeping float16 values in float32 between ops, for devices that compute in nothing narrower."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import TensorType
from ort_core.loop_ir.dtypes import F16, F32

_FLOAT_CODES = {F32: 1, F16: 10}
# These only move values, so they are widened only if their input is wide already.
_MOVES = {"Concat", "Expand", "Flatten", "Gather", "GatherElements", "Pad", "Reshape", "Slice"}
_MOVES |= {"Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "Where"}
# These state their own types.
_TYPED = {"Cast", "CastLike", "ConstantOfShape", "Range"}
_TYPED |= {"DequantizeLinear", "GatherBlockQuantized", "QuantizeLinear"}
# These ask for the exact value, so they must see it rounded.
_EXACT = {"BitCast", "Equal", "IsInf"}
_LEFT_ALONE = _TYPED | _EXACT | {"TensorScatter"}


def widen_half(graph: Graph, is_known: Callable[[Node], bool]) -> Graph:
    """The model's own casts to float16 still round, and so do its outputs."""
    nodes: list[Node] = []
    wide: dict[Value, Value] = {}
    computed: set[Value] = set()

    def cast(source: Value, target: Value, name: str) -> None:
        attributes = {"to": _FLOAT_CODES[target.dtype]}
        nodes.append(Node("Cast", (source,), (target,), attributes, name, version=13))

    def twin(value: Value) -> Value:
        return Value(value.name, TensorType(F32, value.shape))

    for node in graph.nodes:
        caches = _caches(node)
        reads, writes = (
            [v for v in values if _is_half(v) and v not in caches]
            for values in (node.reads, node.outputs)
        )
        is_idle = node.op_type in _MOVES and computed.isdisjoint(reads)
        is_typed = all(value.has_shape and value.has_dtype for value in node.outputs if value.name)
        if not (reads and is_typed) or is_idle or node.op_type in _LEFT_ALONE or not is_known(node):
            nodes.append(node)
            source = graph.producer(node.optional_input(0))
            if node.is_op("Slice") and source and source.is_op("TensorScatter"):
                computed.update(writes)  # a cache's tokens are widened before they are repeated
            continue
        for value in reads:
            if value not in wide:
                cast(value, wide.setdefault(value, twin(value)), node.name)
        wide |= {value: twin(value) for value in writes}
        computed.update(writes)
        widened = node.substituted({value: wide[value] for value in (*reads, *writes)})
        attributes = {**node.attributes, "has_half_cache": True} if caches else node.attributes
        nodes.append(replace(widened, attributes=attributes))
        for value in writes:
            cast(wide[value], value, node.name)
    return Graph.pruned(graph.inputs, graph.outputs, nodes)


def _caches(node: Node) -> list[Value]:
    """They stay in float16, so that they can be updated in place."""
    pasts = [value for value in node.inputs[3:5] if value and _is_half(value)]
    is_attention = node.is_op("GroupQueryAttention", domain="com.microsoft")
    return [*pasts, *node.outputs[1:3]] if is_attention and pasts else []


def _is_half(value: Value) -> bool:
    return value.has_dtype and value.has_shape and value.dtype == F16

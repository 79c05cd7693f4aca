"""How large a model may be. docs/limits.md states these."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import onnx

from ort_core.errors import InvalidGraph

MAX_NODES = 1_000_000  # with every call of a function counted in full
MAX_NESTING = 30  # of bodies and function calls; protobuf itself stops at about 32 bodies
MAX_SPARSE_BYTES = 2 << 30  # of all sparse tensors together, once they are dense
MAX_READS = 2  # of each byte of a weights file, on average

TOO_DEEP = (
    f"its bodies and functions nest more than {MAX_NESTING} deep, which is the limit, "
    "or a function calls itself"
)
FunctionKey = tuple[str, str, str]


def function_key(domain: str, name: str, overload: str) -> FunctionKey:
    return "" if domain == "ai.onnx" else domain, name, overload


def check_size(graph: onnx.GraphProto, functions: Mapping[FunctionKey, onnx.FunctionProto]) -> None:
    """Refuse a graph that is too large or too deep, without expanding its functions."""
    counts: dict[tuple[FunctionKey, int, int], int] = {}

    def count(nodes: Iterable[onnx.NodeProto], depth: int, argument: int) -> int:
        """`argument` is the size of the bodies that the enclosing function was given."""
        if depth > MAX_NESTING:
            raise InvalidGraph(TOO_DEEP)
        total = 0
        for node in nodes:
            bodies = 0
            for attribute in node.attribute[:]:
                if attribute.type == onnx.AttributeProto.GRAPH:
                    is_given = attribute.ref_attr_name
                    bodies += argument if is_given else count(attribute.g.node, depth + 1, argument)
            if (key := function_key(node.domain, node.op_type, node.overload)) in functions:
                if (key, depth, bodies) not in counts:
                    counts[key, depth, bodies] = count(functions[key].node, depth + 1, bodies)
                total += counts[key, depth, bodies]
            if (total := total + 1 + bodies) > MAX_NODES:
                raise InvalidGraph(
                    f"it has more than {MAX_NODES:,} nodes, counting each call of a function "
                    "in full, which is the limit"
                )
        return total

    count(graph.node, 0, 0)

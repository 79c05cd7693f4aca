"""What the HTP's 16-bit floats must not be trusted with, as the graph around a node shows."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

import numpy as np

from ort_core.provider import Graph, Node, Unsupported, Value
from ort_core.provider.per_shape import parameters, shape_arithmetic_units
from ort_core.provider.qdq import is_dequantize, is_quantize
from ort_qnn.network.dtypes import is_below_16_bits, is_beyond_16_bits

PRODUCTS = {"Conv", "ConvTranspose", "Einsum", "FusedMatMul", "Gemm", "MatMul"}
COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_MOVES = {"Concat", "Expand", "Flatten", "Identity", "Pad", "Reshape", "Slice", "Split", "Squeeze"}
_MOVES |= {"Tile", "Transpose", "Trilu", "Unsqueeze", "Where"}
_INDEXING = {"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"}
_SELECTIONS = (
    _MOVES | _INDEXING | {"Cast", "CastLike", "Clip", "Max", "Min", "ReduceMax", "ReduceMin"}
)
_ARITHMETIC = {"Abs", "Add", "Ceil", "CumSum", "Div", "Exp", "Floor", "Log", "Mod", "Mul", "Neg"}
_ARITHMETIC |= {"Pow", "Reciprocal", "ReduceMean", "ReduceProd", "ReduceSum", "Relu", "Round"}
_ARITHMETIC |= {"Sqrt", "Sub", "Sum"}
_PASS_MASKS = _SELECTIONS | {"Add", "Div", "Mul", "Neg", "Sub", "Sum"}
_END_MASKS = {"ArgMax", "MaxPool", "Shape", "Sigmoid", "Softmax", "Attention", "MultiHeadAttention"}
_END_MASKS |= {"DotProductAttention"}
_ABRUPT = ("ArgMax", "ArgMin", "Ceil", "Cos", "Floor", "Round", "Sin", "Tan", "TopK")
_LOGIC = COMPARISONS | {"And", "Not", "Or", "Sign", "Xor"}
_CHOICES = {"Compress": 1, "If": 0, "NonZero": 0, "OneHot": 0, "Unique": 0}  # by this input
_LIGHT = _SELECTIONS | _ARITHMETIC | _LOGIC
_SWAMPING = {"Add", "Concat", "Cos", "Exp", "GRU", "LSTM", "Sigmoid", "Softmax", "Sub", "Sum"}
_MOST_PIXELS = 32


def refusals(graph: Graph, has_fallback: bool) -> dict[Node, str]:
    """Without a fallback, only where the result would be wrong, and not merely less exact."""
    indices = (v for n in graph.nodes if n.op_type in _INDEXING for v in n.inputs[1:2] if v)
    deciding = [*indices, *(value for node in graph.nodes for value in parameters(node))]
    magnifying = _magnifying(graph) if has_fallback else ()
    found = dict.fromkeys(magnifying, "it would magnify the rounding of 16-bit floats")
    found |= dict.fromkeys(
        _float_arithmetic(graph, deciding), "it decides a shape or an index, which must be exact"
    )
    found |= dict.fromkeys(
        _integer_sums(graph), "integer sums and their scales exceed 16-bit floats"
    )
    mask_values = masks(graph)
    for node in graph.nodes:
        with suppress(Unsupported):
            if reason := _misfit(node, mask_values):
                found[node] = reason
    folded = {unit.members[0] for unit in shape_arithmetic_units(graph)}
    return {node: reason for node, reason in found.items() if node not in folded}


def masks(graph: Graph, ending: Collection[str] = ()) -> set[Value]:
    """The floats of which it matters only that they are huge, if they are, and not how huge.

    `ending` has more ops to which it does not matter.
    """
    found: set[Value] = set()

    def is_mask(value: Value) -> bool:
        return not graph.is_output(value) and all(
            _ends_mask(node)
            or node.op_type in ending
            or (node.op_type in _PASS_MASKS and found.issuperset(node.outputs))
            for node in graph.consumers(value)
        )

    for node in reversed(graph.nodes):
        found.update(filter(is_mask, node.outputs))
    return found | set(filter(is_mask, graph.inputs))


def may_be_mask(node: Node, constant: Value) -> bool:
    """Whether a huge constant would reach the node's result. A bound or a threshold would not."""
    takes_masks = node.op_type in _PASS_MASKS - {"Clip", "Gather"} or node.op_type == "Equal"
    if not takes_masks or constant.dtype.kind != "f":
        return False
    if node.op_type in ("Max", "Min"):
        inward = constant.array if node.op_type == "Max" else -constant.array
        return is_beyond_16_bits(np.maximum(inward, 0))
    return True


def is_swamped(graph: Graph, value: Value) -> bool:
    """Whether its readers only round it or add it to more, so that its tiny values do not count."""

    def swamps(node: Node) -> bool:
        if is_quantize(node):
            return not _is_tiny(node.input(1))
        if node.op_type in _SWAMPING or (node.op_type in PRODUCTS and len(node.reads) > 2):
            return True
        return node.op_type in _SELECTIONS and all(is_swamped(graph, y) for y in node.outputs)

    return not graph.is_output(value) and all(map(swamps, graph.consumers(value)))


def has_epsilon(graph: Graph, divisor: Value) -> bool:
    """Whether it is kept from 0 by a number that 16 bits may lose."""
    while (node := graph.producer(divisor)) and node.op_type in {"Cast", "Sqrt", *_MOVES}:
        divisor = node.input(0)
    return bool(node and _adds_epsilon(node))


def _adds_epsilon(node: Node) -> bool:
    return node.is_op("Add", "Clip", "Max") and any(map(_is_tiny, node.reads))


def _ends_mask(node: Node) -> bool:
    if node.op_type in COMPARISONS:
        return any(value.constant is not None for value in node.reads)
    is_flag = node.op_type == "Cast" and node.output.has_dtype and node.output.dtype == bool
    return is_flag or node.op_type in _END_MASKS


def _misfit(node: Node, mask_values: set[Value]) -> str | None:
    """Which constant of the node 16 bits cannot hold."""
    for value in node.reads:
        if value.constant is None or node.op_type in COMPARISONS or not _is_float(value):
            continue
        if not (node.op_type in PRODUCTS or may_be_mask(node, value)):
            continue
        is_mask = node.output in mask_values and node.op_type not in ("Div", *PRODUCTS)
        if not is_mask and is_beyond_16_bits(value.array):
            return f"its constant {value.name!r} lies beyond the range of 16-bit floats"
        is_factor = node.op_type in ("Div", "Mul", *PRODUCTS) and value in node.reads[:2]
        if is_factor and _is_tiny(value):
            return f"its constant {value.name!r} is too small for 16-bit floats"
    return None


def _is_tiny(value: Value) -> bool:
    return value.constant is not None and _is_float(value) and is_below_16_bits(value.array)


def _is_float(value: Value) -> bool:
    return value.has_dtype and value.dtype.kind == "f"


def _sources(graph: Graph, values: Iterable[Value]) -> dict[Node, None]:
    """The light nodes that compute `values`, back to the graph's inputs or to any other op."""
    found: dict[Node, None] = {}
    waiting = list(values)
    while waiting:
        node = graph.producer(waiting.pop())
        if node and node not in found and _is_light(node):
            found[node] = None
            waiting += node.reads
    return found


def _is_light(node: Node) -> bool:
    is_outer_product = (
        node.is_op("MatMul") and node.input(0).has_shape and node.input(0).shape[-1:] == (1,)
    )
    return is_outer_product or node.op_type in _LIGHT


def _float_arithmetic(graph: Graph, values: Iterable[Value]) -> list[Node]:
    nodes = _sources(graph, values)
    return [node for node in nodes if any(map(_is_float, (*node.reads, node.output)))]


def _integer_sums(graph: Graph) -> Iterator[Node]:
    """What turns the sums of dynamic quantization into reals, and its scales."""
    sums: set[Value] = set()
    for node in graph.nodes:
        if node.is_op("ConvInteger", "MatMulInteger"):
            sums.add(node.output)
        elif node.is_op("DynamicQuantizeLinear"):
            sums.update(node.outputs[1:2])
        elif (_is_light(node) or is_dequantize(node)) and not sums.isdisjoint(node.reads):
            yield node
            is_scaled = node.is_op("Div", "Mul") and any(
                _is_float(value) and value in sums and _is_cast(graph, value)
                for value in node.reads
            )
            if not (is_scaled or is_dequantize(node)):
                sums.update(node.outputs)


def _is_cast(graph: Graph, value: Value) -> bool:
    node = graph.producer(value)
    return bool(node and node.is_op("Cast"))


def _magnifying(graph: Graph) -> Iterator[Node]:
    """Ops that can make a large error of a small one, with the arithmetic that leads up to them.

    Angles, roundings and choices count where they follow from the inputs alone, as positions do.
    """
    for node in graph.nodes:
        if node.op_type in _CHOICES and not node.domain:
            yield from _float_arithmetic(graph, [node.input(_CHOICES[node.op_type])])
        if not (node.reads and _is_float(node.reads[0])):
            continue
        if node.is_op("Asin"):
            source = graph.producer(node.input(0))
            yield from (node, source) if source and is_dequantize(source) else (node,)
        elif node.is_op("Mod", "ReduceProd"):
            yield node
        elif node.is_op("RoiAlign") or (node.is_op("GridSample") and not _is_coarse(node)):
            yield from (node, *_float_arithmetic(graph, [node.input(1)]))
        elif node.is_op("Log"):
            guard = graph.producer(node.input(0))
            if guard and _adds_epsilon(guard):
                yield from (guard, node)
        elif node.is_op(*_ABRUPT) or _truncates(node):
            yield from _from_inputs_alone(graph, node)


def _is_coarse(sampling: Node) -> bool:
    """Whether it blends pixels, and so few that 16 bits place a point well between them."""
    image = sampling.input(0)
    is_small = image.has_shape and all(size in range(_MOST_PIXELS + 1) for size in image.shape[2:])
    return is_small and sampling.attributes["mode"] != "nearest"


def _truncates(node: Node) -> bool:
    return node.is_op("Cast") and node.output.has_dtype and node.output.dtype.kind in "iu"


def _from_inputs_alone(graph: Graph, last: Node) -> list[Node]:
    """`last` and the float nodes before it, or none if one of those is a heavy op."""
    found = {last: None}
    waiting = list(filter(_is_float, last.reads))
    while waiting:
        node = graph.producer(waiting.pop())
        if node and node not in found:
            if not (_is_light(node) or node.is_op("Range")):
                return []
            found[node] = None
            waiting += filter(_is_float, node.reads)
    for cast in [node for node in found if node.is_op("Cast")]:
        view = cast  # left on the device, these would start a partition too early
        while (node := graph.producer(view.input(0))) and node.is_op("Reshape", "Unsqueeze"):
            found[view := node] = None
    return list(found)

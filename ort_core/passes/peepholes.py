"""Chains of nodes that one simpler node can stand for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Node, Value
from ort_core.shapes.inference import fixed_integers, normal_axis
from ort_core.shapes.math_rules import reduced_axes

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


def shorten(builder: GraphBuilder, node: Node) -> Sequence[Value] | None:
    """Add what stands for the chain that ends in `node`, or return None if it ends none."""
    try:
        match node.op_type:
            case "Sub":
                return _log_softmax(builder, node)
            case "Dropout":
                return _idle_dropout(builder, node)
            case "Range":
                return _whole_range(builder, node)
            case "SequenceAt":
                return _sequence_element(builder, node)
            case "ConcatFromSequence":
                return _joined_elements(builder, node)
    except Unsupported:
        pass
    return None


def _made_by(builder: GraphBuilder, value: Value, *op_types: str) -> Node:
    node = builder.producer(value)
    if node is None or node.function or not node.is_op(*op_types):
        raise Unsupported("it is another chain")
    return node


def _log_softmax(builder: GraphBuilder, node: Node) -> Sequence[Value] | None:
    """`d - log(sum(exp(d)))` with `d = x - max(x)`. Spelt out, it rounds small results to 0."""
    total = _made_by(builder, _made_by(builder, node.input(1), "Log").input(0), "ReduceSum")
    shifted = _made_by(builder, total.input(0), "Exp").input(0)
    shift = _made_by(builder, shifted, "Sub")
    x, peak = shift.input(0), _made_by(builder, shift.input(1), "ReduceMax")
    axes = reduced_axes(total)
    if (
        (shifted, x) != (node.input(0), peak.input(0))
        or len(axes) != 1
        or axes != reduced_axes(peak)
        or not (total.attributes["keepdims"] and peak.attributes["keepdims"])
    ):
        return None
    return builder.replace(node, "LogSoftmax", [x], {"axis": axes[0]}, 13)


def _idle_dropout(builder: GraphBuilder, node: Node) -> Sequence[Value] | None:
    """Outside training it keeps everything. Exporters name its mask even if nothing reads it."""
    x, trains = node.input(0), node.optional_input(2)
    if trains and trains.array.any():
        return None
    if len(node.outputs) == 1:
        return [x]
    one = builder.constant(1, like=x) if node.version < 10 else builder.constant(True)
    return [x, builder.op("Expand", one, builder.op("Shape", x))]


def _whole_range(builder: GraphBuilder, node: Node) -> Sequence[Value] | None:
    """A range of floats whose bounds are whole. Counted in integers, it has a symbolic length."""
    dtype = node.input(0).dtype
    if dtype.kind != "f" or dtype.itemsize < 4 or all(v.constant is not None for v in node.reads):
        return None

    def whole(bound: Value) -> Value:
        if (number := bound.constant) is not None:
            if not (abs(number.item()) < 2**24 and number.item().is_integer()):
                raise Unsupported("a bound is not whole")
            return builder.constant(number, "i8")
        if (source := _made_by(builder, bound, "Cast").input(0)).dtype.kind != "i":
            raise Unsupported("a bound is not whole")
        return source

    bounds = [builder.op("Cast", bound, to=7) for bound in list(map(whole, node.reads))]
    code = 1 if dtype.itemsize == 4 else 11
    return builder.replace(node, "Cast", [builder.op("Range", *bounds)], {"to": code}, 13)


def _sequence_element(builder: GraphBuilder, node: Node) -> Sequence[Value] | None:
    """The elements of a sequence have no known shape, and a slice has one."""
    maker = _made_by(builder, node.input(0), "SequenceConstruct", "SplitToSequence")
    (index,) = fixed_integers(node.input(1))
    if maker.op_type == "SequenceConstruct":
        return [maker.reads[index]] if -len(maker.reads) <= index < len(maker.reads) else None
    x, sizes = maker.input(0), maker.optional_input(1)
    axis = normal_axis(maker.attributes["axis"], x.rank)
    if sizes is None:
        position = builder.constant([index] if maker.attributes["keepdims"] else index, "i8")
        return builder.replace(node, "Gather", [x, position], {"axis": axis}, 13)
    if sizes.rank:
        count = sizes.fixed_shape[0]
        if not -count <= index < count:
            return None
        lengths = builder.op("Cast", sizes, to=7)
        return [builder.ops("Split", x, lengths, axis=axis, outputs=count)[index]]
    (share,), total = fixed_integers(sizes), x.shape[axis]
    starts = range(0, total, share) if isinstance(total, int) and share > 0 else range(0)
    if not -len(starts) <= index < len(starts):
        return None
    bounds = (builder.constant([at], "i8") for at in (starts[index], starts[index] + share, axis))
    return builder.replace(node, "Slice", [x, *bounds], {}, 13)


def _joined_elements(builder: GraphBuilder, node: Node) -> Sequence[Value]:
    items = _made_by(builder, node.input(0), "SequenceConstruct").reads
    axis = node.attributes.get("axis")
    if axis is None:
        raise Unsupported("the axis is missing")
    if node.attributes["new_axis"]:
        items = [builder.op("Unsqueeze", item, builder.constant([axis], "i8")) for item in items]
    return builder.replace(node, "Concat", items, {"axis": axis}, 13)

"""Forms that ONNX forbids and onnxruntime runs, rewritten as the one thing that they can mean."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ort_core.graph.nodes import Node, Value
from ort_core.passes.decompositions.shorthand import integers, reshaped, scalar
from ort_core.shapes.layout_rules import adds_nothing

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder

_WINDOW_FUNCTIONS = ("BlackmanWindow", "HammingWindow", "HannWindow")
# The positions of inputs that are scalars or vectors, with their ranks.
_RANKS = {
    **{name: {0: 0} for name in _WINDOW_FUNCTIONS},
    "Compress": {1: 1},
    "Resize": {2: 1, 3: 1},
}


def _concat_without_misfits(builder: GraphBuilder, node: Node) -> Sequence[Value] | None:
    """Leaves out the operands that add nothing, if their other sizes differ from the rest's."""
    axis = node.attributes.get("axis", 1)
    empty = [x for x in node.reads if x.has_shape and adds_nothing(x.shape, axis)]
    if not empty:
        return None
    kept = [x for x in node.reads if x not in empty] or [max(empty, key=lambda x: x.rank)]
    others = {
        (x.rank, *x.shape[:axis], *x.shape[axis:][1:]) if x.has_shape else None
        for x in (kept[0], *empty)
    }
    return None if len(others) == 1 else builder.replace(node, "Concat", kept, {"axis": axis}, 13)


def _clip_of_a_scalar(builder: GraphBuilder, node: Node) -> Sequence[Value] | None:
    """A bound of one element is a scalar, whatever its shape, and does not add to the rank."""
    x, *bounds = node.input(0), *node.inputs[1:]
    misfits = [b for b in node.reads if b.has_shape and set(b.shape) == {1}]
    if not x.has_shape or all(bound.rank <= x.rank for bound in misfits):
        return None
    scalars = (scalar(builder, b) if b and b in misfits else b for b in bounds)
    return builder.replace(node, "Clip", [x, *scalars], node.attributes, node.version)


def _cropping_convolution(builder: GraphBuilder, node: Node) -> Sequence[Value] | None:
    """A negative pad leaves out that much of the input."""
    pads = node.attributes.get("pads", ())
    if min(pads, default=0) >= 0 or node.attributes["auto_pad"] not in ("", "NOTSET"):
        return None
    crops, axes = (min(pad, 0) for pad in pads), range(2, 2 + len(pads) // 2)
    x = builder.op("Pad", node.input(0), integers(builder, *crops), None, integers(builder, *axes))
    attributes = {**node.attributes, "pads": [max(pad, 0) for pad in pads]}
    return builder.replace(node, node.op_type, [x, *node.inputs[1:]], attributes, node.version)


def _float_stash(builder: GraphBuilder, node: Node) -> Sequence[Value] | None:
    """Some exporters write a stash_type of 0 for "none"."""
    if node.attributes.get("stash_type") != 0:
        return None
    attributes = {**node.attributes, "stash_type": 1}
    return builder.replace(node, node.op_type, node.inputs, attributes, node.version)


def _proper_ranks(builder: GraphBuilder, node: Node) -> Sequence[Value] | None:
    """A scalar or a vector may come with more axes, or fewer."""
    inputs = list(node.inputs)
    for position, rank in _RANKS[node.op_type].items():
        if (x := node.optional_input(position)) and x.has_shape and x.rank != rank:
            inputs[position] = reshaped(builder, x, -1) if rank else scalar(builder, x)
    return _with_inputs(builder, node, inputs)


def _with_inputs(
    builder: GraphBuilder, node: Node, inputs: list[Value | None]
) -> Sequence[Value] | None:
    if inputs == list(node.inputs):
        return None
    return builder.replace(node, node.op_type, inputs, node.attributes, node.version)


def _position_in_a_scalar(builder: GraphBuilder, node: Node) -> Sequence[Value] | None:
    """As in PyTorch, a scalar has the axis 0 or -1."""
    x = node.input(0)
    if x.has_shape and not x.rank and node.attributes["axis"] in (0, -1):
        return [builder.constant(0, np.int64)]
    return None


def row_gemm(builder: GraphBuilder, node: Node) -> Sequence[Value] | None:
    """A vector as A is one row."""
    return _with_inputs(builder, node, [reshaped(builder, node.input(0), 1, -1), *node.inputs[1:]])


def _single_token(builder: GraphBuilder, node: Node) -> Sequence[Value] | None:
    x = node.input(0)
    is_scalar = x.has_shape and not x.rank
    return _with_inputs(builder, node, [reshaped(builder, x, 1)]) if is_scalar else None


LAX_FORMS: dict[str, Callable[[GraphBuilder, Node], Sequence[Value] | None]] = {
    **dict.fromkeys(("ArgMax", "ArgMin"), _position_in_a_scalar),
    **dict.fromkeys(("Conv", "ConvInteger", "QLinearConv"), _cropping_convolution),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _float_stash),
    **dict.fromkeys(_RANKS, _proper_ranks),
    "Clip": _clip_of_a_scalar,
    "Concat": _concat_without_misfits,
    "TfIdfVectorizer": _single_token,
}

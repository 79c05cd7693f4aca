"""Old forms of ops, rewritten as today's, so that no provider needs to know them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ort_core.graph.nodes import Node, Value
from ort_core.loading.protos import schema_function
from ort_core.passes.lax_forms import LAX_FORMS, row_gemm
from ort_core.passes.peepholes import shorten
from ort_core.shapes.math_rules import REDUCTIONS

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder

REPLACED = {"Scatter": "ScatterElements", "Upsample": "Resize"}  # deprecated ops, by their heirs
# The version at which attributes became inputs, and those attributes in the inputs' order.
_MOVED_TO_INPUTS: dict[str, tuple[int, tuple[str, ...]]] = {
    **dict.fromkeys(REDUCTIONS, (18, ("axes",))),
    "ReduceSum": (13, ("axes",)),
    "Squeeze": (13, ("axes",)),
    "Unsqueeze": (13, ("axes",)),
    "Reshape": (5, ("shape",)),
    "Split": (13, ("split",)),
    "Slice": (10, ("starts", "ends", "axes")),
    "Pad": (11, ("pads", "value")),
    "Clip": (11, ("min", "max")),
    "TopK": (10, ("k",)),
    "Upsample": (9, ("scales",)),
}


def upgrade(builder: GraphBuilder, node: Node) -> Sequence[Value] | None:
    """Add the current form of `node` and return its outputs, or None if it is current."""
    if node.domain or node.function:
        return None
    version, names = _MOVED_TO_INPUTS.get(node.op_type, (0, ()))
    if node.version < version:
        moved = [_as_input(builder, node, name) for name in names]
        kept = {name: value for name, value in node.attributes.items() if name not in names}
        return builder.replace(node, node.op_type, [node.input(0), *moved], kept, version)
    if node.op_type in ("Softmax", "LogSoftmax", "Hardmax") and node.version < 13:
        return _flattening_softmax(builder, node)
    if node.op_type == "Upsample" or (node.op_type == "Resize" and node.version < 11):
        return _early_resize(builder, node)
    if node.op_type == "DFT" and node.version < 20:
        inputs = [
            node.input(0),
            node.optional_input(1),
            builder.constant(node.attributes["axis"], np.int64),
        ]
        kept = {name: value for name, value in node.attributes.items() if name != "axis"}
        return builder.replace(node, "DFT", inputs, kept, 20)
    if node.op_type == "Scatter":
        return builder.replace(node, REPLACED["Scatter"], node.inputs, node.attributes, 13)
    if rewrite := _REWRITES.get(node.op_type):
        return rewrite(builder, node)
    return shorten(builder, node)


def _as_input(builder: GraphBuilder, node: Node, name: str) -> Value | None:
    value: Any = node.attributes.get(name)
    if value is None:
        return None
    if isinstance(value, float):
        return builder.constant(value, like=node.input(0))
    return builder.constant(np.atleast_1d(value), np.float32 if name == "scales" else np.int64)


def _flattening_softmax(builder: GraphBuilder, node: Node) -> Sequence[Value]:
    """Before version 13 these ops worked on all the axes from `axis` on."""
    x, axis = node.input(0), node.attributes["axis"]
    if axis == -1 or (x.has_shape and axis == x.rank - 1):
        return builder.replace(node, node.op_type, [x], {"axis": -1}, 13)
    flat = builder.op("Flatten", x, axis=axis)
    (rows,) = builder.replace(node, node.op_type, [flat], {"axis": -1}, 13)
    return [builder.op("Reshape", rows, builder.op("Shape", x), allowzero=1)]


def _early_resize(builder: GraphBuilder, node: Node) -> Sequence[Value]:
    """The nearest_mode "simple" rounds up where an axis shrinks, and down elsewhere."""
    scales = node.input(1)
    grows = node.op_type == "Upsample" or (
        scales.constant is not None and (scales.array >= 1).all()
    )
    attributes = {
        "mode": node.attributes["mode"].removeprefix("bi"),
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "floor" if grows else "simple",
    }
    return builder.replace(node, "Resize", [node.input(0), None, scales], attributes, 13)


def _general_gemm(builder: GraphBuilder, node: Node) -> Sequence[Value] | None:
    """From version 29 on A may have any rank. Providers see a Gemm of matrices only."""
    a = node.input(0)
    if not a.has_shape or a.rank == 2:
        return None
    if node.version < 29:
        return row_gemm(builder, node) if a.rank == 1 else None
    body = schema_function(node)
    return builder.inline(body, node.inputs, rename=True) if body else None


def _early_batch_normalization(builder: GraphBuilder, node: Node) -> Sequence[Value] | None:
    """Before version 14 it trains if it has statistics as outputs, the batch's own among them."""
    kept = {name: value for name, value in node.attributes.items() if name != "spatial"}
    if node.version == 7 and node.attributes["spatial"]:
        return builder.replace(node, node.op_type, node.inputs, kept, 9)
    if node.version != 9 or len(node.outputs) == 1:
        return None
    three = replace(node, outputs=(*node.outputs, Value(""))[:3])
    results = builder.replace(three, node.op_type, node.inputs, kept | {"training_mode": 1}, 15)
    _, *own = builder.ops(node.op_type, *node.inputs, outputs=3, momentum=0.0, training_mode=1)
    return [*results, *own][: len(node.outputs)]


_REWRITES = {**LAX_FORMS, "BatchNormalization": _early_batch_normalization, "Gemm": _general_gemm}

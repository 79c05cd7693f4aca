"""Each product with weights as one Conv, ConvTranspose or Gemm with a bias.

Whatever is folded into a product is one rounding fewer.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import Array
from ort_core.passes.builder import OPSET, GraphBuilder, Policy
from ort_core.quantize.op_kinds import (
    GEMM_ATTRIBUTES,
    has_weights,
    is_real,
    output_channels,
    scalar,
)
from ort_core.quantize.products import rescaled


def folded(graph: Graph, policy: Policy) -> Graph:
    nodes: list[Node] = []
    absorbed: set[Node] = set()
    for node in graph.nodes:
        if node in absorbed:
            continue
        if (product := _with_bias(node)) is None:
            nodes.append(_plain_arithmetic(node))
            continue
        y = node.output
        axis = y.rank - 1 if product.op_type == "Gemm" else 1
        while (after := graph.only_consumer(y)) and (affine := _affine(after, y, axis)):
            product, y = rescaled(product, outputs=affine[0], shift=affine[1]), after.output
            absorbed.add(after)
        product = replace(product, outputs=(y,))
        nodes += _on_rows(product, policy) if axis > 1 else [product]
    builder = GraphBuilder(replace(policy, settled=True))
    outputs = builder.inline(replace(graph, nodes=tuple(nodes)), graph.inputs)
    return builder.finish(graph.inputs, outputs)


def _with_bias(node: Node) -> Node | None:
    """A MatMul becomes a Gemm, whose input may for now have any rank."""
    if not node.is_op("Conv", "ConvTranspose", "Gemm", "MatMul") or node.attributes.get("transA"):
        return None
    x, w, *rest = node.reads
    if any(value.constant is None for value in (w, *rest)) or not (x.has_shape and x.rank > 1):
        return None
    if not (is_real(w) and w.array.size and node.output.has_shape):
        return None
    bias = rest[0].array if rest else np.zeros(1, np.float32)
    if node.is_op("Gemm", "MatMul"):
        if w.rank != 2 or bias.shape[:-1] not in ((), (1,)):
            return None
        given = node.attributes
        matrix = (w.array if given.get("transB") else w.array.T) * np.float32(given.get("alpha", 1))
        w, bias = Value.of(matrix, name=w.name), bias.ravel() * np.float32(given.get("beta", 1))
        node = Node("Gemm", (x, w), node.outputs, GEMM_ATTRIBUTES, node.name, version=13)
    name = rest[0].name if rest else f"{node.name}/bias"
    bias = np.broadcast_to(bias, output_channels(node))
    node = replace(node, inputs=(x, w, Value.of(bias, name=name)))
    return node if has_weights(node) else None


def _affine(node: Node, x: Value, axis: int) -> tuple[Array, Array] | None:
    """The factor and the shift of each channel, if `node` does no more to `x` than that."""
    others = [value for value in node.reads if value is not x]
    if len(others) != len(node.reads) - 1 or any(value.constant is None for value in others):
        return None
    if node.is_op("BatchNormalization") and axis == 1 and len(node.outputs) == 1:
        scale, bias, mean, variance = (value.array.astype(np.float32) for value in others)
        factor = scale / np.sqrt(variance + np.float32(node.attributes["epsilon"]))
        return factor, bias - mean * factor
    if not node.is_op("Add", "Mul", "Sub", "Div") or node.output.type != x.type:
        return None
    constant = others[0].array
    shape = (1,) * (x.rank - constant.ndim) + constant.shape
    if shape[axis] != constant.size or not np.isfinite(constant).all():
        return None
    vector, one, is_first = constant.ravel(), np.ones(1, np.float32), node.inputs[0] is x
    match node.op_type:
        case "Add":
            return one, vector
        case "Sub":
            return (one, -vector) if is_first else (-one, vector)
        case "Mul":
            return vector, 0 * one
    return (1 / vector, 0 * one) if is_first and vector.all() else None


def _on_rows(gemm: Node, policy: Policy) -> list[Node]:
    """A Gemm takes matrices only. The result has the name that the model gave it."""
    x, w, bias = gemm.reads
    builder = GraphBuilder(replace(policy, settled=True), gemm.name)
    rows = builder.op("Flatten", x, axis=x.rank - 1)
    template = replace(gemm, outputs=(Value(f"{gemm.output.name}/rows"),))
    (y,) = builder.replace(template, "Gemm", [rows, w, bias], GEMM_ATTRIBUTES, 13)
    leading = builder.op("Shape", x, end=-1)
    shape = builder.op("Concat", leading, builder.constant(w.fixed_shape[:1], np.int64), axis=0)
    name = f"{gemm.name}/Reshape"
    last = Node("Reshape", (y, shape), gemm.outputs, {"allowzero": 0}, name, version=14)
    return [*builder.finish([x], [y, shape]).nodes, last]


def _plain_arithmetic(node: Node) -> Node:
    """A constant factor comes second, a constant divisor is a factor, and adding 0 is nothing."""
    if not (node.is_op("Add", "Div", "Mul") and is_real(node.output)):
        return node
    x, c = node.reads
    if x.constant is not None and node.op_type != "Div":
        x, c = c, x
    if c.constant is None:
        return node
    if node.op_type == "Div" and (abs(c.array) > 1e-30).all():
        return replace(node, op_type="Mul", inputs=(x, Value.of(1 / c.array, name=c.name)))
    if node.op_type == "Add" and scalar(c) == 0 and x.has_shape and x.type == node.output.type:
        return Node("Identity", (x,), node.outputs, name=node.name, version=OPSET)
    return replace(node, inputs=(x, c))

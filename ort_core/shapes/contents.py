"""Shape arithmetic: the elements of small integer tensors, as symbolic dimensions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.dims import Dim, max_dim, min_dim, product, provably_at_least
from ort_core.graph.nodes import Node, Value
from ort_core.graph.types import Array, TensorType, ValueType
from ort_core.shapes.inference import Inference, fixed_integers
from ort_core.shapes.layout_rules import axis_slices, permutation

MAX_ELEMENTS = 64
_DTYPES = (np.int64, np.int32, np.bool_)


def _divide(a: Dim, b: Dim) -> Dim:
    if not (provably_at_least(a, 0) and provably_at_least(b, 1)):
        raise Unsupported("truncation and flooring may differ")
    return a // b


def _equal(a: Dim, b: Dim) -> bool:
    if a != b and not (provably_at_least(a, b + 1) or provably_at_least(b, a + 1)):
        raise Unsupported("the comparison depends on the run")
    return a == b


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Div": _divide,
    "Mod": lambda a, b: a - _divide(a, b) * b,
    "Min": min_dim,
    "Max": max_dim,
    "Equal": _equal,
    "Where": lambda condition, a, b: a if condition else b,
}


def infer_content(infer: Inference, result: ValueType) -> Array | None:
    """The elements of the node's only output, where shapes alone decide them."""
    if not isinstance(result, TensorType) or result.shape is None or result.dtype not in _DTYPES:
        return None
    sizes = [dim for dim in result.shape if isinstance(dim, int)]
    if len(sizes) < len(result.shape) or math.prod(sizes) > MAX_ELEMENTS or infer.node.domain:
        return None
    try:
        elements = _elements(infer, result)
    except (Unsupported, IndexError, TypeError):
        return None
    return np.array(elements, object).reshape(sizes)


def _elements(infer: Inference, result: TensorType) -> Any:
    node = infer.node
    first, attributes = node.input(0), node.attributes
    match node.op_type:
        case "Shape":
            return first.shape[attributes.get("start") : attributes.get("end")]
        case "Size":
            return product(first.shape)
        case "Cast" if result.dtype != np.bool_:
            return _objects(first)
        case "Reshape" | "Squeeze" | "Unsqueeze" | "Flatten":
            return _objects(first)
        case "Transpose":
            return _objects(first).transpose(permutation(node))
        case "Concat":
            return np.concatenate([_objects(v) for v in node.reads], attributes["axis"])
        case "Gather":
            return _objects(first).take(fixed_integers(node.input(1)), attributes["axis"])
        case "Slice":
            return _sliced(infer, _objects(first))
        case "ReduceProd" if first.rank == 1 and not attributes["noop_with_empty_axes"]:
            return product(_objects(first))
        case name if name in _ELEMENTWISE:
            return _elementwise(node, _ELEMENTWISE[name])
    raise Unsupported("it is not shape arithmetic")


def _elementwise(node: Node, function: Callable[..., Any]) -> list[Dim]:
    operands = np.broadcast_arrays(*map(_objects, node.reads))
    return [function(*items) for items in zip(*(operand.flat for operand in operands), strict=True)]


def _sliced(infer: Inference, elements: Array) -> Array:
    for part in axis_slices(infer):
        if not (isinstance(part.start, int) and isinstance(part.length, int)):
            raise Unsupported("the bounds depend on the run")
        elements = elements.take(part.start + part.step * np.arange(part.length), part.axis)
    return elements


def _objects(value: Value) -> Array:
    if value.content is not None:
        return value.content
    if value.dtype not in _DTYPES or value.array.size > MAX_ELEMENTS:
        raise Unsupported("it is not a shape")
    return value.array.astype(object)

"""Shape arithmetic: the elements of small integer tensors, as symbolic dimensions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.dims import Atom, Dim, max_dim, min_dim, product, provably_at_least, terms_of
from ort_core.graph.nodes import Value
from ort_core.graph.types import Array, DType, TensorType, ValueType
from ort_core.shapes.inference import INT64, Inference, fixed_integers
from ort_core.shapes.layout_rules import axis_slices, permutation

MAX_ELEMENTS = 64
_DTYPES = (np.int64, np.int32, np.bool_)

# Arithmetic that could wrap around at the largest size is guarded, or else left to a run. A count
# in 64 bits needs that only to be divided or compared: a run refuses any other use of one so large.
_GROWING = ("Add", "Cast", "Mul", "Neg", "ReduceProd", "Sub")
_USUAL_SIZE, _LARGEST_SIZE = 1 << 14, 1 << 28
_LARGEST_FACTOR = 1 << 24  # of a count of elements. A hash has larger ones
_MAX_TERMS, _MAX_DEPTH = 64, 100
_ATOM_MAGNITUDES = {size: WeakKeyDictionary[Atom, float]() for size in (_USUAL_SIZE, _LARGEST_SIZE)}


def _divide(a: Dim, b: Dim) -> Dim:
    if not (provably_at_least(a, 0) and provably_at_least(b, 1)):
        raise Unsupported("truncation and flooring may differ")
    return a // b


def _equal(a: Dim, b: Dim) -> bool:
    if a != b and not (provably_at_least(a, b + 1) or provably_at_least(b, a + 1)):
        raise Unsupported("the comparison depends on the run")
    return a == b


def _less(a: Dim, b: Dim) -> bool:
    if not (provably_at_least(a, b) or provably_at_least(b, a + 1)):
        raise Unsupported("the comparison depends on the run")
    return not provably_at_least(a, b)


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
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": lambda a, b: not _less(b, a),
    "GreaterOrEqual": lambda a, b: not _less(a, b),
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
    content = np.array(elements, object).reshape(sizes)
    may_wrap = infer.node.op_type in _GROWING and result.dtype != np.bool_
    if may_wrap and not all(_fits(infer, dim, result.dtype) for dim in content.flat):
        return None
    return content


def _fits(infer: Inference, dim: Dim, dtype: DType) -> bool:
    """Whether `dim` is short and, for sizes that real tensors have, does not wrap around."""
    limits = np.iinfo(dtype)
    if isinstance(dim, int):
        return bool(limits.min <= dim <= limits.max)
    terms = terms_of(dim)
    if len(terms) > _MAX_TERMS or any(m.count(atom) > 2 for m in terms for atom in m):
        return False
    if _magnitude(dim, _USUAL_SIZE) > 2**63:
        return False
    is_count = dtype == np.int64 and max(map(abs, terms.values())) <= _LARGEST_FACTOR
    return is_count or _never_wraps(infer, dim, dtype)


def _never_wraps(infer: Inference, dim: Dim, dtype: DType) -> bool:
    limits = np.iinfo(dtype)
    if isinstance(dim, int) or _magnitude(dim, _LARGEST_SIZE) <= limits.max:
        return True
    return infer.likely_at_least(limits.max, dim) and infer.likely_at_least(dim, limits.min)


def _magnitude(dim: Dim, size: int, depth: int = 0) -> float:
    """A bound on the absolute value of `dim`, if no symbol exceeds `size`."""
    total, known = 0.0, _ATOM_MAGNITUDES[size]
    for monomial, coefficient in terms_of(dim).items():
        for atom in monomial:
            if atom not in known:
                parts = (_magnitude(part, size, depth + 1) for part in atom.arguments)
                bound = max(parts, default=size) if depth < _MAX_DEPTH else math.inf
                known[atom] = min(bound, max(map(abs, atom.bounds)))
        total += min(abs(coefficient), 2**64) * math.prod(known[atom] for atom in monomial)
    return total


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
            return _elementwise(infer, _ELEMENTWISE[name])
    raise Unsupported("it is not shape arithmetic")


def _elementwise(infer: Inference, function: Callable[..., Any]) -> list[Dim]:
    node = infer.node
    if node.op_type not in (*_GROWING, "Where"):
        dims = (dim for value in node.reads for dim in _objects(value).flat)
        if not all(_never_wraps(infer, dim, INT64) for dim in dims):
            raise Unsupported("an operand may have wrapped around")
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

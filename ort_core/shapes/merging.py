"""Combining and loosening types."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ort_core.graph.dims import Dim, symbol
from ort_core.graph.types import TensorType, ValueType


def map_dims(of: ValueType, change: Callable[[Dim], Dim]) -> ValueType:
    """Change each dimension of a tensor. The elements of containers keep only their dtype."""
    if isinstance(of, TensorType):
        return of if of.shape is None else TensorType(of.dtype, tuple(map(change, of.shape)))
    return without_shape(of)


def without_shape(of: ValueType) -> ValueType:
    if isinstance(of, TensorType):
        return TensorType(of.dtype, None)
    return of and replace(of, element=without_shape(of.element))


def with_own_symbols(of: ValueType) -> ValueType:
    """Each free axis gets a new symbol."""
    return map_dims(of, lambda dim: dim if isinstance(dim, int) else symbol(repr(dim)))


def either(a: ValueType, b: ValueType) -> ValueType:
    """What is known of a value that has one type or the other."""
    if not (isinstance(a, TensorType) and isinstance(b, TensorType)):
        return without_shape(a) if without_shape(a) == without_shape(b) else None
    dtype = b.dtype if a.dtype is None else a.dtype
    if b.dtype is not None and b.dtype != dtype:
        raise ValueError(f"one value is both {a.dtype} and {b.dtype}")
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return TensorType(dtype, None)
    pairs = zip(a.shape, b.shape, strict=True)
    return TensorType(dtype, tuple(x if x == y else symbol("?") for x, y in pairs))


def refined(inferred: ValueType, known: ValueType) -> ValueType:
    """`inferred`, with its gaps filled from `known`, whose symbols mean nothing here."""
    if inferred is None:
        return with_own_symbols(known)
    if not (isinstance(inferred, TensorType) and isinstance(known, TensorType)):
        return inferred
    dtype = known.dtype if inferred.dtype is None else inferred.dtype
    if inferred.shape is None:
        return with_own_symbols(TensorType(dtype, known.shape))
    return inferred if dtype is inferred.dtype else TensorType(dtype, inferred.shape)

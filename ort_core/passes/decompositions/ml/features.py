"""Scaling, imputing and selecting numeric features."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ort_core.graph.nodes import Value
from ort_core.passes.decompositions.shorthand import cast, integers, reshaped, size_of, sliced
from ort_core.passes.decompositions.table import ML, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


@decompositions.register("Scaler", domain=ML)
def scaler(
    g: GraphBuilder, x: Value, *, offset: tuple[float, ...] = (), scale: tuple[float, ...] = ()
) -> Value:
    x = x if x.dtype == np.float64 else cast(g, x, np.float32)
    centred = g.op("Sub", x, _per_feature(g, offset or (0,), x))
    return cast(g, g.op("Mul", centred, _per_feature(g, scale or (1,), x)), np.float32)


def _per_feature(g: GraphBuilder, values: Sequence[float], x: Value) -> Value:
    return g.constant(values[0] if len(values) == 1 else values, like=x)


@decompositions.register("Normalizer", domain=ML)
def normalizer(g: GraphBuilder, x: Value, *, norm: str) -> Value:
    if norm not in ("MAX", "L1", "L2"):
        raise ValueError(f"the norm is {norm!r}, not MAX, L1 or L2")
    x = cast(g, x, np.float32)
    size = g.op("ReduceMax" if norm == "MAX" else f"Reduce{norm}", x, integers(g, -1))
    is_zero = g.op("Equal", size, g.constant(0, like=x))
    return g.op("Div", x, g.op("Where", is_zero, g.constant(1, like=x), size))


@decompositions.register("Binarizer", domain=ML)
def binarizer(g: GraphBuilder, x: Value, *, threshold: float) -> Value:
    real = x if x.dtype.kind == "f" else cast(g, x, np.float64)
    return cast(g, g.op("Greater", real, g.constant(threshold, like=real)), x.dtype)


@decompositions.register("Imputer", domain=ML)
def imputer(
    g: GraphBuilder,
    x: Value,
    *,
    imputed_value_floats: tuple[float, ...] = (),
    imputed_value_int64s: tuple[int, ...] = (),
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Value:
    if not (imputed := imputed_value_floats or imputed_value_int64s):
        raise ValueError("it has no value to impute")
    replaced = replaced_value_float if imputed_value_floats else replaced_value_int64
    is_nan = math.isnan(replaced)
    is_missing = g.op("IsNaN", x) if is_nan else g.op("Equal", x, g.constant(replaced, like=x))
    return g.op("Where", is_missing, _per_feature(g, imputed, x), x)


@decompositions.register("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(g: GraphBuilder, x: Value, indices: Value) -> Value:
    """As in onnxruntime, a vector gives a matrix of one row."""
    chosen = g.op("Gather", x, reshaped(g, indices, -1), axis=-1)
    return g.op("Expand", chosen, integers(g, 1, 1))


@decompositions.register("FeatureVectorizer", domain=ML)
def feature_vectorizer(g: GraphBuilder, *inputs: Value, inputdimensions: tuple[int, ...]) -> Value:
    """Each input is cut, or padded with zeros, to its stated width."""
    parts = []
    for x, width in zip(inputs, inputdimensions, strict=True):
        rows = g.op("Flatten", x, axis=0 if x.has_shape and x.rank == 1 else 1)
        rows = sliced(g, cast(g, rows, np.float32), 1, 0, width)
        if rows.has_shape and rows.shape[1] == width:
            parts.append(rows)
        else:
            missing = g.op("Sub", integers(g, width), size_of(g, rows, 1))
            parts.append(g.op("Pad", rows, integers(g, 0, 0, 0, missing)))
    return g.op("Concat", *parts, axis=1)

"""From a classifier's or a regressor's raw scores to its outputs."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ort_core.graph.nodes import Node, Value
from ort_core.graph.types import Array
from ort_core.passes.decompositions.shorthand import cast, integers, plus, reshaped, size_of, times

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


def as_rows(g: GraphBuilder, x: Value, dtype: Any = np.float32) -> Value:
    """The input as a matrix. A vector is one row."""
    if not x.has_shape or x.rank != 2:
        x = reshaped(g, x, -1, size_of(g, x, -1))
    return cast(g, x, dtype)


def class_labels(node: Node) -> Array:
    attributes = node.attributes
    if strings := attributes.get("classlabels_strings"):
        return np.array(strings, object)
    if numbers := attributes.get("classlabels_ints") or attributes.get("classlabels_int64s"):
        return np.array(numbers, np.int64)
    raise ValueError("it has no class labels")


def best_label(g: GraphBuilder, scores: Value, labels: Array) -> Value:
    return _label_at(g, g.op("ArgMax", scores, axis=1, keepdims=0), labels)


def binary_label(g: GraphBuilder, column: Value, threshold: float, labels: Array) -> Value:
    """The second label where the only score is above `threshold`, and otherwise the first."""
    score = g.op("Squeeze", column, integers(g, 1))
    is_second = g.op("Greater", score, g.constant(threshold, like=score))
    return _label_at(g, cast(g, is_second, np.int64), labels)


def _label_at(g: GraphBuilder, index: Value, labels: Array) -> Value:
    if labels.tolist() == list(range(len(labels))):
        return index
    return g.op("Gather", g.constant(labels), index)


def both_classes(g: GraphBuilder, column: Value, transform: str, is_probability: bool) -> Value:
    """Two columns from the score of the second class. As in onnxruntime, no Softmax applies."""
    total = float(is_probability and transform != "LOGISTIC")
    pair = g.op("Mul", column, g.constant([-1, 1], like=column))
    pair = plus(g, pair, g.constant([total, 0], like=column) if total else None)
    return pair if transform.startswith("SOFTMAX") else transformed(g, pair, transform)


def transformed(g: GraphBuilder, scores: Value, transform: str) -> Value:
    match transform:
        case "NONE":
            return scores
        case "LOGISTIC":
            return g.op("Sigmoid", scores)
        case "SOFTMAX":
            return g.op("Softmax", scores, axis=1)
        case "SOFTMAX_ZERO":
            is_zero = g.op("LessOrEqual", g.op("Abs", scores), g.constant(1e-7, like=scores))
            kept = g.op("Where", is_zero, g.constant(-np.inf, like=scores), scores)
            return g.op("Softmax", kept, axis=1)
        case "PROBIT":
            return _probit(g, scores)
    raise ValueError(f"{transform!r} is not a post_transform")


def _probit(g: GraphBuilder, p: Value) -> Value:
    """By Winitzki's approximation of the inverse of erf, which onnx and onnxruntime both use."""
    shape_parameter, one = 0.147, g.constant(1, like=p)
    x = g.op("Sub", times(g, p, 2), one)
    log = g.op("Log", g.op("Mul", g.op("Sub", one, x), g.op("Add", one, x)))
    middle = plus(g, times(g, log, 0.5), g.constant(2 / (math.pi * shape_parameter), like=p))
    square = plus(g, g.op("Mul", middle, middle), times(g, log, -1 / shape_parameter))
    size = g.op("Sqrt", g.op("Sub", g.op("Sqrt", square), middle))
    return times(g, g.op("Mul", g.op("Sign", x), size), math.sqrt(2))

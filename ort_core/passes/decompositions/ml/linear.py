"""Linear models and support vector machines, as matrix products."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ort_core.graph.nodes import Node, Value
from ort_core.graph.types import Array
from ort_core.passes.decompositions.ml.scores import (
    as_rows,
    best_label,
    binary_label,
    both_classes,
    class_labels,
    transformed,
)
from ort_core.passes.decompositions.shorthand import plus, times
from ort_core.passes.decompositions.table import INNER, ML, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder

Floats = tuple[float, ...]


def _matrix(values: Floats, rows: int, what: str) -> Array:
    if rows < 1 or len(values) % rows:
        raise ValueError(f"its {len(values)} {what} do not make {rows} rows")
    return np.array(values, np.float32).reshape(rows, len(values) // rows)


def _affine(g: GraphBuilder, x: Value, weights: Array, offsets: Any = ()) -> Value:
    """`weights` has a row for each result."""
    bias = g.constant(offsets, np.float32) if len(offsets) else None
    return g.op("Gemm", as_rows(g, x), g.constant(weights.T.copy(), np.float32), bias)


@decompositions.register("LinearRegressor", domain=ML)
def linear_regressor(
    g: GraphBuilder,
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    targets: int,
    post_transform: str,
) -> Value:
    scores = _affine(g, x, _matrix(coefficients, targets, "coefficients"), intercepts)
    return transformed(g, scores, post_transform)


@decompositions.register("LinearClassifier", domain=ML)
def linear_classifier(
    g: GraphBuilder,
    x: Value,
    *,
    node: Node,
    coefficients: Floats,
    intercepts: Floats = (),
    post_transform: str,
) -> list[Value]:
    labels = class_labels(node)
    weights = _matrix(coefficients, len(intercepts) or len(labels), "coefficients")
    scores = _affine(g, x, weights, intercepts)
    if len(weights) == 1 and len(labels) == 2:
        pair = both_classes(g, scores, post_transform, is_probability=True)
        return [binary_label(g, scores, 0, labels), pair]
    if len(weights) > len(labels):
        raise ValueError(f"it has {len(weights)} scores for {len(labels)} labels")
    return [best_label(g, scores, labels), transformed(g, scores, post_transform)]


def _decisions(g: GraphBuilder, x: Value, node: Node, weights: Array, offsets: Floats) -> Value:
    """Weighted sums of the kernel's values. `weights` has a column for each support vector."""
    listed = node.attributes.get("support_vectors", ())
    vectors = _matrix(listed, weights.shape[1], "support vector elements")
    gamma, offset, degree = node.attributes.get("kernel_params") or (0.0, 0.0, 0.0)
    match kind := node.attributes["kernel_type"]:
        case "LINEAR":
            return _affine(g, x, weights.astype(np.float64) @ vectors, offsets)
        case "RBF":
            distances = g.op("SquaredDistances", as_rows(g, x), g.constant(vectors), domain=INNER)
            similarities = g.op("Exp", times(g, distances, -gamma))
        case "POLY":
            products = _affine(g, x, gamma * vectors, [offset])
            similarities = g.op("Pow", products, g.constant(degree, np.float32))
        case "SIGMOID":
            similarities = g.op("Tanh", _affine(g, x, gamma * vectors, [offset]))
        case _:
            raise ValueError(f"{kind!r} is not a kernel_type")
    return _affine(g, similarities, weights, offsets)


@decompositions.register("SVMRegressor", domain=ML)
def svm_regressor(
    g: GraphBuilder,
    x: Value,
    *,
    node: Node,
    coefficients: Floats,
    rho: Floats,
    n_supports: int,
    one_class: int,
    post_transform: str,
) -> Value:
    row = _matrix(coefficients, 1, "coefficients")
    scores = _decisions(g, x, node, row, rho[:1]) if n_supports else _affine(g, x, row, rho[:1])
    if one_class:
        zero, inside, outside = (g.constant(number, np.float32) for number in (0, 1, -1))
        return g.op("Where", g.op("Greater", scores, zero), inside, outside)
    return transformed(g, scores, post_transform)


@decompositions.register("SVMClassifier", domain=ML)
def svm_classifier(
    g: GraphBuilder,
    x: Value,
    *,
    node: Node,
    coefficients: Floats,
    rho: Floats,
    vectors_per_class: tuple[int, ...] = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    post_transform: str,
) -> list[Value]:
    labels = class_labels(node)
    if not sum(vectors_per_class):
        scores = _affine(g, x, _matrix(coefficients, len(labels), "coefficients"), rho[:1])
        return [best_label(g, scores, labels), transformed(g, scores, post_transform)]
    classes, dual = len(labels), _matrix(coefficients, len(labels) - 1, "coefficients")
    if len(vectors_per_class) != classes or sum(vectors_per_class) != dual.shape[1]:
        raise ValueError("vectors_per_class does not fit the labels and the coefficients")
    if len(rho) < (pairs := math.comb(classes, 2)):
        raise ValueError(f"rho has {len(rho)} values for {pairs} pairs of classes")
    # One classifier for each pair of classes. A positive score is a vote for the first.
    first, second = (side[:, None] for side in np.triu_indices(classes, 1))
    owner, each = np.arange(classes).repeat(vectors_per_class), np.arange(classes)
    weights = dual[second[:, 0] - 1] * (owner == first) + dual[first[:, 0]] * (owner == second)
    scores = _decisions(g, x, node, weights, rho[:pairs])
    wins = g.op("Greater", scores, g.constant(0, np.float32))
    votes = _affine(g, wins, ((each == first).astype(int) - (each == second)).T, each)
    label = best_label(g, votes, labels)
    if prob_a:
        slopes, offsets = (
            g.constant(-np.array(values[:pairs], np.float32)) for values in (prob_a, prob_b)
        )
        chances = g.op("Sigmoid", plus(g, g.op("Mul", scores, slopes), offsets))
        scores = g.op("PairwiseCoupling", chances, domain=INNER, classes=classes)
    elif classes == 2:
        return [label, both_classes(g, scores, post_transform, post_transform != "NONE")]
    return [label, transformed(g, scores, post_transform)]

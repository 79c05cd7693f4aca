"""Tree ensembles: one inner op, TreeScores, walks the trees, and plain ops do the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ort_core.graph.nodes import Node, Value
from ort_core.passes.decompositions.ml.scores import (
    as_rows,
    best_label,
    binary_label,
    both_classes,
    class_labels,
    transformed,
)
from ort_core.passes.decompositions.shorthand import cast, plus, sliced
from ort_core.passes.decompositions.table import INNER, ML, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder

_TRANSFORMS = dict(enumerate(["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]))
_AGGREGATES = dict(enumerate(["AVERAGE", "SUM", "MIN", "MAX"]))


@decompositions.register("TreeEnsemble", domain=ML)
def tree_ensemble(
    g: GraphBuilder,
    x: Value,
    *,
    node: Node,
    n_targets: int,
    tree_roots: tuple[int, ...],
    nodes_featureids: tuple[int, ...],
    aggregate_function: int,
    post_transform: int,
) -> Value:
    if aggregate_function not in _AGGREGATES or post_transform not in _TRANSFORMS:
        raise ValueError("aggregate_function or post_transform is out of range")
    rows = as_rows(g, x, np.float64 if x.dtype == np.float64 else np.float32)
    aggregate = _AGGREGATES[aggregate_function]
    scores = _scores(g, rows, node.attributes, nodes_featureids, n_targets, aggregate)
    if aggregate == "AVERAGE":
        scores = g.op("Div", scores, g.constant(len(tree_roots), like=scores))
    return cast(g, transformed(g, scores, _TRANSFORMS[post_transform]), x.dtype)


@decompositions.register("TreeEnsembleRegressor", domain=ML)
def regressor(
    g: GraphBuilder,
    x: Value,
    *,
    node: Node,
    n_targets: int,
    aggregate_function: str,
    post_transform: str,
) -> Value:
    scores = _listed_scores(g, x, node, "target_", n_targets, aggregate_function)
    return transformed(g, scores, post_transform)


@decompositions.register("TreeEnsembleClassifier", domain=ML)
def classifier(
    g: GraphBuilder, x: Value, *, node: Node, class_ids: tuple[int, ...], post_transform: str
) -> list[Value]:
    labels, scored = class_labels(node), set(class_ids)
    if len(labels) != 2 or len(scored) != 1:
        scores = _listed_scores(g, x, node, "class_", len(labels), "SUM")
        return [best_label(g, scores, labels), transformed(g, scores, post_transform)]
    # One score stands for the second class. With no negative weight it is a probability,
    # unless a logistic function is still to make one of it.
    lowest = np.min(_numbers(node, "class_weights"), initial=0)
    is_probability = bool(lowest >= 0) and post_transform != "LOGISTIC"
    is_column = scored == {0} and len(_numbers(node, "base_values")) < 2
    scores = _listed_scores(g, x, node, "class_", 1 if is_column else 2, "SUM")
    column = sliced(g, scores, 1, class_ids[0], class_ids[0] + 1)
    label = binary_label(g, column, is_probability / 2, labels)
    if is_column:
        return [label, both_classes(g, column, post_transform, is_probability)]
    return [label, transformed(g, scores, post_transform)]


def _numbers(node: Node, name: str) -> Any:
    return node.attributes.get(f"{name}_as_tensor", node.attributes.get(name, ()))


def _listed_scores(
    g: GraphBuilder, x: Value, node: Node, prefix: str, columns: int, aggregate: str
) -> Value:
    """The scores of the two older ops, which list leaves among the nodes."""
    attributes = {k.replace(prefix, "leaf_"): value for k, value in node.attributes.items()}
    attributes["nodes_values"] = thresholds = _numbers(node, "nodes_values")
    attributes["leaf_weights"] = _numbers(node, f"{prefix}weights")
    is_wide = np.float64 in (x.dtype, getattr(thresholds, "dtype", np.float32))
    tests = zip(
        attributes.get("nodes_featureids", ()), attributes.get("nodes_modes", ()), strict=True
    )
    features = [feature for feature, mode in tests if mode != "LEAF"]
    rows = as_rows(g, x, np.float64 if is_wide else np.float32)
    scores = _scores(g, rows, attributes, features, columns, aggregate)
    if aggregate == "AVERAGE":
        trees = len(set(attributes.get("nodes_treeids", ())))
        scores = g.op("Div", scores, g.constant(trees, like=scores))
    if len(base := np.ravel(_numbers(node, "base_values"))):
        padded = np.pad(base, (0, max(columns - len(base), 0)))
        scores = plus(g, scores, g.constant(padded, like=scores))
    return cast(g, scores, np.float32)


def _scores(
    g: GraphBuilder,
    rows: Value,
    attributes: Mapping[str, Any],
    features: Sequence[int],
    columns: int,
    aggregate: str,
) -> Value:
    if aggregate not in _AGGREGATES.values():
        raise ValueError(f"{aggregate!r} is not an aggregate_function")
    prefixes = ("nodes_", "leaf_", "tree_", "membership_")
    trees = {name: value for name, value in attributes.items() if name.startswith(prefixes)}
    return g.op(
        "TreeScores",
        rows,
        domain=INNER,
        features=max(features, default=-1) + 1,
        columns=columns,
        aggregate="SUM" if aggregate == "AVERAGE" else aggregate,
        **trees,
    )

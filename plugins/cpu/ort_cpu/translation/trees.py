"""Tree ensembles."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Array, Unsupported, Value
from ort_core.provider import expr as e
from ort_cpu.array.ml.forest import Forest, Mode, read_forest
from ort_cpu.codegen.values import F32, I32, U32
from ort_cpu.kernels.trees import NODE_BYTES
from ort_cpu.translation.translator import Translator, translations

_MAX_DEPTH = 64  # every walk takes as many steps as its tree is deep


@translations.register("TreeScores", domain="ort_core")
def tree_scores(t: Translator, x: Value) -> Value:
    if x.dtype != F32 or t.source.attributes["aggregate"] != "SUM":
        raise Unsupported("it does not sum float32")
    forest = read_forest(t.source.attributes, F32)
    branches = forest.branches
    if forest.depth > _MAX_DEPTH or (branches.modes > Mode.GT).any():
        raise Unsupported("a tree is very deep, or tests equality")
    if (
        not (branches.thresholds > -np.inf).all()
        or len(branches.modes) + forest.leaf_values.size > 2**26
    ):
        raise Unsupported("a threshold is NaN or minus infinity, or the trees are huge")

    # Every test becomes `feature <= threshold`.
    is_strict = np.isin(branches.modes, (Mode.LT, Mode.GTE))
    is_flipped = np.isin(branches.modes, (Mode.GT, Mode.GTE))
    thresholds = np.where(
        is_strict, np.nextafter(branches.thresholds, -np.inf), branches.thresholds
    )
    features, used = branches.features, int(branches.features.max(initial=0)) + 1
    t.require(x.shape[1], used, "the input has {} features, and the trees use {}", x.shape[1], used)
    if (is_nan_within := branches.nan_is_true != is_flipped).any():
        x = t.slice(x, 1, 0, used)
        x = t.concat([x, t.loop(lambda x: e.where(e.equal(x, x), x, -np.inf), x)], 1)
        features = features + used * is_nan_within
    above = np.where(is_flipped, branches.if_true, branches.if_false)
    within = np.where(is_flipped, branches.if_false, branches.if_true)

    def offsets(links: Array) -> Array:
        return NODE_BYTES * np.where(links < 0, len(features) + ~links, links)

    leaves = np.column_stack([forest.leaf_columns.astype(I32).view(F32), forest.leaf_values])
    numbers = np.arange(len(leaves))
    tests = [thresholds.astype(F32).view(U32), features, offsets(above), offsets(within)]
    ends = [numbers * leaves.shape[1], 0 * numbers, offsets(~numbers), offsets(~numbers)]
    nodes = np.vstack([np.column_stack(tests), np.column_stack(ends)]).astype(U32)
    trees = np.column_stack([offsets(forest.roots), _depths(forest)]).astype(U32)
    return t.node("Trees", [x], F32, t.shape, nodes=nodes, leaves=leaves, trees=trees)


def _depths(forest: Forest) -> Array:
    """How many branches each tree's longest path has."""
    links = np.maximum(np.stack([forest.branches.if_true, forest.branches.if_false]), -1)
    heights = np.zeros(links.shape[1] + 1, int)  # the last stands for every leaf
    for _ in range(forest.depth):
        heights[:-1] = 1 + heights[links].max(0)
    return np.asarray(heights[np.maximum(forest.roots, -1)])

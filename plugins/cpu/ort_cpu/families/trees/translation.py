"""Tree ensembles."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.loops import LoopOp, Translator
from ort_cpu.array.ml.forest import Mode, read_forest
from ort_cpu.codegen.values import F32
from ort_cpu.families.table import translations

_MAX_DEPTH = 64  # every walk takes as many steps as its tree is deep


@dataclass(frozen=True, eq=False)
class Trees:
    """A forest in which a row goes `within` if its feature is at most the threshold, and otherwise
    (also for NaN) `above`. A link is a test's index, or `~index` for a leaf.
    """

    roots: Array
    features: Array
    thresholds: Array
    within: Array
    above: Array
    depth: int
    leaf_values: Array
    leaf_columns: Array


@dataclass(frozen=True)
class TreesOp(LoopOp):
    """The sum of the trees' scores for each row of `x`."""

    trees: Trees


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

    trees = Trees(
        forest.roots,
        features,
        thresholds.astype(F32),
        within,
        above,
        forest.depth,
        forest.leaf_values,
        forest.leaf_columns,
    )
    return t.emit(TreesOp(trees), [x], F32, t.shape)

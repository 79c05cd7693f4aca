"""Shape rules for the inner ops that the decompositions of classical models make."""

from __future__ import annotations

import math

from ort_core.graph.dims import Shape
from ort_core.graph.nodes import Value
from ort_core.shapes.inference import Inference, shape_rules

_INNER = "ort_core"


@shape_rules.register("TreeScores", domain=_INNER)
def tree_scores(infer: Inference, x: Value, *, features: int, columns: int) -> Shape:
    rows, width = x.shape
    infer.at_least(width, features, "the trees read {} features, of {} given", features, width)
    return rows, columns


@shape_rules.register("SquaredDistances", domain=_INNER)
def squared_distances(infer: Inference, a: Value, b: Value) -> Shape:
    if (a.rank, b.rank) != (2, 2):
        raise ValueError(f"it takes two matrices, not the ranks {a.rank} and {b.rank}")
    infer.equal(a.shape[1], b.shape[1], "the lengths of the rows")
    return a.shape[0], b.shape[0]


@shape_rules.register("PairwiseCoupling", domain=_INNER)
def pairwise_coupling(infer: Inference, chances: Value, *, classes: int) -> Shape:
    rows, pairs = chances.shape
    infer.equal(pairs, math.comb(classes, 2), "the counts of the scores and the pairs of classes")
    return rows, classes

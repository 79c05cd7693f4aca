"""Walking a forest: all rows go down all trees together, a level at a time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array, Node, Unsupported
from ort_cpu.array.ml.forest import AGGREGATES, Forest, Mode, read_forest
from ort_cpu.array.registry import INNER, ops

_WALKS_AT_ONCE = 1 << 15
_COMPARISONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)


@dataclass(frozen=True)
class TreeScores:
    """From rows of features to the aggregate of the leaves that they reach."""

    forest: Forest

    def __call__(self, x: Array) -> Array:
        forest = self.forest
        if x.shape[1] < (needed := forest.branches.features.max(initial=-1) + 1):
            raise ValueError(f"the trees read {needed} features, of {x.shape[1]} given")
        combine, identity = AGGREGATES[forest.aggregate]
        scores = np.full((len(x), forest.columns), identity, x.dtype)
        width = forest.leaf_values.shape[1]
        modes = np.flatnonzero(np.bincount(forest.branches.modes))
        step = max(_WALKS_AT_ONCE // max(len(forest.roots), 1), 1)
        for start in range(0, len(x), step):
            leaves = self._leaves(x[start : start + step], modes)
            part = scores[start : start + step]
            values = forest.leaf_values.take(leaves, axis=0)
            if width == forest.columns > 1:
                combine.reduce(values, axis=0, out=part, initial=identity)
            else:
                firsts = forest.leaf_columns.take(leaves) + np.arange(len(part)) * forest.columns
                cells = firsts[..., None] + np.arange(width)
                combine.at(part.reshape(-1), cells.ravel(), values.ravel())
        return np.where(scores == identity, 0, scores) if identity else scores

    def _leaves(self, x: Array, modes: Array) -> Array:
        """The leaf that each row reaches in each tree, as [trees, rows]."""
        branches, trees, cells = self.forest.branches, len(self.forest.roots), x.ravel()
        links = self.forest.roots.repeat(len(x))
        walking = np.flatnonzero(links >= 0)
        at, row_starts = links.take(walking).astype(np.intp), walking % len(x) * x.shape[1]
        has_nan = np.isnan(cells).any()
        while len(walking):
            values = cells.take(row_starts + branches.features.take(at))
            passes = self._passes(values, at, modes)
            if has_nan:
                passes |= np.isnan(values) & branches.nan_is_true.take(at)
            links[walking] = at = np.where(
                passes, branches.if_true.take(at), branches.if_false.take(at)
            )
            going = np.flatnonzero(at >= 0)
            walking, row_starts = walking.take(going), row_starts.take(going)
            at = at.take(going).astype(np.intp)
        return np.asarray(~links).reshape(trees, len(x))

    def _passes(self, values: Array, at: Array, modes: Array) -> Array:
        branches = self.forest.branches
        thresholds, passes = branches.thresholds.take(at), np.zeros(len(at), bool)
        for mode in modes:
            if mode == Mode.MEMBER:  # a complex number is a pair that NumPy can search for
                known = self.forest.member_branches + 1j * self.forest.members.astype(np.float64)
                result = np.isin(at + 1j * values.astype(np.float64), known)
            else:
                result = _COMPARISONS[mode](values, thresholds)
            passes |= result if len(modes) == 1 else result & (branches.modes.take(at) == mode)
        return passes


@ops.builder("TreeScores", domain=INNER)
def tree_scores(node: Node, *, features: int, columns: int, aggregate: str) -> TreeScores:
    try:
        return TreeScores(read_forest(node.attributes, node.input(0).dtype))
    except (ValueError, TypeError, KeyError) as error:
        raise Unsupported(f"its trees are not valid: {error}") from error

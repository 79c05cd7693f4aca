"""A tree ensemble as flat arrays, read from the attributes of any of ONNX's three tree ops."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from ort_core.provider import Array, DType


class Mode(IntEnum):
    """How a branch tests its feature. The numbers are those of the op TreeEnsemble."""

    LEQ = 0
    LT = 1
    GTE = 2
    GT = 3
    EQ = 4
    NEQ = 5
    MEMBER = 6


_LEAF = 255
_MODE_NAMES = {"LEAF": _LEAF} | {f"BRANCH_{mode.name}": mode.value for mode in Mode}
AGGREGATES: dict[str, tuple[np.ufunc, float]] = {
    "SUM": (np.add, 0.0),
    "MIN": (np.minimum, np.inf),
    "MAX": (np.maximum, -np.inf),
}


@dataclass(frozen=True)
class Branches:
    """Arrays with an entry for each branch. A link is a branch's index, or `~index` for a leaf.

    A row follows `if_true` where its feature passes the test, or is NaN and `nan_is_true` is set.
    """

    features: Array  # int32
    thresholds: Array  # of the input's type
    modes: Array  # uint8
    nan_is_true: Array  # bool
    if_true: Array  # int32 links
    if_false: Array


@dataclass(frozen=True)
class Forest:
    """Every index is in range, and no path from a root passes more than `depth` branches.

    Leaf `i` has `leaf_values[i]` for the columns from `leaf_columns[i]` on: all of them in a random
    forest, and one in a boosted ensemble. Where it says nothing it has the aggregate's identity,
    and a score that ends as an infinite identity is 0. Sums run in the order of `roots`.
    `members` are the values of the MEMBER tests, each with its branch in `member_branches`.
    """

    roots: Array  # int32 links
    branches: Branches
    depth: int
    leaf_values: Array  # [leaves, width], of the input's type
    leaf_columns: Array  # int32
    columns: int
    aggregate: str
    members: Array
    member_branches: Array


@dataclass(frozen=True)
class _Listing:
    """What both forms of the attributes say. Weight `i` is for `leaves[i]` and `targets[i]`."""

    roots: Array
    branches: Branches
    leaf_count: int
    leaves: Array
    targets: Array
    weights: Array


def read_forest(attributes: Mapping[str, Any], dtype: DType) -> Forest:
    """From the attributes of a TreeScores node. Raises ValueError if they do not make trees."""
    columns, aggregate = attributes["columns"], attributes["aggregate"]
    read = _read_linked if "tree_roots" in attributes else _read_listed
    listing = read(attributes, dtype)
    branches = listing.branches
    _require_range(branches.features, 0, min(attributes["features"], 2**31), "a feature")
    _require_range(branches.modes, 0, len(Mode), "a mode")
    _require_range(listing.targets, 0, min(columns, 2**31), "a target or class")
    values, starts = _leaf_table(listing, columns, aggregate)
    return Forest(
        listing.roots.astype(np.int32),
        Branches(
            branches.features.astype(np.int32),
            branches.thresholds,
            branches.modes.astype(np.uint8),
            branches.nan_is_true,
            branches.if_true.astype(np.int32),
            branches.if_false.astype(np.int32),
        ),
        _depth(branches),
        values,
        starts.astype(np.int32),
        columns,
        aggregate,
        *_members(attributes, branches),
    )


def _column(attributes: Mapping[str, Any], name: str, count: int, dtype: Any = np.int64) -> Array:
    values = np.ravel(np.asarray(attributes.get(name, ()), dtype))
    if not len(values) and name == "nodes_missing_value_tracks_true":
        return np.zeros(count, dtype)
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} entries, not {count}")
    return values


def _require_range(values: Array, low: int, end: int, what: str) -> None:
    if len(wrong := values[(values < low) | (values >= end)]):
        raise ValueError(f"{what} is {wrong[0]}, which is out of range")


def _read_linked(attributes: Mapping[str, Any], dtype: DType) -> _Listing:
    """The form of TreeEnsemble: branches and leaves are apart, and are linked by position."""
    count, leaf_count = (len(attributes.get(n, ())) for n in ("nodes_featureids", "leaf_targetids"))

    def links(side: str) -> Array:
        targets = _column(attributes, f"nodes_{side}nodeids", count)
        is_leaf = _column(attributes, f"nodes_{side}leafs", count, bool)
        _require_range(targets[is_leaf], 0, leaf_count, "a leaf")
        _require_range(targets[~is_leaf], 0, count, "a node")
        return np.where(is_leaf, ~targets, targets)

    roots = np.array(attributes["tree_roots"], np.int64)
    _require_range(roots, 0, count, "a root")
    branches = Branches(
        _column(attributes, "nodes_featureids", count),
        _column(attributes, "nodes_splits", count, dtype),
        _column(attributes, "nodes_modes", count),
        _column(attributes, "nodes_missing_value_tracks_true", count, bool),
        links("true"),
        links("false"),
    )
    targets = _column(attributes, "leaf_targetids", leaf_count)
    weights = _column(attributes, "leaf_weights", leaf_count, dtype)
    return _Listing(roots, branches, leaf_count, np.arange(leaf_count), targets, weights)


def _read_listed(attributes: Mapping[str, Any], dtype: DType) -> _Listing:
    """The older form: one list of nodes, each known by its tree's id and its own."""
    try:
        modes = np.array([_MODE_NAMES[name] for name in attributes.get("nodes_modes", ())], int)
    except KeyError as error:
        raise ValueError(f"{error} is not a node mode") from None
    if not (count := len(modes)):
        raise ValueError("it has no nodes")
    trees, ids = (_column(attributes, f"nodes_{name}ids", count) for name in ("tree", "node"))
    is_branch = modes != _LEAF
    links = np.where(is_branch, np.cumsum(is_branch) - 1, -np.cumsum(~is_branch))
    keys, positions = np.unique(_keys(trees, ids), return_index=True)
    if len(keys) < count:
        raise ValueError("two nodes of one tree have the same id")

    def find(of_trees: Array, node_ids: Array) -> Array:
        wanted = _keys(of_trees, node_ids)
        found = np.searchsorted(keys, wanted).clip(max=count - 1)
        for index in np.flatnonzero(keys[found] != wanted)[:1]:
            raise ValueError(f"tree {of_trees[index]} has no node {node_ids[index]}")
        return np.asarray(links[positions[found]])

    def of_branches(name: str, kind: Any = np.int64) -> Array:
        return np.asarray(_column(attributes, name, count, kind)[is_branch])

    branches = Branches(
        of_branches("nodes_featureids"),
        of_branches("nodes_values", dtype),
        modes[is_branch],
        of_branches("nodes_missing_value_tracks_true", bool),
        find(trees[is_branch], of_branches("nodes_truenodeids")),
        find(trees[is_branch], of_branches("nodes_falsenodeids")),
    )
    roots = links[np.sort(np.unique(trees, return_index=True)[1])]  # each tree's first node
    entries = len(attributes.get("leaf_ids", ()))
    owners = find(*(_column(attributes, f"leaf_{name}ids", entries) for name in ("tree", "node")))
    targets = _column(attributes, "leaf_ids", entries)
    weights = _column(attributes, "leaf_weights", entries, dtype)
    kept = owners < 0  # some converters also give weights to branches
    leaf_count = count - len(branches.modes)
    return _Listing(roots, branches, leaf_count, ~owners[kept], targets[kept], weights[kept])


def _keys(trees: Array, ids: Array) -> Array:
    _require_range(trees, -(2**31), 2**31, "a tree id")
    _require_range(ids, -(2**31), 2**31, "a node id")
    return np.asarray((trees << 32) + ids)


def _leaf_table(listing: _Listing, columns: int, aggregate: str) -> tuple[Array, Array]:
    combine, identity = AGGREGATES[aggregate]
    leaves, targets = listing.leaves, listing.targets
    starts = np.full(listing.leaf_count, columns)
    np.minimum.at(starts, leaves, targets)
    width = int(np.max(targets - starts[leaves], initial=0)) + 1
    if width > columns:
        raise ValueError("it has no target")
    starts = np.minimum(starts, columns - width)
    values = np.full(listing.leaf_count * width, identity, listing.weights.dtype)
    combine.at(values, leaves * width + targets - starts[leaves], listing.weights)
    return values.reshape(-1, width), starts


def _depth(branches: Branches) -> int:
    """Removes the branches that nothing links to, level by level. Only a cycle can remain."""
    children = np.stack([branches.if_true, branches.if_false], axis=1)
    parents = np.bincount(children[children >= 0], minlength=len(children))
    level, depth = np.flatnonzero(parents == 0), 0
    while len(level):
        below = children[level]
        below, counts = np.unique(below[below >= 0], return_counts=True)
        parents[below] -= counts
        level, depth = below[parents[below] == 0], depth + 1
    if parents.any():
        raise ValueError("a tree has a cycle")
    return depth


def _members(attributes: Mapping[str, Any], branches: Branches) -> tuple[Array, Array]:
    """The attribute lists each MEMBER branch's values in turn, with a NaN after each set."""
    values = np.ravel(
        np.asarray(attributes.get("membership_values", ()), branches.thresholds.dtype)
    )
    owners, is_end = np.flatnonzero(branches.modes == Mode.MEMBER), np.isnan(values)
    sets = np.cumsum(is_end)[~is_end]
    _require_range(sets, 0, len(owners), "the number of a set in membership_values")
    return values[~is_end], owners[sets].astype(np.int32)

"""The tables that the tree kernels read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array, DType
from ort_cpu.codegen.values import F32, I32, U8, U16, U32
from ort_cpu.families.trees.scan import block_rows
from ort_cpu.families.trees.translation import Trees
from ort_cpu.families.trees.walk import NODE_BYTES


@dataclass(frozen=True)
class WalkTables:
    nodes: Array
    leaves: Array
    roots: Array
    depths: Array

    @staticmethod
    def of(trees: Trees) -> WalkTables:
        def offsets(links: Array) -> Array:
            return NODE_BYTES * np.where(links < 0, len(trees.features) + ~links, links)

        leaves = np.column_stack([trees.leaf_columns.astype(I32).view(F32), trees.leaf_values])
        numbers = np.arange(len(leaves))
        tests = [
            trees.thresholds.view(U32),
            trees.features,
            offsets(trees.above),
            offsets(trees.within),
        ]
        ends = [numbers * leaves.shape[1], 0 * numbers, offsets(~numbers), offsets(~numbers)]
        nodes = np.vstack([np.column_stack(tests), np.column_stack(ends)]).astype(U32)
        depths = _from_leaves(trees, 0, lambda left, right: 1 + np.maximum(left, right))
        roots = offsets(trees.roots).astype(U32)
        return WalkTables(nodes, leaves, roots, depths[np.maximum(trees.roots, -1)])


def _from_leaves(trees: Trees, at_leaf: int, combine: Callable[[Array, Array], Array]) -> Array:
    """A figure for each test, from those of its children. The last entry is for any leaf."""
    figures = np.full(len(trees.features) + 1, at_leaf)
    left, right = np.maximum(trees.within, -1), np.maximum(trees.above, -1)
    for _ in range(trees.depth):
        figures[:-1] = combine(figures[left], figures[right])
    return figures


@dataclass(frozen=True)
class ScanTables:
    dtype: DType
    ranks: Array
    thresholds: Array
    tests: Array
    groups: Array
    starts: Array
    links: Array
    leaves: Array

    @staticmethod
    def of(
        trees: Trees, columns: int, lanes: int, together: int, steps_of_a_walk: int
    ) -> ScanTables | None:
        """None if walking the trees is quicker, or if they share tests."""
        links = np.concatenate([trees.roots, trees.within, trees.above])
        if not len(trees.features) or np.bincount(links[links >= 0], minlength=1).max() > 1:
            return None
        counts = _from_leaves(trees, 1, np.add)
        sizes = counts[np.maximum(trees.roots, -1)]
        dtype = U8 if sizes.max() <= 256 else U16
        block = block_rows(lanes, dtype)
        summing = len(sizes) * -(-columns // lanes)
        if sizes.max() > 2**16 or 2 * sizes.sum() / block + summing > steps_of_a_walk:
            return None
        starts = np.cumsum(sizes) - sizes
        order, owners, firsts, leaf_links = _numbered(trees, counts, starts, int(sizes.sum()))
        ranks, thresholds, rank_columns, test_ranks = _ranked(trees, np.iinfo(dtype).max)
        rights = firsts + counts[np.maximum(trees.within[order], -1)]
        words = np.column_stack([test_ranks[order], firsts, rights]) * (
            0x01010101 if dtype == U8 else 0x10001
        )
        tests, groups = _grouped(
            np.column_stack([rank_columns[order] * block, words]), owners, sizes - 1, together
        )
        leaves, rows = _distinct_leaves(trees, columns, lanes)
        links = rows[leaf_links] * leaves.shape[1]
        return ScanTables(
            dtype, ranks, thresholds, tests, groups, starts.astype(U32), links.astype(U32), leaves
        )


def _numbered(trees: Trees, counts: Array, starts: Array, total: int) -> tuple[Array, ...]:
    """The tests in preorder, the tree and the first leaf of each, and all leaves in order."""
    leaves, levels = np.zeros(total, int), []
    links, owners, firsts = trees.roots, np.arange(len(starts)), np.zeros(len(starts), int)
    while len(links):
        is_test = links >= 0
        leaves[(starts[owners] + firsts)[~is_test]] = ~links[~is_test]
        levels.append(np.stack([links, owners, firsts])[:, is_test])
        links, owners, firsts = levels[-1]
        left = trees.within[links]
        firsts = np.concatenate([firsts, firsts + counts[np.maximum(left, -1)]])
        links, owners = np.concatenate([left, trees.above[links]]), np.tile(owners, 2)
    links, owners, firsts = np.hstack(levels)
    order = np.lexsort((firsts, owners))  # stable, so a test precedes those below it
    return links[order], owners[order], firsts[order], leaves


def _ranked(trees: Trees, most: int) -> tuple[Array, Array, Array, Array]:
    """The columns of ranks, their thresholds, and each test's column and rank. A feature that has
    more than `most` thresholds takes several columns.
    """
    pairs, inverse = np.unique(
        np.column_stack([trees.features, trees.thresholds.astype(float)]),
        axis=0,
        return_inverse=True,
    )
    features = pairs[:, 0].astype(int)
    ranks = (np.arange(len(pairs)) - np.searchsorted(features, features)) % most
    columns = np.cumsum(ranks == 0) - 1
    table = np.column_stack([features[ranks == 0], np.bincount(columns)]).astype(U32)
    return table, pairs[:, 1].astype(F32), columns[inverse], ranks[inverse]


def _grouped(tests: Array, owners: Array, counts: Array, together: int) -> tuple[Array, Array]:
    """Trees of like size side by side. Zeros pad them: a test that moves no row."""
    by_size = np.argsort(counts)[::-1]
    members = np.pad(by_size, (0, -len(counts) % together), "edge").reshape(-1, together)
    lengths, place = counts[members[:, 0]], np.argsort(by_size)[owners]
    steps = (np.cumsum(lengths) - lengths)[place // together] + np.arange(len(owners))
    table = np.zeros((lengths.sum(), together, 4), U32)
    table[steps - (np.cumsum(counts) - counts)[owners], place % together] = tests
    last = (len(counts) - 1) % together
    table[len(table) - lengths[-1] :, last:] = table[len(table) - lengths[-1] :, last, None]
    return table, np.column_stack([lengths, members]).astype(U32)


def _distinct_leaves(trees: Trees, columns: int, lanes: int) -> tuple[Array, Array]:
    """Whole rows of scores, padded to vectors, and the row of each leaf."""
    count, width = trees.leaf_values.shape
    vector = min(1 << (columns - 1).bit_length(), lanes)
    rows = np.zeros((count, columns + -columns % vector), F32)
    np.put_along_axis(rows, trees.leaf_columns[:, None] + np.arange(width), trees.leaf_values, 1)
    distinct, inverse = np.unique(rows.view(f"V{rows.strides[0]}").ravel(), return_inverse=True)
    return distinct.view(F32).reshape(-1, rows.shape[1]), inverse

"""Whether a constant matrix suits the paired micro-kernel, and the tables that this then needs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array
from ort_core.provider.loops import MOST_ADDITIONS
from ort_core.provider.shapes import Dim, bounds
from ort_cpu.kernels.magnitudes import ROUNDING, TOLERANCE, Floor
from ort_cpu.kernels.pairing import SIGNS, Pairing
from ort_cpu.kernels.tile import Tile
from ort_cpu.lowering.builder import RegionBuilder

FEWEST_ROWS = 40  # of a block. With fewer, fetching the weights takes the time
_LEAST_DEPTH, _LEAST_COLUMNS = 96, 64  # for less, scaling the rows costs what pairing gains
_SANE = 1e-6, 1e6  # the largest column's root mean square
_EVEN = 8  # columns may differ in size by this factor without being levelled
_MOST_GAIN = 2.0**40
_DENSE, _SPARSE = 1 / 8, 1 / 2  # shares of a column's weights that are missing
_POINT_PEAKS = 12  # the most that own terms may pile up to, in units of a usual sum

# The sums pass through values up to the peaks of the row's and the column's own terms, and each of
# 2/3 depth additions rounds by 0.42 units of that, in root mean square. This is six deviations.
_ERROR = 2 * ROUNDING


def may_pair(region: RegionBuilder, tile: Tile, rows: Dim, depth: int, columns: int) -> bool:
    is_possible = region.target.has_adders and tile.step_depth == 1 and tile.vectors > 1
    is_large = depth >= _LEAST_DEPTH and columns >= _LEAST_COLUMNS
    is_shallow = 2 * depth <= 3 * MOST_ADDITIONS
    return is_possible and is_large and is_shallow and bounds(rows)[1] >= FEWEST_ROWS


@dataclass(frozen=True)
class _Columns:
    """Those of a matrix times their `gains`, all powers of two. Rows are scaled to `level`."""

    level: float
    gains: Array
    sizes: Array  # root mean squares
    own_terms: Array
    peaks: Array  # of the own terms, as they are summed

    @staticmethod
    def of(matrix: Array, may_level: bool) -> _Columns | None:
        depth, period = len(matrix), len(SIGNS)
        sizes = np.sqrt(np.einsum("kn,kn->n", matrix, matrix) / depth).astype(float)
        if not _SANE[0] < (top := sizes.max()) < _SANE[1]:
            return None
        gains = np.ones_like(sizes)
        if may_level and sizes[sizes > 0].min() * _EVEN < top:
            gains = np.exp2(np.log2(top / np.maximum(sizes, top / _MOST_GAIN)).round())
        sizes *= gains
        level = np.sqrt(sizes[sizes * _EVEN >= top].min() * sizes.max())
        whole = matrix[: depth - depth % period]
        (a, b), (c, d) = (
            (whole[n::period], whole[n + 1 :: period]) for n in map(SIGNS.index, (1, -1))
        )
        left = (a * b - c * d)[::-1].cumsum(0, dtype=float)
        peaks = np.maximum(left.max(0), -left.min(0))
        return _Columns(level, gains, sizes, left[-1] * gains**2, peaks * gains**2)


@np.errstate(all="ignore")
def pair_matrix(region: RegionBuilder, tile: Tile, matrix: Array) -> Pairing | None:
    """A row is paired with a panel where each column's floor is above its error over the tolerance.

    None for a matrix that selects rather than mixes, such as an identity or a filter bank.
    """
    depth, width = len(matrix), tile.vectors * region.target.lanes
    if (columns := _Columns.of(matrix, may_level=True)) is None:
        return None
    floor = Floor.of(matrix.T[..., None])
    is_used = floor.thresholds > 0
    per_peak = np.where(is_used, _ERROR / TOLERANCE * depth**0.5 / floor.thresholds, 0)
    per_peak /= columns.gains
    # Each term rounds too. A scaled row's size is at most 1.5 times the level.
    rest = per_peak * (columns.peaks + 1.5 * columns.level * columns.sizes * depth**0.5)
    limits = _by_panel(np.stack([-np.ones_like(rest), floor.shortfalls, per_peak, rest]), width)
    if (missing := np.median(limits[:, 1]) / depth) > _SPARSE:
        return None
    cap = 2 if missing < _DENSE else 1
    factors = columns.own_terms, columns.gains, is_used / columns.gains
    table = Pairing.table_of(columns.level, cap, floor.scales, limits, np.stack(factors), width)
    is_levelled = bool((columns.gains > 1).any())
    return Pairing(region.constant(table).address, depth, tile.vectors, is_levelled)


@np.errstate(all="ignore")
def pair_points(region: RegionBuilder, tile: Tile, panels: Array) -> tuple[Pairing, Array] | None:
    """For transformed filters of [panels, points, depth, columns], with the level of each point.

    Winograd's own check covers the error, as long as own terms do not pile up.
    """
    _, _, depth, width = panels.shape
    tables, levels = [], []
    for point in panels.swapaxes(0, 1):
        if (columns := _Columns.of(np.concatenate(list(point), 1), may_level=False)) is None:
            return None
        zeros, ones = np.zeros_like(columns.gains), columns.gains
        rest = columns.peaks - _POINT_PEAKS * columns.level**2 * depth**0.5
        limits = _by_panel(np.stack([zeros, zeros, ones, rest]), width)
        factors = np.stack([columns.own_terms, ones, columns.sizes > 0])
        tables.append(Pairing.table_of(columns.level, 1, np.ones(depth), limits, factors, width))
        levels.append(columns.level)
    table = region.constant(np.concatenate(tables)).address
    return Pairing(table, depth, tile.vectors, is_levelled=False), np.array(levels)


def _by_panel(limits: Array, width: int) -> Array:
    """The strictest of each panel's columns, as [panels, limits]."""
    return np.maximum.reduceat(limits, range(0, limits.shape[1], width), axis=1).T

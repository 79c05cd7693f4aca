"""Whether a constant matrix suits the paired micro-kernel, and the tables that this then needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ort_core.provider import Array
from ort_core.provider.shapes import Dim, bounds
from ort_cpu.arithmetic.magnitudes import ROUNDING, TOLERANCE, Floor
from ort_cpu.arithmetic.paired import Paired, fewest_rows
from ort_cpu.arithmetic.paired_patterns import Pattern, Signs
from ort_cpu.codegen.values import F32
from ort_cpu.kernels.arithmetic import Arithmetic, Operands
from ort_cpu.kernels.base import Pointer

# Scaling a row takes as long as so many columns, and a tile's ends as long as so many steps.
_SCALING_COLUMNS, _END_STEPS = 17, 12
_GAIN = 0.23  # the share of the time that pairing saves
_SANE = 1e-6, 1e6  # the largest column's root mean square
_EVEN = 8  # columns may differ in size by this factor without being scaled
_MOST_SCALE = 2.0**40
_MOST_SURVEYED = 8 << 20  # bytes of quantized weights, since they are all dequantized for that
_DENSE, _SPARSE = 1 / 8, 1 / 2  # shares of a column's weights that are missing
_POINT_PEAKS = 12  # the most that own terms may pile up to, in units of a usual sum

# The sums pass through values up to the peaks of the row's and the column's own terms, and each of
# their additions rounds by 0.42 units of that, in root mean square. This is six deviations.
_ERROR = 2.45 * ROUNDING


def offers_around(plain: Arithmetic, operands: Operands) -> list[Arithmetic]:
    weights, blocks, columns = operands.weights, operands.blocks, operands.columns
    if operands.dtype != F32 or operands.keep is None:
        return []
    depth = 0
    if weights is not None and len(weights) == 1:
        depth = weights[0, 0].size
    elif len(blocks) == 1 and blocks[0].packed.nbytes <= _MOST_SURVEYED:
        depth = blocks[0].depth
    has_taps = 0 < operands.run < depth
    if not (depth and (pattern := pattern_for(plain, operands.rows, depth, columns, has_taps))):
        return []
    matrix = blocks[0].dequantized().T if blocks else operands.matrices.reshape(depth, columns)
    return _pair_matrix(plain, pattern, matrix, operands.keep)


def pattern_for(
    plain: Arithmetic, rows: Dim, depth: int, columns: int, has_taps: bool = False
) -> Pattern | None:
    """None where pairing does not pay. Gathering a row's taps costs as much as scaling it."""
    overhead = _SCALING_COLUMNS * (1 + has_taps) / columns + _END_STEPS / depth
    pays = plain.target.has_adders and overhead < _GAIN and bounds(rows)[1] >= fewest_rows(plain)
    return Pattern.of(plain, depth) if pays else None


@np.errstate(all="ignore")
def equalizing_scales(sizes: Array) -> Array:
    """The powers of two that bring each of the `sizes` nearest to the largest."""
    ratios = np.fmin(sizes.max() / sizes, _MOST_SCALE)
    scales: Array = np.exp2(np.log2(np.fmax(ratios, 1)).round())
    return scales


@dataclass(frozen=True)
class _Columns:
    """Those of a matrix times their `scales`, all powers of two. Rows are scaled to `rms`."""

    rms: float
    scales: Array
    sizes: Array  # the columns' root mean squares
    own_terms: Array
    peaks: Array  # of the own terms, as they are summed

    @staticmethod
    def of(matrix: Array, pattern: Pattern, lanes: int, may_scale: bool) -> _Columns | None:
        depth = len(matrix)
        sizes = np.sqrt(np.einsum("kn,kn->n", matrix, matrix) / depth).astype(float)
        if not _SANE[0] < (top := sizes.max()) < _SANE[1]:
            return None
        is_uneven = may_scale and sizes[sizes > 0].min() * _EVEN < top
        scales = equalizing_scales(sizes) if is_uneven else np.ones_like(sizes)
        sizes *= scales
        rms = np.sqrt(sizes[sizes * _EVEN >= top].min() * sizes.max())
        own_terms, peaks = np.zeros((2, len(sizes)))
        vectors = np.arange(len(sizes)) // lanes % len(pattern.signs)
        for signs in filter(any, set(pattern.signs)):
            is_own = np.array([own == signs for own in pattern.signs])[vectors]
            left = _own_terms_left(matrix, signs)
            own_terms[is_own] = left[-1, is_own]
            peaks[is_own] = np.maximum(left.max(0), -left.min(0))[is_own]
        return _Columns(rms, scales, sizes, own_terms * scales**2, peaks * scales**2)


def _own_terms_left(matrix: Array, signs: Signs) -> Array:
    """Their sums over the last rounds of the signs, for each number of those."""
    whole = matrix[: len(matrix) - len(matrix) % (period := len(signs))]
    (a, b), (c, d) = ((whole[n::period], whole[n + 1 :: period]) for n in map(signs.index, (1, -1)))
    left: Array = (a * b - c * d)[::-1].astype(float, "C")
    for above, row in pairwise(left):  # NumPy's cumsum would walk down each column
        row += above
    return left


@np.errstate(all="ignore")
def _pair_matrix(
    plain: Arithmetic, pattern: Pattern, matrix: Array, keep: Callable[[Array], Pointer]
) -> list[Arithmetic]:
    """A row is paired with a panel where each column's floor is above its error over the tolerance.

    A matrix that selects rather than mixes, such as an identity or a filter bank, is not paired.
    """
    depth, width = len(matrix), plain.columns
    if (columns := _Columns.of(matrix, pattern, plain.target.lanes, may_scale=True)) is None:
        return []
    floor = Floor.of(matrix.T[..., None])
    is_used = floor.thresholds > 0
    error = _ERROR * (pattern.paired_additions * depth) ** 0.5
    per_peak = np.where(is_used, error / TOLERANCE / floor.thresholds, 0)
    per_peak /= columns.scales
    # Each term rounds too. A scaled row's size is at most 1.5 times the rms.
    rest = per_peak * (columns.peaks + 1.5 * columns.rms * columns.sizes * depth**0.5)
    limits = _by_panel(np.stack([-np.ones_like(rest), floor.shortfalls, per_peak, rest]), width)
    if (missing := np.median(limits[:, 1]) / depth) > _SPARSE:
        return []
    cap = 2 if missing < _DENSE else 1
    factors = columns.own_terms, columns.scales, is_used / columns.scales
    table = Paired.table_of(
        pattern, columns.rms, cap, floor.scales, limits, np.stack(factors), width
    )
    is_uneven = bool((columns.scales > 1).any())
    return [Paired(plain.target, plain.vectors, plain, keep(table), depth, pattern, is_uneven)]


@np.errstate(all="ignore")
def pair_points(
    plain: Arithmetic, pattern: Pattern, panels: Array, keep: Callable[[Array], Pointer]
) -> tuple[Arithmetic, Array] | None:
    """For transformed filters of [panels, points, depth, columns], with the rms of each point.

    Winograd's own check covers the error, as long as own terms do not pile up.
    """
    _, _, depth, width = panels.shape
    tables, sizes = [], []
    for point in panels.swapaxes(0, 1):
        matrix = np.concatenate(list(point), 1)
        if (columns := _Columns.of(matrix, pattern, plain.target.lanes, may_scale=False)) is None:
            return None
        zeros, ones = np.zeros_like(columns.scales), columns.scales
        rest = columns.peaks - _POINT_PEAKS * columns.rms**2 * depth**0.5
        limits = _by_panel(np.stack([zeros, zeros, ones, rest]), width)
        factors = np.stack([columns.own_terms, ones, columns.sizes > 0])
        tables.append(
            Paired.table_of(pattern, columns.rms, 1, np.ones(depth), limits, factors, width)
        )
        sizes.append(columns.rms)
    table = keep(np.concatenate(tables))
    return Paired(plain.target, plain.vectors, plain, table, depth, pattern), np.array(sizes)


def _by_panel(limits: Array, width: int) -> Array:
    """The strictest of each panel's columns, as [panels, limits]."""
    return np.maximum.reduceat(limits, range(0, limits.shape[1], width), axis=1).T

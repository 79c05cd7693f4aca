"""Whether a constant matrix suits the paired micro-kernel, and the tables that this then needs."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array
from ort_core.provider.expr import variable
from ort_core.provider.shapes import Dim, bounds
from ort_cpu.codegen.values import F32
from ort_cpu.kernels.pairing import SIGNS, Pairing
from ort_cpu.kernels.tile import Tile
from ort_cpu.lowering.builder import RegionBuilder
from ort_cpu.lowering.epilogues import Results
from ort_cpu.translation.translator import with_inputs

FEWEST_ROWS = 40  # of a block. With fewer, fetching the weights takes the time
_LEAST_DEPTH, _LEAST_COLUMNS = 96, 64  # for less, scaling the rows costs what pairing gains
_SANE = 1e-6, 100  # the largest column's root mean square, so that 16-bit weights cannot overflow
_EVEN = 8  # columns may differ in size by this factor without being levelled
_MOST_GAIN = 2.0**40
_FAINT, _MOST_FAINT = 1 / 16, 1 / 3  # a weight relative to its column, and the share of such
_SAMPLED = 128  # columns, for the figures that need not be exact


@dataclass(frozen=True)
class PairedMatrix:
    """The matrix must be packed with each column multiplied by its `gain`, a power of two."""

    table: Array
    depth: int
    gains: Array | None
    losses: Array | None  # what undoes the gains. It is 0 for a column of zeros

    @staticmethod
    def of(
        region: RegionBuilder, tile: Tile, sizes: tuple[Dim, int, int], matrix: Callable[[], Array]
    ) -> PairedMatrix | None:
        """`sizes` are the rows, the depth and the columns. The matrix is made only if they suit."""
        rows, depth, columns = sizes
        takes_floats = tile.step_depth == 1
        is_possible = region.target.has_adders and takes_floats and tile.vectors > 1
        is_large = depth >= _LEAST_DEPTH and columns >= _LEAST_COLUMNS
        if not (is_possible and is_large and bounds(rows)[1] >= FEWEST_ROWS):
            return None
        return _surveyed(matrix(), tile.vectors * region.target.lanes)

    def pairing(self, region: RegionBuilder, tile: Tile) -> Pairing:
        return Pairing(region.constant(self.table).address, self.depth, tile.vectors)

    def levelled(self, matrix: Array) -> Array:
        return matrix if self.gains is None else matrix * self.gains

    def restoring(self, region: RegionBuilder, results: Results) -> Results:
        """An epilogue that first undoes the gains."""
        if self.losses is None:
            return results
        *operands, out = results.views
        inputs = {n: variable(n, view.dtype) for n, view in enumerate(operands, 1)}
        inputs[0] = variable(0, F32) * variable(len(operands) + 1, F32)
        losses = region.constant(self.losses).broadcast(out.shape)
        return Results(with_inputs(results.expr, inputs), (*operands, losses, out))


def packed_once(
    region: RegionBuilder,
    filters: Array,
    paired: PairedMatrix | None,
    form: Hashable,
    pack: Callable[[Array], Array],
) -> Array:
    """`pack` of `filters`, whose first axis is the matrix's columns, levelled as `paired` needs."""
    if paired is None or paired.gains is None:
        return region.store.once(filters, form, lambda: pack(filters))
    return region.store.once(
        filters, (form, "levelled"), lambda: pack(paired.levelled(filters.T).T)
    )


def _surveyed(matrix: Array, width: int) -> PairedMatrix | None:
    """None for a matrix that selects rather than mixes, such as an identity or a filter bank. The
    rounding errors of large inputs would reach outputs that should not feel them.
    """
    depth = len(matrix)
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = np.sqrt(np.einsum("kn,kn->n", matrix, matrix) / depth)
    if not _SANE[0] < (top := sizes.max()) < _SANE[1]:
        return None
    gains, losses = np.ones_like(sizes), None
    if sizes.min() * _EVEN < top:
        gains = np.exp2(np.log2(top / np.maximum(sizes, top / _MOST_GAIN)).round())
        losses = 1 / gains
        losses[sizes == 0] *= matrix[:, sizes == 0].any(0)
    (level,) = np.nonzero(sizes * gains * _EVEN >= top)
    sampled = np.random.default_rng(0).permutation(level)[:_SAMPLED]
    relative = np.square(matrix[:, sampled] / sizes[sampled])
    if (relative < _FAINT**2).mean() > _MOST_FAINT:
        return None
    table = Pairing.table_of(
        (sizes * gains)[level].min() * (sizes * gains).max(),
        relative.mean(1),
        np.pad(_own_terms(matrix) * gains * gains, (0, -len(gains) % width)),
    )
    return PairedMatrix(table, depth, None if losses is None else gains, losses)


def _own_terms(matrices: Array) -> Array:
    """For each column of [..., depth, columns]."""
    depth, period = matrices.shape[-2], len(SIGNS)
    whole = matrices[..., : depth - depth % period, :]
    terms = (
        sign
        * np.einsum("...kn,...kn->...n", whole[..., n::period, :], whole[..., n + 1 :: period, :])
        for n, sign in enumerate(SIGNS)
        if sign
    )
    sums: Array = np.sum(list(terms), axis=0)
    return sums


def tables_of_points(panels: Array) -> Array:
    """One after another, for transformed filters of [panels, points, depth, columns]."""
    squares = np.einsum("npkc,npkc->pk", panels, panels) / (len(panels) * panels.shape[3])
    means = np.maximum(squares.mean(1), np.finfo(F32).tiny)
    parts = zip(means, squares / means[:, None], _own_terms(panels).swapaxes(0, 1), strict=True)
    return np.concatenate(
        [Pairing.table_of(mean, reach, own.ravel()) for mean, reach, own in parts]
    )

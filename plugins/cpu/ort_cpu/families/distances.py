"""Squared distances between rows, as a product whose terms are squared differences."""

from __future__ import annotations

from dataclasses import dataclass

from ort_core.provider import Value
from ort_core.provider.loops import DenseAlong, FusibleOp, Translator, reduce_sum, typical
from ort_cpu.arithmetic.float32 import Float32
from ort_cpu.arithmetic.panels import panel_vectors
from ort_cpu.array.registry import INNER
from ort_cpu.codegen.values import F32, Val
from ort_cpu.families.table import translations
from ort_cpu.kernels.arithmetic import Operands
from ort_cpu.lowering.builder import RegionBuilder, lowering
from ort_cpu.lowering.epilogues import Results
from ort_cpu.lowering.loops import dense_along
from ort_cpu.lowering.products import add_dense, add_product, packed_in_run
from ort_cpu.lowering.views import View


@dataclass(frozen=True)
class DistancesOp(FusibleOp):
    """The squared distance of each row of `a` from each row of `b`."""


@translations.register("SquaredDistances", domain=INNER)
def squared_distances(t: Translator, a: Value, b: Value) -> Value:
    """The micro-kernel has no float64, so that takes a loop."""
    (rows, depth), others = a.shape, b.shape[0]
    b = t.fitted(b, (others, depth))
    if a.dtype == F32:
        return t.emit(DistancesOp(), [a, b], F32, t.shape)
    operands = (
        t.reshape(a, (rows, depth, 1)),
        t.emit(DenseAlong(axis=1), [t.transpose(b, (1, 0))], b.dtype, (depth, others)),
    )
    sums = t.loop(
        lambda a, b: reduce_sum((a - b) * (a - b)),
        *operands,
        shape=(rows, depth, others),
        axes=[1],
        reduces=True,
    )
    return t.reshape(sums, t.shape)


@lowering(DistancesOp)
def distances(region: RegionBuilder, op: DistancesOp, a: Value, b: Value) -> View:
    vectors = panel_vectors(Operands(region.target, int(typical(b.shape[0]))))
    arithmetic = SquaredDifferences(region.target, vectors)
    rows = dense_along(region, region.view(a), -1)
    if b.constant is not None:
        return add_dense(region, arithmetic, rows, Operands.of(region.target, b.constant[None]))
    panels = packed_in_run(region, region.view(b).transposed((1, 0)), arithmetic.columns)
    add_product(region, arithmetic, rows, panels, Results.of(region, range(2)))
    return region.output()


@dataclass(frozen=True)
class SquaredDifferences(Float32):
    """Unlike norms less twice a product, these sums do not cancel for rows that lie close."""

    def add_terms(self, a: Val, b: Val, total: Val) -> Val:
        difference = a - b
        return total.f.fma(difference, difference, total)

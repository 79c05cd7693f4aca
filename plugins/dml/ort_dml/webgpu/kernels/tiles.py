"""Giving a product a kernel for each class of size, with a tiling that fits it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ort_core.provider.shapes import min_dim
from ort_dml.webgpu.kernels.direct_nest import direct
from ort_dml.webgpu.kernels.nest import Nest, Product
from ort_dml.webgpu.kernels.shared_nest import SharedNest
from ort_dml.webgpu.lowering import Case, RegionBuilder
from ort_dml.webgpu.shader import Kernel
from ort_dml.webgpu.tuning import Kind, Tiling

_WIDEST = 4096  # columns that count towards a product's size, since few rows fill no large tile
_NARROW = 8  # fours of columns, up to which a row is used too little to be worth sharing


def add_product(region: RegionBuilder, p: Product) -> None:
    tuning, width = region.target.tuning, p.batch * min_dim(p.columns, _WIDEST)
    least = p.fewest_rows * (width if isinstance(width, int) else 1)
    cases = [
        Case(p.rows * width, limit, partial(_kernel, region, p, kind))
        for kind, limit in tuning.product_sizes.items()
        if limit >= least
    ]
    if p.fewest_rows <= tuning.few_rows:
        cases.insert(0, Case(p.rows, tuning.few_rows, partial(_kernel, region, p, "few_rows")))
    region.add_first(cases, partial(_kernel, region, p, "large_product"))


def _kernel(region: RegionBuilder, p: Product, kind: Kind) -> Kernel:
    s, tiling = region.shader(is_costly=True), _fitted(region.target.tiling(kind), p)
    s.declare(p.step.block)
    p.declare(s)
    if tiling.across:
        return replace(SharedNest(p, s, tiling).kernel(), is_light=False)
    return replace(direct(Nest(p, s, tiling)), is_light=kind in ("few_rows", "small_product"))


def _fitted(t: Tiling, p: Product) -> Tiling:
    """With no more splits than have work, and narrower if much would lie past the last column."""
    while isinstance(p.quads, int) and t.splits > max(p.taps * p.quads // 2, 1):
        t = replace(t, splits=t.splits // 2)
    if not isinstance(across := p.across, int):
        return t
    if t.across and across <= _NARROW:
        return Tiling(4, lanes=t.lanes)
    width = max(t.across, 1) * t.quads
    if t.quads > 1 and -across % width > -across % (width // 2) + across // 8:
        return replace(t, quads=t.quads // 2)
    return t

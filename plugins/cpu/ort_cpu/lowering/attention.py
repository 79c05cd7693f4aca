"""Planning attention."""

from __future__ import annotations

from ort_core.provider import Value
from ort_core.provider.shapes import Dim, ceil_div, max_dim, min_dim, product
from ort_cpu.kernels.attention import Attention, scratch_floats
from ort_cpu.kernels.base import Access, Late, Work
from ort_cpu.lowering.builder import RegionBuilder, lowerings
from ort_cpu.lowering.loops import copied, dense_along
from ort_cpu.lowering.views import View
from ort_cpu.translation.translator import NATIVE


@lowerings.register("Attention", domain=NATIVE)
def attention(
    region: RegionBuilder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    *,
    scale: float,
    replaces: bool = False,
) -> View:
    *batch, queries, value_depth = region.node.output.shape
    keys, depth, rank = k.shape[-2], q.shape[-1], len(batch) + 2
    assert isinstance(depth, int) and isinstance(value_depth, int)
    query_view = dense_along(region, region.view(q), -1).broadcast((*batch, queries, depth))
    k_view, v_view = (
        _with_fixed_strides(region, region.view(x)).broadcast((*batch, *x.shape[-2:]))
        for x in (k, v)
    )
    mask_view = None
    if mask is not None:
        rows = region.view(mask)
        mask_view = dense_along(region, rows.broadcast((*rows.shape[:-1], keys)), -1)
        mask_view = mask_view.broadcast((*batch, queries, keys))
    # Queries before heads, since the heads are about to be joined.
    out = region.output([0, rank - 2, *range(1, rank - 2), rank - 1] if rank > 3 else None)

    def shares_keys(axis: int) -> bool:
        return k_view.strides[axis] == v_view.strides[axis] == 0

    sized = [axis for axis in range(rank - 2) if batch[axis] != 1]
    heads = [axis for axis in sized if not shares_keys(axis)]
    lanes = [rank - 2, *filter(shares_keys, sized)]

    def by_query(view: View) -> Access:
        return view.access([view.strides[axis] for axis in (*heads, *lanes, -1)])

    def by_key(view: View) -> Access:
        return view.access([*(Late(view.strides[axis]) for axis in heads), *view.strides[-2:]])

    count = product(out.shape[axis] for axis in lanes)
    is_few = min_dim(region.target.lanes // max_dim(count, 1), 1)
    for vectors, is_chosen in ((1, is_few), (2, 1 - is_few)):
        if is_chosen == 0:
            continue
        kernel = Attention(
            by_query(query_view),
            by_key(k_view),
            by_key(v_view),
            by_query(mask_view) if mask_view else None,
            by_query(out),
            tuple(Late(batch[axis]) for axis in heads),
            tuple(out.shape[axis] for axis in lanes),
            keys,
            depth,
            value_depth,
            scale,
            vectors,
            replaces,
        )
        width = vectors * region.target.lanes
        items: Dim = is_chosen * product(batch[axis] for axis in heads) * ceil_div(count, width)
        cycles = items * vectors * (keys + 16) * (depth + value_depth + 20) // 2
        region.add(Work(kernel, items, cycles, 4 * scratch_floats(width, depth, value_depth)))
    return out


def _with_fixed_strides(region: RegionBuilder, view: View) -> View:
    """The micro-kernel has the strides of K and V built in."""
    is_fixed = view.buffer is not None and all(isinstance(step, int) for step in view.strides[-2:])
    return view if is_fixed else copied(region, view)

"""Planning attention."""

from __future__ import annotations

from dataclasses import replace

from ort_core.provider import Value
from ort_core.provider.loops import FusedAttention
from ort_core.provider.shapes import Dim, ceil_div, max_dim, min_dim, product
from ort_cpu.codegen.values import F32
from ort_cpu.families.attention.few_queries import (
    LEAST_PART,
    MOST_PARTS,
    MOST_QUERIES,
    FewQueryAttention,
    MergeParts,
    part_length,
)
from ort_cpu.families.attention.many_queries import Attention, scratch_floats
from ort_cpu.kernels.base import Access, RuntimeArg, Work
from ort_cpu.lowering.builder import RegionBuilder, at_most, lowering
from ort_cpu.lowering.loops import copied, dense_along
from ort_cpu.lowering.views import View

_ENOUGH_ITEMS = 32


@lowering(FusedAttention)
def attention(
    region: RegionBuilder, op: FusedAttention, q: Value, k: Value, v: Value, *others: Value
) -> View:
    given = dict(zip(op.roles, others, strict=True))
    mask = given.pop("mask", None)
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
        return view.access(
            [*(RuntimeArg(view.strides[axis]) for axis in heads), *view.strides[-2:]]
        )

    count = product(out.shape[axis] for axis in lanes)
    head_count = product(batch[axis] for axis in heads)
    numbers = {
        role: by_query(region.view(x).broadcast((*batch, queries, 1))) for role, x in given.items()
    }
    held = numbers.pop("keys", None)
    kernel = Attention(
        by_query(query_view),
        by_key(k_view),
        by_key(v_view),
        by_query(mask_view) if mask_view else None,
        by_query(out),
        tuple(RuntimeArg(batch[axis]) for axis in heads),
        tuple(out.shape[axis] for axis in lanes),
        keys,
        held,
        depth,
        value_depth,
        op.form,
        tuple(numbers.items()),
    )
    _add_steps(
        region, kernel, head_count, count, k_view.is_dense_along(-1) and v_view.is_dense_along(-1)
    )
    return out


def _add_steps(
    region: RegionBuilder, kernel: Attention, heads: Dim, queries: Dim, is_dense: bool
) -> None:
    """One step for each range of the number of queries. A run skips all but one."""
    lanes, depths = region.target.lanes, kernel.depth + kernel.value_depth
    is_few: Dim = 0
    if is_dense:  # heads that share their keys may fill much of a vector, but cannot be split
        is_token = at_most(kernel.queries[0], 1) * at_most(queries, MOST_QUERIES)
        is_few = max_dim(at_most(queries, lanes // 3), is_token)
    if is_few != 0:
        with region.only_if(is_few):
            _add_few(region, kernel, heads, min_dim(queries, MOST_QUERIES))
    fits_a_vector = max_dim(at_most(queries, lanes), is_few)
    for vectors, is_chosen in ((1, fits_a_vector - is_few), (2, 1 - fits_a_vector)):
        items = heads * ceil_div(queries, vectors * lanes)
        cycles = items * vectors * (kernel.keys + 16) * (depths + 20) // 2
        scratch = 4 * scratch_floats(vectors * lanes, kernel.depth, kernel.value_depth)
        with region.only_if(is_chosen):
            region.add(Work(replace(kernel, vectors=vectors), items, cycles, scratch))


def _add_few(region: RegionBuilder, kernel: Attention, heads: Dim, queries: Dim) -> None:
    lanes, keys = region.target.lanes, kernel.keys
    most = min_dim(ceil_div(_ENOUGH_ITEMS, max_dim(heads, 1)), MOST_PARTS)
    parts = max_dim(min_dim(ceil_div(keys, LEAST_PART), most), 1)
    partials = region.temporary(
        F32, (heads, parts, queries, ceil_div(kernel.value_depth + 2, 16) * 16)
    )
    split = FewQueryAttention(kernel, partials.access(), RuntimeArg(parts), RuntimeArg(most))
    cycles = heads * (queries + 1) * (keys + 16) * ((kernel.depth + kernel.value_depth) // lanes)
    region.add(Work(split, heads * parts, cycles, 4 * queries * part_length(keys, most, max_dim)))
    with region.only_if(1 - at_most(parts, 1)):
        region.add(Work(MergeParts(split), heads, product(partials.shape) // lanes))


def _with_fixed_strides(region: RegionBuilder, view: View) -> View:
    """The micro-kernel has the strides of K and V built in."""
    is_fixed = view.buffer is not None and all(isinstance(step, int) for step in view.strides[-2:])
    return view if is_fixed else copied(region, view)

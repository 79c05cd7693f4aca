"""Planning element-wise loops, reductions and copies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from ort_core.provider import Expr, Value
from ort_core.provider.expr import variable, walk
from ort_core.provider.loops import (
    LOOKUP,
    REDUCTIONS,
    LoopNest,
    ReshapeView,
    is_a,
    reduce_prod,
    typical,
)
from ort_core.provider.shapes import (
    Dim,
    Shape,
    ceil_div,
    max_dim,
    min_dim,
    product,
    provably_at_least,
)
from ort_core.provider.strides import collapse
from ort_cpu.codegen import primitives
from ort_cpu.codegen.values import U8
from ort_cpu.kernels.base import Access, RuntimeArg, Work
from ort_cpu.kernels.loop import Loop, kept_between_sweeps
from ort_cpu.kernels.split_reduction import LANE_BYTES, Split, stage_count
from ort_cpu.kernels.transposing import BlockTransposition, Interleaving, Transposition
from ort_cpu.lowering.builder import RegionBuilder, at_most, lowering
from ort_cpu.lowering.tables import tabulated
from ort_cpu.lowering.views import View, size_in_bytes

_ITEM_CYCLES = 2500
_COLUMN_BLOCK = 4096
_STREAMED_ABOVE = 24 << 20  # bytes: a larger output would not stay in the cache anyway
_STREAMED_ITEM = 16  # times as much as another, since each ends with a fence
_SPLIT_CYCLES = 5000  # of a row, from which threads may divide its reduction
_PART_ROWS = 32  # the fewest for each of them
_BAND, _MOST_BANDS = 64, 16  # an item of a transposition is one band by up to so many
_WORTH_TRANSPOSING = 8


@lowering(LoopNest)
def loop(region: RegionBuilder, op: LoopNest, *inputs: Value) -> View:
    views = [region.view(value) for value in inputs]
    whole = [
        replace(view, shape=op.shape) if view.lookup != (0, 0) else view
        for view in views
        if view.buffer
        and view.buffer.data is None
        and len(view.shape) == len(op.shape)
        and (view.lookup != (0, 0) or not view.broadcast(op.shape).is_broadcast)
    ]
    natural = tuple(range(len(op.shape)))
    order = next((view.order for view in whole if view.order != natural), natural)
    out = region.output(order)
    inner = [axis for axis in order if op.shape[axis] != 1][-1:]
    operands = [aligned_operand(region, region.view(value), op.shape, *inner) for value in inputs]
    region.may_replace(operands, out)
    streams = 0 if op.axes else _streams(region, out)
    expr, tables = tabulated(region, op.expr, len(operands))
    operands += [table.broadcast(op.shape) for table in tables]
    add_loop(region, expr, operands, out.broadcast(op.shape), order, op.axes, streams)
    return out


def _streams(region: RegionBuilder, out: View) -> Dim:
    """1 where `out` is one of the region's results, and is too large for the cache."""
    value, graph = region.node.output, region.graph
    while (user := graph.only_consumer(value)) and is_a(user, ReshapeView):
        value = user.output
    if not (graph.is_output(value) and out.is_contiguous) or out.dtype == bool:
        return 0
    return 1 - at_most(size_in_bytes(out.shape, out.dtype), _STREAMED_ABOVE)


def aligned_operand(
    region: RegionBuilder, view: View, shape: Shape, axis: int | None = None
) -> View:
    """`view` broadcast to `shape`, and transposed first if it is scattered along `axis`."""
    wide = view.broadcast(shape)
    if axis is None or wide.strides[axis] in (0, 1) or view.buffer is None or view.lookup != (0, 0):
        return wide
    own_axis = axis - len(shape) + len(view.shape)
    is_transposed = any(
        s == 1 and typical(n) >= _WORTH_TRANSPOSING
        for n, s in zip(view.shape, view.strides, strict=True)
    )
    if not is_transposed or view.is_broadcast or view.shape[own_axis] != shape[axis]:
        return wide
    return dense_along(region, view, own_axis).broadcast(shape)


def dense_along(region: RegionBuilder, view: View, axis: int) -> View:
    """`view`, or a copy of it, whose elements along `axis` are adjacent in memory."""
    axis %= len(view.shape)
    if view.buffer is not None and view.is_dense_along(axis):
        return view
    return copied(region, view, [*(other for other in view.order if other != axis), axis])


def in_memory(region: RegionBuilder, value: Value) -> View:
    """A counter has no memory, so it is written out."""
    view = region.view(value)
    return view if view.buffer else copied(region, view)


def contiguous(region: RegionBuilder, view: View) -> View:
    return view if view.buffer and view.is_contiguous else copied(region, view)


def copied(region: RegionBuilder, view: View, order: Sequence[int] | None = None) -> View:
    out = region.temporary(view.dtype, view.shape, order)
    add_copy(region, view, out)
    return out


def add_copy(region: RegionBuilder, source: View, out: View) -> None:
    source = source.broadcast(out.shape)
    if work := _transposition(source, out, region.threads):
        region.add(work)
    else:
        add_loop(region, variable(0, source.dtype), [source], out, out.order)


def _transposition(source: View, out: View, threads: Dim) -> Work | None:
    """For a copy whose two sides are dense along different axes."""
    sizes, (reads, writes) = collapse(*_in_order(out.order, out.shape, [source, out]))
    if not source.buffer or 1 not in reads[:-1] or writes[-1] != 1:
        return None
    if typical(sizes[axis := reads.index(1)]) < _WORTH_TRANSPOSING:
        return None
    perm = [*(other for other in range(len(sizes) - 1) if other != axis), axis, -1]
    *outer, rows, columns = (sizes[other] for other in perm)
    read = source.access([RuntimeArg(reads[other]) for other in perm])
    written = out.access([RuntimeArg(writes[other]) for other in perm])
    common = read, written, tuple(map(RuntimeArg, outer)), RuntimeArg(rows)
    kernel: Interleaving | Transposition
    blocks = product(outer)
    if isinstance(columns, int) and columns <= 4 and writes[axis] == columns:
        kernel = Interleaving(*common, columns, _COLUMN_BLOCK)
    elif reads[-1] != 0:
        kind = Transposition if source.dtype.itemsize == 4 else BlockTransposition
        shares = ceil_div(2 * threads - 1, max_dim(blocks * ceil_div(rows, _BAND), 1))
        bands = max_dim(ceil_div(columns, max_dim(shares, 1) * _BAND), 1)
        width = _BAND * min_dim(bands, _MOST_BANDS)
        kernel = kind(*common, RuntimeArg(columns), _BAND, RuntimeArg(width))
        blocks *= ceil_div(columns, width)
    else:
        return None
    return Work(kernel, blocks * ceil_div(rows, kernel.band), product(sizes) // 2)


def _in_order(
    order: Sequence[int], shape: Shape, views: Sequence[View]
) -> tuple[Shape, list[Shape]]:
    return tuple(shape[axis] for axis in order), [view.transposed(order).strides for view in views]


def add_loop(
    region: RegionBuilder,
    expr: Expr,
    operands: Sequence[View],
    out: View,
    order: Sequence[int],
    reduced_axes: Sequence[int] = (),
    streams: Dim = 0,
) -> None:
    """All views have the loop's shape. Vectors run along the last axis of `order`."""
    views = [*operands, out]
    Axis = tuple[Dim, Shape]
    kept: list[Axis] = []
    reduced: list[Axis] = []
    reduces_columns, unit = False, (1, (0,) * len(views))
    sized = [axis for axis in order if out.shape[axis] != 1]
    for reduces_columns, run in groupby(sized, lambda axis: axis in reduced_axes):
        sizes, strides = collapse(*_in_order(list(run), out.shape, views))
        (reduced if reduces_columns else kept).extend(
            zip(sizes, zip(*strides, strict=True), strict=True)
        )
    one_column = 1, (*[0] * len(operands), 1)
    columns, column_strides = (reduced if reduces_columns else kept or [one_column]).pop()
    kept = kept or [unit]
    if not (reduced or reduces_columns) and any(e.primitive in REDUCTIONS for e in walk([expr])):
        reduced.append(unit)

    lanes = _lanes(region, expr, columns, bool(reduced or reduces_columns))
    depth = product(size for size, _ in reduced)
    scale = 1 + (_STREAMED_ITEM - 1) * streams
    column_block = None if reduces_columns else lanes if reduced else _COLUMN_BLOCK * scale
    if (
        isinstance(columns, int)
        and column_block is not None
        and provably_at_least(column_block, columns)
    ):
        column_block = None
    scattered = sum(stride not in (0, 1, 2) for stride in column_strides) * region.target.lanes
    vector_cycles = primitives.cost(expr) // 3 + 2 + scattered
    row_cycles = depth * (ceil_div(columns, region.target.lanes) * vector_cycles + 6)
    row_block = max_dim(_ITEM_CYCLES * scale // max_dim(row_cycles, 1), 1)

    def access(index: int) -> Access:
        outer = [RuntimeArg(strides[index]) for _, strides in kept]
        inner = [strides[index] for _, strides in reduced]
        return views[index].access([*outer, *inner, column_strides[index]])

    is_shared = not expr.arguments  # fills and copies are many, and gain little from fixed sizes
    kernel = Loop(
        expr,
        tuple(map(access, range(len(operands)))),
        access(len(operands)),
        rows=tuple(RuntimeArg(size) for size, _ in kept),
        reduced=tuple(size for size, _ in reduced),
        columns=RuntimeArg(columns) if is_shared and typical(columns) > 4 * lanes else columns,
        reduces_columns=reduces_columns,
        row_block=RuntimeArg(row_block),
        column_block=column_block,
        lanes=lanes,
        streams=streams,
    )
    lines = product(size for size, _ in kept)
    items = ceil_div(lines, row_block) * (
        1 if column_block is None else ceil_div(columns, column_block)
    )
    scratch: Dim = 0
    if saved := kept_between_sweeps(expr):
        scratch = depth * (columns + lanes if reduces_columns else lanes) * saved.dtype.itemsize
    table_sizes = [view.lookup[1] for view in operands if view.lookup != (0, 0)]
    failure = "an index is out of range for an axis of size " + " or ".join(
        ["{}"] * len(table_sizes)
    )
    work = Work(kernel, items, lines * row_cycles, scratch)
    is_split: Dim = 0
    if reduced and not (reduces_columns or saved or table_sizes):
        # Parts also keep each thread on the rows that it has just written, as columns would not.
        is_long = at_most(_SPLIT_CYCLES, row_cycles) * at_most(_PART_ROWS * region.threads, depth)
        is_split = is_long * at_most(lines, 2 * region.threads - 3)
    if is_split == 0 or any(part.primitive == reduce_prod for part in walk([expr])):
        region.add(work, failure, *table_sizes)
    else:
        _add_split(region, kernel, work, is_split, any(steps[-1] != 0 for _, steps in reduced))


def _add_split(
    region: RegionBuilder, kernel: Loop, work: Work, is_split: Dim, keeps_axes: bool
) -> None:
    """Each thread takes a part of the reduced axis. If the output `keeps_axes`, it is long too."""
    parts, stages = 1 + (region.threads - 1) * is_split, stage_count(kernel.expr)
    reductions = sum(part.primitive in REDUCTIONS for part in walk([kernel.expr]))
    vectors = reductions * work.items * region.threads * is_split
    partials = region.temporary(U8, (vectors, kernel.lanes * LANE_BYTES)).address
    for stage in range(stages + 1):
        split = Split(RuntimeArg(parts), RuntimeArg(work.items), RuntimeArg(stage), partials)
        is_long = stage < stages or keeps_axes
        items = work.items * parts if is_long else work.items
        cycles = work.cycles // (1 + stages * is_split) if is_long else items * parts
        with region.only_if(is_split if stage else 1):
            region.add(Work(replace(kernel, split=split), items, cycles))


def _lanes(region: RegionBuilder, expr: Expr, columns: Dim, reduces: bool) -> int:
    """Narrower than a register for short rows. Wider where that fits: LLVM splits it, which unrolls
    the loop.
    """
    if isinstance(columns, int) and 1 < columns <= region.target.lanes // 2:
        return 1 << (columns - 1).bit_length()
    parts = walk([expr])
    widest = max(part.dtype.itemsize for part in parts)
    lanes = region.target.lanes * 4 // min(widest, 4)
    is_gathered = any(part.primitive == LOOKUP for part in parts) and widest < 4
    most = (
        1 if is_gathered or lanes > region.target.lanes else 4 if primitives.cost(expr) < 24 else 2
    )
    for factor in (4, 2):
        if factor <= most and (
            columns % (factor * lanes) == 0
            or (reduces and isinstance(columns, int) and columns > 8 * factor * lanes)
        ):
            return factor * lanes
    return lanes

"""Planning matrix products."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ort_core.provider import Value
from ort_core.provider.loops import BatchMatMul, Dense, typical
from ort_core.provider.shapes import Dim, ceil_div, max_dim, min_dim, product
from ort_core.provider.strides import collapse
from ort_cpu.arithmetic.choice import choose_arithmetic
from ort_cpu.codegen.values import F32
from ort_cpu.kernels.arithmetic import Arithmetic, Operands
from ort_cpu.kernels.base import RuntimeArg, Work
from ort_cpu.kernels.plain_sums import PlainSums
from ort_cpu.kernels.product import Product
from ort_cpu.kernels.tile import Tile
from ort_cpu.lowering.builder import RegionBuilder, at_most, lowering
from ort_cpu.lowering.epilogues import Results
from ort_cpu.lowering.loops import add_copy, copied, dense_along
from ort_cpu.lowering.views import View

_BLOCK_BYTES = 256 << 10  # of A, kept in the second-level cache while the panels pass
_MAX_BLOCK_ROWS = 192
_ITEMS_PER_THREAD = 3

_FEWEST_PANELS, _MOST_PANELS = 3, 32  # that share one scaling of the rows


@dataclass(frozen=True)
class Taps:
    """A convolution's window: its sizes, and its strides in elements of A."""

    sizes: tuple[int, ...] = ()
    strides: tuple[Dim, ...] = ()
    are_padded: bool = False


_NO_TAPS = Taps()


def add_product(
    region: RegionBuilder,
    arithmetic: Arithmetic,
    a: View,
    panels: View,
    results: Results,
    batch_rank: int = 0,
    taps: Taps = _NO_TAPS,
) -> None:
    """`a` is [batch..., rows..., depth] and the results are [batch..., rows..., columns].

    `panels` starts with the batch axes too, and then has one for the panels.
    """
    depth, columns = a.shape[-1], results.views[-1].shape[-1]
    strides = [view.strides for view in (a, *results.views)]
    batch, (*batch_strides, panel_strides) = collapse(
        a.shape[:batch_rank], [steps[:batch_rank] for steps in (*strides, panels.strides)]
    )
    rows, row_strides = collapse(
        a.shape[batch_rank:-1], [steps[batch_rank:-1] for steps in strides]
    )
    a_strides, *result_strides = (
        (*outer, *(inner or [0])) for outer, inner in zip(batch_strides, row_strides, strict=True)
    )
    steps = ceil_div(depth, arithmetic.step_depth)
    row_count, panel_count = product(rows), ceil_div(columns, arithmetic.columns)
    matrices = product(batch)
    arithmetic, row_block, panel_block = _blocking(
        region, arithmetic, matrices, row_count, panel_count, steps, product(taps.sizes)
    )
    # Many threads divide the larger operand, since each then reads all of the other.
    by_panel = at_most(3, region.threads) * at_most(row_count, columns * product(taps.sizes))
    is_constant = panels.buffer is not None and panels.buffer.data is not None
    tap_strides = tuple(stride * a.dtype.itemsize for stride in taps.strides)
    kernel = Product(
        arithmetic,
        PlainSums(
            Tile.of(arithmetic, is_constant), steps, taps.sizes, tap_strides, taps.are_padded
        ),
        a.access(a_strides),
        panels.access([*panel_strides, RuntimeArg(panels.strides[batch_rank])]),
        results.epilogue(result_strides),
        batch,
        rows or (1,),
        columns,
        RuntimeArg(row_block),
        panel_block,
        RuntimeArg(by_panel),
    )
    vectors = matrices * (row_count + 2) * panel_count * arithmetic.vectors
    items = matrices * ceil_div(row_count, row_block) * ceil_div(panel_count, panel_block)
    cycles = steps * product(taps.sizes) * round(4 * arithmetic.cycles) // 4 + results.cycles
    region.add(Work(kernel, items, vectors * cycles, kernel.scratch_bytes(row_block)))


def _blocking(
    region: RegionBuilder,
    arithmetic: Arithmetic,
    matrices: Dim,
    rows: Dim,
    panels: Dim,
    steps: Dim,
    taps: Dim,
) -> tuple[Arithmetic, Dim, Dim]:
    """How many rows and panels an item takes, and the arithmetic for such blocks."""
    together = 1 + at_most(rows, 2) * (_panels_for_a_token(region, panels) - 1)
    if not arithmetic.row_scratch:
        most = _fitting(arithmetic, steps * arithmetic.step_words)
        blocks = _row_blocks(region, rows, matrices * panels, most)
        return arithmetic, _even_block(rows, blocks, arithmetic.rows), together
    # Larger blocks, since each prepares its rows and may prepare each panel.
    blocks = _row_blocks(region, rows, panels, max(_fitting(arithmetic, steps * taps * 2 // 3), 96))
    arithmetic = arithmetic.for_blocks_of(rows // blocks)
    sharers = 1 + (region.threads - 1) * at_most(blocks, 1)
    shares = ceil_div(panels, _MOST_PANELS * sharers) * sharers
    # Among many cores some are slower, and can hand items over only if they have several.
    wanted = ceil_div(_ITEMS_PER_THREAD * region.threads, blocks) * (1 - at_most(region.threads, 2))
    shares = max_dim(shares, min_dim(wanted, panels // _FEWEST_PANELS))
    panel_block = together + arithmetic.takes_tiles * (ceil_div(panels, shares) - together)
    return arithmetic, _even_block(rows, blocks, arithmetic.height), panel_block


def _panels_for_a_token(region: RegionBuilder, panels: Dim) -> Dim:
    """With a row or two, one panel is too little work for an item. The shares stay equal."""
    count = next((n for n in (4, 3, 2) if panels % (2 * n) == 0), 1)
    return 1 + (count - 1) * at_most(_ITEMS_PER_THREAD * count * region.threads, panels)


def _fitting(arithmetic: Arithmetic, words: Dim) -> int:
    """How many rows the cache holds."""
    fitting = _BLOCK_BYTES // (4 * max(typical(words), 1))
    return int(max(min(fitting, _MAX_BLOCK_ROWS), 4 * arithmetic.rows))


def _row_blocks(region: RegionBuilder, rows: Dim, panels: Dim, most: int) -> Dim:
    """How many blocks of at most so many rows, yet enough for the threads."""
    wanted = min_dim(region.threads - 1, 1) * _ITEMS_PER_THREAD * region.threads
    blocks = max_dim(max_dim(ceil_div(rows, most), ceil_div(wanted, max_dim(panels, 1))), 1)
    # More than one block means that threads divide the rows, so each should get as many.
    even = ceil_div(blocks, region.threads) * region.threads
    return min_dim(even, (blocks - 1) * region.threads + 1)


def _even_block(rows: Dim, blocks: Dim, height: Dim) -> Dim:
    return max_dim(ceil_div(rows, max_dim(blocks * height, 1)), 1) * height


def with_slack(region: RegionBuilder, view: View) -> View:
    """`view` or a copy of it in the arena, where a kernel may read a little past its end."""
    view = view if view.buffer and view.buffer.in_arena else copied(region, view)
    assert view.buffer is not None
    view.buffer.is_overread = True
    return view


def with_rows(region: RegionBuilder, operands: Operands, rows: Dim) -> Operands:
    """For `add_product`, which serves every arithmetic."""
    return replace(operands, rows=rows, keep=lambda table: region.constant(table).address)


def packed(
    region: RegionBuilder, arithmetic: Arithmetic, operands: Operands, is_seldom_read: bool = False
) -> View:
    """[matrices, panels, bytes]. Layers that share their weights share these too."""
    pack = partial(arithmetic.pack, operands, region.store)
    if operands.weights is None:
        return region.weights(pack())
    form = arithmetic.stepwise, operands.run * (arithmetic.step_depth > 1)
    return region.weights(region.store.once(operands.weights, form, pack), is_seldom_read)


def add_dense(region: RegionBuilder, arithmetic: Arithmetic, a: View, operands: Operands) -> View:
    """`a` times one constant matrix, as the node that is being lowered."""
    panels, results = packed(region, arithmetic, operands), Results.of(region, range(len(a.shape)))
    panels = replace(panels, shape=panels.shape[1:], strides=panels.strides[1:])
    is_few: Dim = 0
    if (few := arithmetic.for_few_rows) and a.shape[-1] % few.step_depth == 0:
        with region.only_if(is_few := at_most(product(a.shape[:-1]), few.rows)):
            add_product(region, few, a, panels, results)
    with region.only_if(1 - is_few):
        add_product(region, arithmetic, a, panels, results)
    return region.output()


@lowering(Dense)
def dense(region: RegionBuilder, op: Dense, a: Value) -> View:
    operands = Operands.of(region.target, op.weights.T[None])
    operands = with_rows(region, operands, product(a.shape[:-1]))
    arithmetic, depth = choose_arithmetic(operands), len(op.weights)
    rows = dense_along(region, region.view(a), -1)
    if depth % arithmetic.step_depth:
        rows = with_slack(region, rows)
    return add_dense(region, arithmetic, replace(rows, shape=(*a.shape[:-1], depth)), operands)


@lowering(BatchMatMul)
def matmul(region: RegionBuilder, op: BatchMatMul, a: Value, b: Value) -> View:
    *batch, row_count, columns = region.node.output.shape
    guess = columns if isinstance(columns, int) else 1 << 20
    arithmetic = choose_arithmetic(Operands(region.target, guess))
    rows = dense_along(region, region.view(a), -1)
    panels = packed_in_run(region, region.view(b), arithmetic.columns)
    add_product(
        region,
        arithmetic,
        rows.broadcast((*batch, row_count, a.shape[-1])),
        panels.broadcast((*batch, *panels.shape[-3:])),
        Results.of(region, range(len(batch) + 2)),
        len(batch),
    )
    return region.output()


def packed_in_run(region: RegionBuilder, b: View, width: int) -> View:
    """[..., depth, columns] as [..., panels, depth, width]."""
    *batch, depth, columns = b.shape
    panels = region.temporary(F32, (*batch, ceil_div(columns, width), depth, width))
    axis, whole, (*outer, down, across) = len(batch), columns // width, b.strides
    source = replace(b, shape=panels.shape, strides=(*outer, across * width, down, across))
    if whole != 0:
        add_copy(region, source.sliced(axis, 0, whole), panels.sliced(axis, 0, whole))
    if (rest := columns % width) != 0:
        last, count = panels.sliced(axis, whole, min_dim(rest, 1)), min_dim(rest, 1)
        add_copy(
            region, region.constant(np.zeros((), F32)), last.sliced(axis + 2, rest, width - rest)
        )
        part = source.sliced(axis, whole, count).sliced(axis + 2, 0, rest)
        add_copy(region, part, last.sliced(axis + 2, 0, rest))
    return panels

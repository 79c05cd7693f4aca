"""Planning matrix products."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ort_core.provider import Value
from ort_core.provider.loops import BatchMatMul, Dense, typical
from ort_core.provider.shapes import Dim, ceil_div, max_dim, min_dim, product
from ort_core.provider.strides import collapse
from ort_cpu.codegen.values import F32, U8
from ort_cpu.kernels.base import RuntimeArg, Work
from ort_cpu.kernels.blocks import Dequantize
from ort_cpu.kernels.pairing import Pairing
from ort_cpu.kernels.plain_sums import PlainSums
from ort_cpu.kernels.product import Product
from ort_cpu.kernels.tile import Tile
from ort_cpu.lowering.builder import RegionBuilder, at_most, lowering
from ort_cpu.lowering.epilogues import Results
from ort_cpu.lowering.loops import add_copy, copied, dense_along
from ort_cpu.lowering.packing import choose_tile, pack_panels
from ort_cpu.lowering.pairing import FEWEST_ROWS, may_pair, pair_matrix
from ort_cpu.lowering.views import View

_BLOCK_BYTES = 256 << 10  # of A, kept in the second-level cache while the panels pass
_MAX_BLOCK_ROWS = 192
_ITEMS_PER_THREAD = 3

_MOST_PANELS = 24  # that share one scaling of the rows


@dataclass(frozen=True)
class Taps:
    """A convolution's window: its sizes, and its strides in elements of A."""

    sizes: tuple[int, ...] = ()
    strides: tuple[Dim, ...] = ()
    are_padded: bool = False


_NO_TAPS = Taps()


def add_product(
    region: RegionBuilder,
    tile: Tile,
    a: View,
    panels: View,
    results: Results,
    batch_rank: int = 0,
    taps: Taps = _NO_TAPS,
    unpacking: Dequantize | None = None,
    pairing: Pairing | None = None,
) -> None:
    """`a` is [batch..., rows..., depth] and the results are [batch..., rows..., columns].

    `panels` starts with the batch axes too.
    """
    depth, columns, lanes = a.shape[-1], results.views[-1].shape[-1], region.target.lanes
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
    steps = ceil_div(depth, tile.step_depth)
    row_count, panel_count = product(rows), ceil_div(columns, tile.vectors * lanes)
    matrices, words = product(batch), steps * tile.words_per_step
    if pairing:
        blocking = _paired_blocking(region, tile, pairing, row_count, panel_count)
    else:
        blocks = _row_blocks(region, row_count, matrices * panel_count, _fitting(tile, words))
        blocking = _Blocking(_even_block(row_count, blocks, tile.rows))
    tap_strides = tuple(stride * a.dtype.itemsize for stride in taps.strides)
    kernel = Product(
        PlainSums(tile, steps, taps.sizes, tap_strides, taps.are_padded),
        a.access(a_strides),
        panels.access(panel_strides),
        results.epilogue(result_strides),
        batch,
        rows or (1,),
        columns,
        RuntimeArg(blocking.rows),
        blocking.panels,
        unpacking,
        pairing,
        blocking.is_paired,
    )
    vectors = matrices * (row_count + 2) * panel_count * tile.vectors
    items = matrices * ceil_div(row_count, blocking.rows) * ceil_div(panel_count, blocking.panels)
    cycles = vectors * (words * product(taps.sizes) // 2 + results.cycles)
    scratch = kernel.scratch_ends(lanes)[-1]
    if pairing:
        scratch += blocking.is_paired * blocking.rows * 4 * pairing.row_stride
    region.add(Work(kernel, items, cycles, scratch))


@dataclass(frozen=True)
class _Blocking:
    """What an item takes."""

    rows: Dim
    panels: Dim = 1
    is_paired: Dim = 0


def _paired_blocking(
    region: RegionBuilder, tile: Tile, pairing: Pairing, rows: Dim, panels: Dim
) -> _Blocking:
    """Blocks are larger, since each scales its rows and may widen each panel."""
    blocks = _row_blocks(region, rows, panels, max(_fitting(tile, pairing.depth * 2 // 3), 96))
    is_paired = 1 - at_most(rows // blocks, FEWEST_ROWS - 1)
    sharers = 1 + (region.threads - 1) * at_most(blocks, 1)
    shares = ceil_div(panels, _MOST_PANELS * sharers) * sharers
    height = tile.rows + is_paired * (pairing.rows - tile.rows)
    return _Blocking(
        _even_block(rows, blocks, height), 1 + is_paired * (ceil_div(panels, shares) - 1), is_paired
    )


def _fitting(tile: Tile, words: Dim) -> int:
    """How many rows the cache holds."""
    fitting = _BLOCK_BYTES // (4 * max(typical(words), 1))
    return int(max(min(fitting, _MAX_BLOCK_ROWS), 4 * tile.rows))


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


@lowering(Dense)
def dense(region: RegionBuilder, op: Dense, a: Value) -> View:
    weights = op.weights
    rows = dense_along(region, region.view(a), -1)
    if a.dtype == U8 and len(weights) % 4:
        rows = with_slack(region, rows)
    tile = choose_tile(region.target, weights.shape[1], weights)
    results = Results.of(region, range(a.rank))
    pairing = None
    if may_pair(region, tile, product(a.shape[:-1]), *weights.shape):
        pairing = pair_matrix(region, tile, weights)
    pack = partial(pack_panels, region.store, tile, region.target.lanes, weights)
    panels = region.weights(region.store.once(weights.T, tile, pack))
    rows = replace(rows, shape=(*rows.shape[:-1], len(weights)))
    add_product(region, tile, rows, panels, results, pairing=pairing)
    return region.output()


@lowering(BatchMatMul)
def matmul(region: RegionBuilder, op: BatchMatMul, a: Value, b: Value) -> View:
    *batch, row_count, columns = region.node.output.shape
    tile = choose_tile(
        region.target, int(typical(columns)) if isinstance(columns, int) else 1 << 20
    )
    rows = dense_along(region, region.view(a), -1)
    panels = packed_in_run(region, region.view(b), tile.vectors * region.target.lanes)
    add_product(
        region,
        tile,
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

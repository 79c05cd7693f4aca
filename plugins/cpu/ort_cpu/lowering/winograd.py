"""Planning convolutions by Winograd's method."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ort_core.provider import Array, Value
from ort_core.provider.shapes import Dim, Window, ceil_div, max_dim, min_dim, product
from ort_cpu.codegen.values import F32
from ort_cpu.kernels.base import Work
from ort_cpu.kernels.winograd import CompactWinograd, Winograd
from ort_cpu.kernels.winograd_transforms import Transform
from ort_cpu.lowering.builder import RegionBuilder, at_most, lowering
from ort_cpu.lowering.convolution import conv, filter_panels
from ort_cpu.lowering.epilogues import Results
from ort_cpu.lowering.packing import choose_tile
from ort_cpu.lowering.products import with_slack
from ort_cpu.lowering.views import View
from ort_cpu.lowering.windows import pixels_of
from ort_cpu.runtime.memory import WeightStore
from ort_cpu.translation.windows import channels_last
from ort_cpu.translation.winograd_choice import Method

_SUM_BYTES = 900 << 10  # of a block of tiles whose filters are transformed in the run
_TRANSFORMED_BYTES = 420 << 10  # of a block of tiles, kept in the second-level cache


@lowering("Winograd")
def winograd(
    region: RegionBuilder,
    x: Value,
    *,
    weights: Array,
    method: Method,
    axes: Sequence[Window[Dim]],
    group: int,
) -> View:
    """The direct way takes over in a run with few outputs, or with a NaN or an infinity."""
    work = _work(region, x, weights, method, group)
    if not all(isinstance(axis.output, int) for axis in axes):
        is_short = at_most(product(axis.output for axis in axes), method.fewest_outputs)
        work = replace(work, items=work.items * (1 - is_short))
    with region.instead_of(work):
        return conv(region, x, weights=weights, axes=axes, group=group, may_pair=False)


def _work(region: RegionBuilder, x: Value, weights: Array, method: Method, groups: int) -> Work:
    pixels, lanes = with_slack(region, pixels_of(region, x)), region.target.lanes
    results = Results.of(region, channels_last(x.rank))
    filters, channels = len(weights) // groups, weights.shape[1]
    images, *_, width, _ = results.views[-1].shape
    down, across = (Transform(1, 1), *method.transforms)[-2:]
    if x.rank == 3:
        pixels = _by_phase(pixels, method.dilation)
        results = results.changed(lambda view: _by_phase(view, method.dilation))
    height = results.views[-1].shape[1]
    points = down.points * across.points
    tile = replace(choose_tile(region.target, filters), prefetches=2, accumulates=method.is_compact)
    panel_width = tile.vectors * lanes
    kind: Callable[..., Winograd] = Winograd
    if method.is_compact:
        stored = choose_tile(region.target, filters, weights)
        packed = filter_panels(region, stored, weights, groups)
        panel_strides = packed.strides[1:]
        kind = partial(CompactWinograd, stored=stored, span=weights.shape[-1])
        fitting = _SUM_BYTES // (4 * points * panel_width)
    else:
        pack = partial(
            _transformed_panels, region.store, weights, groups, down, across, panel_width
        )
        packed = region.weights(region.store.once(weights, (tile, groups, down, across), pack))
        panel_strides = packed.strides
        fitting = min(_TRANSFORMED_BYTES // (4 * points * (channels + panel_width)), 8 * tile.rows)
    spare = method.tap_groups - 1
    per_row = ceil_div(width, across.outputs * method.dilation) + spare
    tiles = max_dim(images * ceil_div(height, down.outputs) * per_row - spare, 0)
    panels = ceil_div(filters, panel_width)
    most = min(max(fitting // tile.rows, 3), 16) * tile.rows
    threads = region.threads // math.gcd(region.threads, groups)  # whole groups are shared first
    tile_block, panel_block = _blocks(tiles, panels, most, tile.rows, threads)
    kernel = kind(
        tile,
        down,
        across,
        pixels.access(),
        packed.access(panel_strides),
        results.epilogue(),
        images,
        height,
        width,
        channels,
        filters,
        tile_block,
        panel_block,
        method.tap_groups,
        method.dilation,
        groups,
    )
    items = ceil_div(tiles, tile_block) * groups * ceil_div(panels, panel_block)
    vectors = groups * panels * tile.vectors
    cycles = tiles * points * (channels * method.tap_groups + 16) * vectors // 2
    return Work(kernel, items, cycles, kernel.scratch_bytes(lanes))


def _blocks(tiles: Dim, panels: Dim, most: int, rows: int, threads: int) -> tuple[Dim, Dim]:
    """How many tiles, up to about `most`, and how many panels an item takes."""
    blocks = max_dim(ceil_div(tiles, most), 1)
    # With few blocks the threads divide the filters, and each transforms the input for itself.
    shares = min_dim(ceil_div(threads, blocks), panels)
    blocks = ceil_div(blocks * shares, threads) * threads // shares
    even = max_dim(ceil_div(tiles, blocks), 1)
    # With many, filling the micro-kernel's rows matters more than an even share.
    return even + -even % rows * (1 - at_most(blocks, 4 * threads)), ceil_div(panels, shares)


def _transformed_panels(
    store: WeightStore, weights: Array, groups: int, down: Transform, across: Transform, width: int
) -> Array:
    """[panels, points, tap groups and channels, width]. A panel at a time stays in the cache."""
    both = np.kron(down.matrices[1], across.matrices[1]).astype(F32)
    taps = weights.reshape(groups, -1, weights.shape[1], math.prod(weights.shape[2:]))
    (_, filters, channels, count), size = taps.shape, both.shape[1]
    tap_groups = -(-count // size)
    parts = [group[first : first + width] for group in taps for first in range(0, filters, width)]
    packed = store.empty((len(parts), len(both), tap_groups * channels, width), F32)
    for part, panel in zip(parts, packed, strict=True):
        whole = np.pad(part, [(0, width - len(part)), (0, 0), (0, tap_groups * size - count)])
        by_tap = whole.reshape(width, channels, tap_groups, size).T.reshape(size, -1)
        np.matmul(both, by_tap, out=panel.reshape(len(both), -1))
    return packed


def _by_phase(view: View, phases: int) -> View:
    """[images, length, channels] as [images, phases, length / phases, channels]."""
    (images, length, channels), (outer, step, inner) = view.shape, view.strides
    shape = (images, phases, ceil_div(length, phases), channels)
    return replace(view, shape=shape, strides=(outer, step, step * phases, inner))

"""Planning convolutions by Winograd's method."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ort_core.provider import Array, Value
from ort_core.provider.shapes import Dim, Window, ceil_div, max_dim, min_dim, product
from ort_cpu.codegen.values import F32
from ort_cpu.kernels.base import Work
from ort_cpu.kernels.winograd import Transform, Winograd
from ort_cpu.lowering.builder import RegionBuilder, at_most, lowerings
from ort_cpu.lowering.convolution import conv
from ort_cpu.lowering.epilogues import Results
from ort_cpu.lowering.packing import choose_tile
from ort_cpu.lowering.products import with_slack
from ort_cpu.lowering.views import View
from ort_cpu.lowering.windows import pixels_of
from ort_cpu.runtime.memory import WeightStore
from ort_cpu.translation.translator import NATIVE
from ort_cpu.translation.windows import channels_last
from ort_cpu.translation.winograd_choice import Method

_KEPT_TWICE = 1 << 20  # bytes of weights
_TRANSFORMED_BYTES = 420 << 10  # of a block of tiles, kept in the second-level cache


@lowerings.register("Winograd", domain=NATIVE)
def winograd(
    region: RegionBuilder, x: Value, *, weights: Array, method: Method, axes: Sequence[Window[Dim]]
) -> View:
    """Where sizes are free and the weights are few, a run with few outputs takes the direct way."""
    has_choice = weights.nbytes <= _KEPT_TWICE and not all(isinstance(a.output, int) for a in axes)
    is_short = (
        at_most(product(axis.output for axis in axes), method.fewest_outputs) if has_choice else 0
    )
    if has_choice:
        with region.only_if(is_short):
            conv(region, x, weights=weights, axes=axes, group=1)
    with region.only_if(1 - is_short):
        _add_winograd(region, x, weights, method)
    return region.output()


def _add_winograd(region: RegionBuilder, x: Value, weights: Array, method: Method) -> None:
    pixels, lanes = with_slack(region, pixels_of(region, x)), region.target.lanes
    results = Results.of(region, F32, channels_last(x.rank))
    (filters, channels), (images, *_, width, _) = weights.shape[:2], results.views[-1].shape
    down, across = (Transform(1, 1), *method.transforms)[-2:]
    if x.rank == 3:
        pixels = _by_phase(pixels, method.dilation)
        results = results.changed(lambda view: _by_phase(view, method.dilation))
    height = results.views[-1].shape[1]
    points = down.points * across.points
    tile = replace(choose_tile(region.target, filters), prefetches=2)
    pack = partial(_transformed_panels, region.store, weights, down, across, tile.vectors * lanes)
    packed = region.weights(region.store.once(weights, (tile, down, across), pack))
    spare = method.tap_groups - 1
    per_row = ceil_div(width, across.outputs * method.dilation) + spare
    tiles = max_dim(images * ceil_div(height, down.outputs) * per_row - spare, 0)
    panels = ceil_div(filters, tile.vectors * lanes)
    fitting = _TRANSFORMED_BYTES // (4 * points * (channels + tile.vectors * lanes))
    most = min(max(fitting // tile.rows, 3), 8) * tile.rows
    tile_block, panel_block = _blocks(tiles, panels, most, tile.rows, region.threads)
    kernel = Winograd(
        tile,
        down,
        across,
        pixels.access(pixels.strides),
        packed.access(packed.strides),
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
    )
    items = ceil_div(tiles, tile_block) * ceil_div(panels, panel_block)
    cycles = tiles * points * (channels * method.tap_groups + 16) * panels * tile.vectors // 2
    region.add(Work(kernel, items, cycles, kernel.scratch_bytes(lanes)))


def _blocks(tiles: Dim, panels: Dim, most: int, rows: int, threads: int) -> tuple[Dim, Dim]:
    """How many tiles, up to about `most`, and how many panels an item takes."""
    blocks = max_dim(ceil_div(tiles, most), 1)
    # With few blocks the threads divide the filters, and each transforms the input for itself.
    groups = min_dim(ceil_div(threads, blocks), panels)
    blocks = ceil_div(blocks * groups, threads) * threads // groups
    even = max_dim(ceil_div(tiles, blocks), 1)
    # With many, filling the micro-kernel's rows matters more than an even share.
    return even + -even % rows * (1 - at_most(blocks, 4 * threads)), ceil_div(panels, groups)


def _transformed_panels(
    store: WeightStore, weights: Array, down: Transform, across: Transform, width: int
) -> Array:
    """[panels, points, tap groups and channels, width]. A panel at a time stays in the cache."""
    both = np.kron(down.matrices[1], across.matrices[1]).astype(F32)
    taps = weights.reshape(*weights.shape[:2], -1)
    (filters, channels, count), size = taps.shape, both.shape[1]
    groups = -(-count // size)
    packed = store.empty((-(-filters // width), len(both), groups * channels, width), F32)
    for number, panel in enumerate(packed):
        part = taps[number * width : (number + 1) * width]
        part = np.pad(part, [(0, width - len(part)), (0, 0), (0, groups * size - count)])
        by_tap = part.reshape(width, channels, groups, size).T.reshape(size, -1)
        np.matmul(both, by_tap, out=panel.reshape(len(both), -1))
    return packed


def _by_phase(view: View, phases: int) -> View:
    """[images, length, channels] as [images, phases, length / phases, channels]."""
    (images, length, channels), (outer, step, inner) = view.shape, view.strides
    shape = (images, phases, ceil_div(length, phases), channels)
    return replace(view, shape=shape, strides=(outer, step, step * phases, inner))

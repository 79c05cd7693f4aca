"""Planning convolutions and pools, all with the channels last."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ort_core.provider import Array, Expr, Value
from ort_core.provider.shapes import Dim, Window, ceil_div, max_dim, min_dim, product
from ort_cpu.codegen.values import F32, U8
from ort_cpu.kernels.base import Late, Work
from ort_cpu.kernels.stencil import Stencil
from ort_cpu.kernels.winograd import Transform, Winograd
from ort_cpu.lowering.builder import RegionBuilder, at_most, lowerings
from ort_cpu.lowering.epilogues import Results
from ort_cpu.lowering.loops import dense_along
from ort_cpu.lowering.packing import choose_tile, pack_panels
from ort_cpu.lowering.products import Taps, add_product, packed_in_run, with_slack
from ort_cpu.lowering.views import View
from ort_cpu.runtime.memory import WeightStore
from ort_cpu.translation.convolution import channels_last
from ort_cpu.translation.translator import NATIVE
from ort_cpu.translation.winograd_choice import Method

_STENCIL_COLUMNS = 128
_KEPT_TWICE = 1 << 20  # bytes of weights
_TRANSFORMED_BYTES = 420 << 10  # of a block of tiles, kept in the second-level cache


def _pixels(region: RegionBuilder, x: Value) -> View:
    return dense_along(region, region.view(x).transposed(channels_last(x.rank)), -1)


def _taps(pixels: View, axes: Sequence[Window[Dim]]) -> list[tuple[int, Dim]]:
    """The size and the stride of each axis of the window."""
    return [
        (axis.kernel, axis.dilation * step)
        for axis, step in zip(axes, pixels.strides[1:-1], strict=True)
    ]


def _corners(pixels: View, axes: Sequence[Window[Dim]]) -> View:
    """The first pixel of each window."""
    for number, axis in enumerate(axes, 1):
        pixels = pixels.sliced(number, 0, axis.output, axis.stride)
    return pixels


@lowerings.register("Conv", domain=NATIVE)
def conv(
    region: RegionBuilder,
    x: Value,
    matrices: Value | None = None,
    *,
    weights: Array | None = None,
    axes: Sequence[Window[Dim]],
    group: int,
) -> View:
    """Weights that are not constant come as `matrices`: [group, taps and channels, filters]."""
    pixels, lanes = _pixels(region, x), region.target.lanes
    if weights is None:
        _, depth, filters = region.node.input(1).fixed_shape
        depth //= math.prod(axis.kernel for axis in axes)
    else:
        filters, depth = len(weights) // group, weights.shape[1]
    if x.dtype == U8 and depth % 4:
        pixels = with_slack(region, pixels)
    taps = [tap for tap in _taps(pixels, axes) if tap[0] > 1]
    run = depth
    while taps and taps[-1][1] == run:  # adjacent pixels are just more depth
        run *= taps.pop()[0]
    tile = choose_tile(region.target, filters, weights)
    if weights is None:
        panels = packed_in_run(region, region.view(region.node.input(1)), tile.vectors * lanes)
    else:

        def pack() -> Array:
            by_tap = np.moveaxis(weights, 1, -1).reshape(group, filters, -1, run)
            return pack_panels(region.store, tile, lanes, np.moveaxis(by_tap, 1, -1), inner=1)

        panels = region.weights(region.store.once(weights, (tile, group, run), pack))

    def by_group(view: View, step: int, size: int) -> View:
        strides = (view.strides[-1] * step, *view.strides)
        return replace(view, shape=(group, *view.shape[:-1], size), strides=strides)

    results = Results.of(region, tile.sum_dtype, channels_last(x.rank))
    add_product(
        region,
        tile,
        by_group(_corners(pixels, axes), depth, run),
        panels,
        results.changed(lambda view: by_group(view, filters, filters)),
        batch_rank=1,
        taps=Taps(tuple(size for size, _ in taps), tuple(stride for _, stride in taps)),
    )
    return region.output()


@lowerings.register("Stencil", domain=NATIVE)
def stencil(
    region: RegionBuilder,
    x: Value,
    *,
    reduction: Expr,
    axes: Sequence[Window[Dim]],
    weights: Array | None,
) -> View:
    pixels, lanes, last = _pixels(region, x), region.target.lanes, axes[-1]
    results = Results.of(region, reduction.dtype, channels_last(x.rank))
    *outer, columns, channels = results.views[-1].shape
    packed = None
    if weights is not None:
        padded = np.pad(weights.reshape(len(weights), -1), [(0, -len(weights) % lanes), (0, 0)])
        by_vector = padded.reshape(-1, lanes, padded.shape[1]).transpose(0, 2, 1)
        packed = region.constant(by_vector).access(()).pointer
    taps = _taps(pixels, axes)[:-1]
    together = 8 if region.target.registers > 16 and last.kernel <= 9 else 4
    if isinstance(columns, int):  # the fewest outputs that are computed twice
        together = (
            min(range(together, together // 2, -1), key=lambda n: -columns % n)
            if columns > together
            else columns
        )
    column_block = _STENCIL_COLUMNS // together * together
    kernel = Stencil(
        reduction,
        pixels.access([*map(Late, _corners(pixels, axes).strides[:-2]), pixels.strides[-2]]),
        packed,
        results.epilogue(),
        outer=tuple(map(Late, outer)),
        columns=columns,
        channels=channels,
        taps=tuple(size for size, _ in taps),
        tap_strides=tuple(Late(stride) for _, stride in taps),
        span=last.kernel,
        stride=last.stride,
        dilation=last.dilation,
        column_block=column_block,
        together=together,
    )
    per_vector = math.prod(axis.kernel for axis in axes) // 2 + results.cycles
    cycles = product(outer) * columns * ceil_div(channels, lanes) * per_vector
    region.add(Work(kernel, product(outer) * ceil_div(columns, column_block), cycles))
    return region.output()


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
    pixels, lanes, threads = (
        with_slack(region, _pixels(region, x)),
        region.target.lanes,
        region.threads,
    )
    results = Results.of(region, F32, channels_last(x.rank))
    (filters, channels), (images, *_, width, _) = weights.shape[:2], results.views[-1].shape
    down, across = (Transform(1, 1), *method.transforms)[-2:]
    if x.rank == 3:
        pixels = _by_phase(pixels, method.dilation)
        results = results.changed(lambda view: _by_phase(view, method.dilation))
    height = results.views[-1].shape[1]
    points, tile = (
        down.points * across.points,
        replace(choose_tile(region.target, filters), prefetches=2),
    )
    pack = partial(_transformed_panels, region.store, weights, down, across, tile.vectors * lanes)
    packed = region.weights(region.store.once(weights, (tile, down, across), pack))
    spare = method.tap_groups - 1
    per_row = ceil_div(width, across.outputs * method.dilation) + spare
    tiles = max_dim(images * ceil_div(height, down.outputs) * per_row - spare, 0)
    panels = ceil_div(filters, tile.vectors * lanes)
    fitting = _TRANSFORMED_BYTES // (4 * points * (channels + tile.vectors * lanes))
    most = min(max(fitting // tile.rows, 3), 8) * tile.rows
    blocks = max_dim(ceil_div(tiles, most), 1)
    # With few blocks the threads divide the filters, and each transforms the input for itself.
    groups = min_dim(ceil_div(threads, blocks), panels)
    blocks = ceil_div(blocks * groups, threads) * threads // groups
    tile_block, panel_block = max_dim(ceil_div(tiles, blocks), 1), ceil_div(panels, groups)
    tile_block += -tile_block % tile.rows * (1 - at_most(blocks, 4 * threads))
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

"""Planning direct convolutions, as matrix products over the windows."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ort_core.provider import Array, Value
from ort_core.provider.loops import Convolution
from ort_core.provider.shapes import product
from ort_cpu.codegen.values import U8
from ort_cpu.kernels.tile import Tile
from ort_cpu.lowering.builder import RegionBuilder, lowering
from ort_cpu.lowering.epilogues import Results
from ort_cpu.lowering.packing import choose_tile, pack_panels
from ort_cpu.lowering.pairing import may_pair, pair_matrix
from ort_cpu.lowering.products import Taps, add_product, packed_in_run, with_slack
from ort_cpu.lowering.views import View
from ort_cpu.lowering.windows import corners, pixels_of, taps_of
from ort_cpu.passes.padding import channels_last


@lowering(Convolution)
def conv(
    region: RegionBuilder,
    op: Convolution,
    x: Value,
    matrices: Value | None = None,
    *,
    is_fallback: bool = False,
) -> View:
    weights, axes, group = op.weights, op.axes, op.group
    pixels, lanes = pixels_of(region, x), region.target.lanes
    if weights is None:
        _, depth, filters = region.node.input(1).fixed_shape
        depth //= math.prod(axis.kernel for axis in axes)
    else:
        filters, depth = len(weights) // group, weights.shape[1]
    if x.dtype == U8 and depth % 4:
        pixels = with_slack(region, pixels)
    taps = [tap for tap in taps_of(pixels, axes) if tap[0] > 1]
    run = depth
    while taps and taps[-1][1] == run:  # adjacent pixels are just more depth
        run *= taps.pop()[0]
    tile = choose_tile(region.target, filters, weights)
    pairing = None
    if weights is None:
        panels = packed_in_run(region, region.view(region.node.input(1)), tile.vectors * lanes)
    else:
        rows = x.shape[0] * product(axis.output for axis in axes)
        if (
            not is_fallback
            and group == 1
            and may_pair(region, tile, rows, weights[0].size, filters)
        ):
            pairing = pair_matrix(region, tile, np.moveaxis(weights, 1, -1).reshape(filters, -1).T)
        panels = filter_panels(region, tile, weights, group, run, is_fallback)

    def by_group(view: View, step: int, size: int) -> View:
        strides = (view.strides[-1] * step, *view.strides)
        return replace(view, shape=(group, *view.shape[:-1], size), strides=strides)

    results = Results.of(region, channels_last(x.rank))
    add_product(
        region,
        tile,
        by_group(corners(pixels, axes), depth, run),
        panels,
        results.changed(lambda view: by_group(view, filters, filters)),
        batch_rank=1,
        taps=Taps(
            tuple(size for size, _ in taps), tuple(stride for _, stride in taps), op.are_padded
        ),
        pairing=pairing,
    )
    return region.output()


def filter_panels(
    region: RegionBuilder,
    tile: Tile,
    weights: Array,
    group: int,
    run: int = 0,
    is_seldom_read: bool = False,
) -> View:
    """[group, panels, taps, channels, ...]. Each `run` of the depth is padded to whole steps."""
    run = run if tile.step_depth > 1 else weights.shape[1]

    def pack() -> Array:
        by_tap = np.moveaxis(weights, 1, -1).reshape(group, len(weights) // group, -1, run)
        matrices = np.moveaxis(by_tap, 1, -1)
        return pack_panels(region.store, tile, region.target.lanes, matrices, inner=1)

    return region.weights(region.store.once(weights, (tile, group, run), pack), is_seldom_read)

"""Planning direct convolutions, as matrix products over the windows."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ort_core.provider import Array, Value
from ort_core.provider.loops import Convolution
from ort_core.provider.shapes import product
from ort_cpu.arithmetic.choice import choose_arithmetic
from ort_cpu.codegen.target import Target
from ort_cpu.codegen.values import U8
from ort_cpu.kernels.arithmetic import MOST_STEP_DEPTH, Operands
from ort_cpu.lowering.builder import RegionBuilder, lowering
from ort_cpu.lowering.epilogues import Results
from ort_cpu.lowering.products import (
    Taps,
    add_product,
    packed,
    packed_in_run,
    with_rows,
    with_slack,
)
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
    pixels = pixels_of(region, x)
    if weights is None:
        _, depth, filters = region.node.input(1).fixed_shape
        depth //= math.prod(axis.kernel for axis in axes)
    else:
        filters, depth = len(weights) // group, weights.shape[1]
    if x.dtype == U8 and depth % MOST_STEP_DEPTH:
        pixels = with_slack(region, pixels)
    taps = [tap for tap in taps_of(pixels, axes) if tap[0] > 1]
    run = depth
    while taps and taps[-1][1] == run:  # adjacent pixels are just more depth
        run *= taps.pop()[0]
    if weights is None:
        arithmetic = choose_arithmetic(Operands(region.target, filters))
        panels = packed_in_run(region, region.view(region.node.input(1)), arithmetic.columns)
    else:
        operands = filter_operands(region.target, weights, group, run)
        if not is_fallback:
            rows = x.shape[0] * product(axis.output for axis in axes)
            operands = with_rows(region, replace(operands, are_padded=op.are_padded), rows)
        arithmetic = choose_arithmetic(operands)
        panels = packed(region, arithmetic, operands, is_fallback)

    def by_group(view: View, step: int, size: int) -> View:
        strides = (view.strides[-1] * step, *view.strides)
        return replace(view, shape=(group, *view.shape[:-1], size), strides=strides)

    results = Results.of(region, channels_last(x.rank))
    add_product(
        region,
        arithmetic,
        by_group(corners(pixels, axes), depth, run),
        panels,
        results.changed(lambda view: by_group(view, filters, filters)),
        batch_rank=1,
        taps=Taps(
            tuple(size for size, _ in taps), tuple(stride for _, stride in taps), op.are_padded
        ),
    )
    return region.output()


def filter_operands(target: Target, weights: Array, group: int, run: int = 0) -> Operands:
    """A matrix for each group, whose depth is the taps and then the channels."""
    by_group = weights.reshape(group, -1, *weights.shape[1:])
    return Operands.of(target, np.moveaxis(by_group, 2, -1), run)

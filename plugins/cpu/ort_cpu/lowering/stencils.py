"""Planning pools and depthwise convolutions."""

from __future__ import annotations

import math

import numpy as np

from ort_core.provider import Value, loops
from ort_core.provider.shapes import ceil_div, max_dim, min_dim, product
from ort_cpu.kernels.base import RuntimeArg, Work
from ort_cpu.kernels.stencil import Stencil
from ort_cpu.lowering.builder import RegionBuilder, at_most, lowering
from ort_cpu.lowering.epilogues import Results
from ort_cpu.lowering.views import View, size_in_bytes
from ort_cpu.lowering.windows import corners, pixels_of, taps_of
from ort_cpu.passes.padding import channels_last

_STENCIL_COLUMNS = 128
_CACHED_BYTES = 3 << 20  # a smaller input is near enough without prefetching


@lowering(loops.Stencil)
def stencil(region: RegionBuilder, op: loops.Stencil, x: Value) -> View:
    axes, weights = op.axes, op.weights
    pixels, lanes, last = pixels_of(region, x), region.target.lanes, axes[-1]
    results = Results.of(region, channels_last(x.rank))
    *outer, columns, channels = results.views[-1].shape
    packed = None
    if weights is not None:
        padded = np.pad(weights.reshape(len(weights), -1), [(0, -len(weights) % lanes), (0, 0)])
        by_vector = padded.reshape(-1, lanes, padded.shape[1]).transpose(0, 2, 1)
        packed = region.constant(by_vector).address
    taps = taps_of(pixels, axes)[:-1]
    together = 8 if region.target.registers > 16 and last.kernel <= 9 else 4
    if isinstance(columns, int):  # the fewest outputs that are computed twice
        together = (
            min(range(together, together // 2, -1), key=lambda n: -columns % n)
            if columns > together
            else columns
        )
    shares = max_dim(ceil_div(4 * (region.threads - 1), max_dim(product(outer), 1)), 1)
    groups = max_dim(ceil_div(columns, shares * together), 1)
    column_block = min_dim(groups, _STENCIL_COLUMNS // together) * together
    kernel = Stencil(
        op.reduction,
        pixels.access([*map(RuntimeArg, corners(pixels, axes).strides[:-2]), pixels.strides[-2]]),
        packed,
        results.epilogue(),
        outer=tuple(map(RuntimeArg, outer)),
        columns=columns,
        channels=channels,
        taps=tuple(size for size, _ in taps),
        tap_strides=tuple(RuntimeArg(stride) for _, stride in taps),
        span=last.kernel,
        stride=last.stride,
        dilation=last.dilation,
        column_block=RuntimeArg(column_block),
        together=together,
        prefetches=RuntimeArg(at_most(_CACHED_BYTES, size_in_bytes(x.shape, x.dtype))),
    )
    per_vector = math.prod(axis.kernel for axis in axes) // 2 + results.cycles
    cycles = product(outer) * columns * ceil_div(channels, lanes) * per_vector
    region.add(Work(kernel, product(outer) * ceil_div(columns, column_block), cycles))
    return region.output()

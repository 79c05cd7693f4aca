"""What the check of Winograd's outputs needs to know of the filters.

Roundings count as independent, and the bound is four to five deviations of their sum. Filters that
are alike along the channels get more, since equal terms round the same way.
"""

from __future__ import annotations

import numpy as np

from ort_core.provider import Array
from ort_cpu.arithmetic.magnitudes import ROUNDING, TOLERANCE, Floor
from ort_cpu.codegen.values import F32
from ort_cpu.kernels.arithmetic import Arithmetic
from ort_cpu.kernels.winograd_check import BOUNDS, Check
from ort_cpu.lowering.builder import RegionBuilder
from ort_cpu.passes.winograd import Method

# A point's error, in units of rounding. Terms of either sign give this times the norms of its
# inputs and its filter. Terms that pile up give it times the sum and the root of the depth.
_ERROR = 1.2 * ROUNDING / TOLERANCE
_PAIRED = 4  # times as much, and no less than for a filter of the point's rms
_LEAST = 1e-16  # of a squared bound, so that its product with an energy does not underflow
_PARTS = 8  # of the channels, at whose ends the partial sums are looked at


@np.errstate(all="ignore")
def plan_check(
    region: RegionBuilder,
    arithmetic: Arithmetic,
    weights: Array,
    biases: Array,
    method: Method,
    groups: int,
    rms: Array | None,
) -> Check:
    """Paired products have an `rms` by filter and point. Their errors heed no channel scales."""
    lanes, channels, window = region.target.lanes, weights.shape[1], (1, *weights.shape[2:])[-2:]
    count, width, depth = len(weights) // groups, arithmetic.columns, channels * method.tap_groups
    scales = np.zeros((groups, channels + -channels % lanes), F32)
    bounds = np.zeros((1 if rms is None else 2, groups, BOUNDS, count + -count % width), F32)
    gains = np.square(np.kron(method.down.matrices[1], method.across.matrices[1])).sum(1)
    for group, filters in enumerate(weights.reshape(groups, count, channels, -1)):
        floor = Floor.of(filters, None if rms is None else np.ones(channels, F32))
        by_tap = filters.mT.copy()
        scales[group, :channels], (swing, alike) = floor.scales, _coherence(by_tap)
        by_tap /= floor.scales
        norms = [_point_norms(by_tap, method)]
        if rms is not None:
            norms.append(_PAIRED**2 * np.maximum(norms[0], rms**2 * depth))
        for own, table in zip(norms, bounds, strict=True):
            of_inputs = np.maximum((own / gains).max(1) * np.square(_ERROR * swing), _LEAST)
            table[group, :, :count] = (
                np.where(floor.thresholds == 0, 0, of_inputs),
                depth * np.square(_ERROR * (1 + alike * depth**0.5 / 3)),
                floor.thresholds,
                floor.thresholds * floor.shortfalls,
                np.abs(biases.reshape(groups, count)[group]),
            )
    by_panel = region.constant(bounds.reshape(*bounds.shape[:3], -1, width).swapaxes(2, 3))
    tables = region.constant(scales).address, by_panel.sliced(0, arithmetic.takes_tiles, 1).address
    return Check(method.down, method.across, window, channels, width, *tables)


def _point_norms(filters: Array, method: Method) -> Array:
    """The squared norm at each point, for each of [filters, taps, channels]."""
    transform = np.kron(method.down.matrices[1], method.across.matrices[1])
    products, size = (
        np.vecdot(filters[:, None], filters[:, :, None]).astype(float),
        transform.shape[1],
    )
    padding = (0, method.tap_groups * size - filters.shape[1])
    by_group = np.pad(products, [(0, 0), padding, padding]).reshape(
        -1, *(method.tap_groups, size) * 2
    )
    norms: Array = ((transform @ np.einsum("fgigj->fij", by_group)) * transform).sum(2)
    return norms


def _coherence(filters: Array) -> tuple[Array, Array]:
    """What inputs that are alike in all channels do to the sums of [filters, taps, channels].

    The first is how many times farther they swing than those of random weights, and back again. The
    second is the share of the filter's energy that is its mean over the channels.
    """
    channels = filters.shape[2]
    ends = np.linspace(0, channels, _PARTS + 1)[1:].round()
    partial = filters @ (np.arange(channels)[:, None] < ends).astype(F32)
    swings = (partial - partial[..., -1:] * (ends / channels)).reshape(len(filters), -1)
    energies = np.fmax(np.vecdot(filters, filters).sum(1), np.finfo(F32).tiny)
    swing = 2 * np.vecdot(swings, swings) / (_PARTS * energies)
    return np.maximum(swing, 1), np.square(partial[..., -1]).sum(1) / channels / energies

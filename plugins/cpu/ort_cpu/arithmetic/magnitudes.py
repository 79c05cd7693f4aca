"""What shows that a faster method keeps an output within `TOLERANCE` of its terms' magnitudes.

Their sum would cost as much as the product. But it has a floor, whose factors come from the row and
from the filter alone. For any scales g, any cap c and any threshold t, with a = |x| g, b = |w| / g:

    sum(a b) >= t sum(min(a, c)) - c sum(max(t - b, 0))

That is, each input counts as if its weight were t, less what the fainter weights could take away.
The floor is high where many inputs meet many weights, and negative where they could all miss.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ort_core.provider import Array
from ort_cpu.codegen.values import F32

TOLERANCE, ROUNDING = 1e-4, 2.0**-24
_THRESHOLD = 1 / 8  # of a filter's mean magnitude
_LEAST_SCALE = 2.0**-20
_SAMPLED = 128  # filters, for the scales
_CHUNK = 1 << 16  # weights that stay in the cache


@dataclass(frozen=True)
class Floor:
    """`scales` has g for each channel. For each filter, `thresholds` has t, and `shortfalls` the
    last sum over t: about how many of its weights are missing. Both are 0 for a filter of zeros.
    """

    scales: Array
    thresholds: Array
    shortfalls: Array

    @staticmethod
    @np.errstate(all="ignore")
    def of(filters: Array, scales: Array | None = None) -> Floor:
        """For [filters, channels, taps]. Unless given, the scales follow the channels' weights."""
        scales = channel_scales(filters) if scales is None else scales
        depth, parts = filters[0].size, []
        inverses, count = np.repeat(1 / scales, filters.shape[2]), max(_CHUNK // depth, 64)
        for first in range(0, len(filters), count):
            b = np.abs(filters[first : first + count].reshape(-1, depth))
            b *= inverses
            threshold = b.sum(1).astype(float) * (_THRESHOLD / depth)
            capped = np.minimum(b, threshold[:, None].astype(F32), out=b).sum(1)
            parts.append((threshold, np.where(threshold == 0, 0, depth - capped / threshold)))
        return Floor(scales, *np.concatenate(parts, 1))


def sampled(filters: Array) -> Array:
    return filters if len(filters) <= _SAMPLED else filters[_sample_of(len(filters))]


@lru_cache(maxsize=64)
def _sample_of(count: int) -> Array:
    return np.sort(np.random.default_rng(0).permutation(count)[:_SAMPLED])


def channel_scales(filters: Array) -> Array:
    """At most 1. Filters count alike, but for the faint ones, which training has left as noise."""
    magnitudes = np.einsum("fct->fc", np.abs(sampled(filters))).astype(float) / filters.shape[2]
    sizes = magnitudes.mean(1)
    means = (magnitudes / np.maximum(sizes, np.median(sizes) or sizes.max())[:, None]).mean(0)
    scales: Array = np.fmax(means / means.max(), _LEAST_SCALE).astype(F32)
    return scales

"""MelWeightMatrix: a triangle in each column, and zeros elsewhere."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ort_core.provider import Array, dtype_from_code
from ort_cpu.array.registry import ops

_MAX_REMEMBERED = 1 << 15  # bands and bins together, each of which has up to two entries


def _entries(
    bands: int, length: int, rate: int, lowest: float, highest: float, code: int
) -> tuple[Array, Array]:
    """The flat positions and the values of the triangles."""
    low, high = (np.log1p(float(edge) / 700) for edge in (lowest, highest))
    hertz = 700 * np.expm1(np.linspace(low, high, bands + 2, endpoint=False))
    edges = (length + 1) * hertz // rate
    if not (np.isfinite(edges).all() and edges[0] <= edges[-1]):
        raise ValueError(f"{lowest} to {highest} Hz is no range at a sample rate of {rate}")
    inside = edges.clip(-1, length // 2 + 1).astype(np.int64)
    firsts = inside[:-2].clip(0)
    counts = (inside[2:].clip(max=length // 2) + 1 - firsts).clip(0)
    columns = np.arange(bands).repeat(counts)
    bins = np.arange(len(columns)) + (firsts + counts - counts.cumsum())[columns]
    left, centre, right = (edges[columns + side] for side in range(3))
    slopes = np.where(
        bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre)
    )
    return bins * bands + columns, np.where(bins == centre, 1, slopes).astype(dtype_from_code(code))


_remembered_entries = lru_cache(maxsize=8)(_entries)


@ops.kernel("MelWeightMatrix")
def mel_weight_matrix(
    bands: Array, length: Array, rate: Array, lowest: Array, highest: Array, *, output_datatype: int
) -> Array:
    columns, points = bands.item(), length.item()
    shape = points // 2 + 1, columns
    entries = _remembered_entries if sum(shape) <= _MAX_REMEMBERED else _entries
    places, values = entries(
        columns, points, rate.item(), lowest.item(), highest.item(), output_datatype
    )
    y = np.zeros(shape, values.dtype)
    y.ravel()[places] = values
    return y

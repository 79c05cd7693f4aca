"""Pooling regions of an image into grids of bins. Bins of one size are pooled together."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array
from ort_core.provider.resizing import filter_taps
from ort_cpu.array.indexing import checked
from ort_cpu.array.precision import widened
from ort_cpu.array.registry import ops

_VALUES_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class _Bins:
    """Some bins, each by its region, row and column, that read `height` by `width` places."""

    regions: Array
    rows: Array
    columns: Array
    height: int
    width: int


def _bins(heights: Array, widths: Array, depth: int) -> Iterator[_Bins]:
    """The bins that are not empty. Sizes are [regions, bins], and a place has `depth` values."""
    shape, base = (*heights.shape, widths.shape[1]), int(widths.max(initial=0)) + 1
    sizes = (heights[:, :, None] * base + widths[:, None]).ravel()
    order = sizes.argsort(kind="stable")
    kinds, starts = np.unique(sizes[order], return_index=True)
    for kind, members in zip(kinds.tolist(), np.split(order, starts[1:]), strict=False):
        height, width = divmod(kind, base)
        if values := height * width * depth:
            step = max(_VALUES_AT_ONCE // values, 1)
            for start in range(0, len(members), step):
                regions, rows, columns = np.unravel_index(members[start : start + step], shape)
                yield _Bins(regions, rows, columns, height, width)


def _read(pixels: Array, images: Array, rows: Array, columns: Array) -> Array:
    """[places, bins, channels], of channels-last `pixels`. The indices are [count, bins]."""
    _, height, width, channels = pixels.shape
    places = (images * height + rows)[:, None] * width + columns
    return np.asarray(pixels.reshape(-1, channels).take(places.reshape(-1, len(images)), 0))


def _channels_last(x: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(x, 1, -1))


def _samples(
    starts: Array, steps: Array, bins: Array, count: int, size: int
) -> tuple[Array, Array]:
    """Along one axis: the indices and the weights of `count` samples, as [2 * count, bins]."""
    positions = starts + (bins + (np.arange(count)[:, None] + 0.5) / count) * steps
    indices, weights = filter_taps(positions.clip(0, size - 1), "linear")
    weights *= (positions >= -1) & (positions <= size)
    return indices.clip(0, size - 1).reshape(-1, len(bins)), weights.reshape(-1, len(bins))


@ops.kernel("RoiAlign")
@widened
def roi_align(
    x: Array,
    regions: Array,
    images: Array,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Array:
    if images.ndim != 1 or regions.shape != (len(images), 4):
        raise ValueError(f"regions of shape {regions.shape} do not fit indices of {images.shape}")
    checked(images, len(x), 0)
    is_centred = coordinate_transformation_mode == "half_pixel"
    corners = regions.T * spatial_scale - 0.5 * is_centred
    lengths = np.maximum(corners[2:] - corners[:2], -np.inf if is_centred else 1)
    steps = lengths / np.array([[output_width], [output_height]], lengths.dtype)
    if not (abs(steps) < 2**31).all():
        raise ValueError("a region has no finite size")
    counts = np.ceil(steps).clip(0) if sampling_ratio <= 0 else np.full(steps.shape, sampling_ratio)
    across, down = counts.astype(np.int64)[..., None]
    pixels = _channels_last(x)
    y = np.zeros((len(regions), x.shape[1], output_height, output_width), x.dtype)
    for bins in _bins(
        down.repeat(output_height, 1), across.repeat(output_width, 1), 4 * x.shape[1]
    ):
        (left, top), (step_x, step_y) = corners[:2, bins.regions], steps[:, bins.regions]
        rows, by_row = _samples(top, step_y, bins.rows, bins.height, x.shape[2])
        columns, by_column = _samples(left, step_x, bins.columns, bins.width, x.shape[3])
        terms = _read(pixels, images[bins.regions], rows, columns)
        terms *= (by_row[:, None] * by_column).astype(x.dtype).reshape(len(terms), -1, 1)
        pooled = terms.max(0) if mode == "max" else terms.sum(0) / (bins.height * bins.width)
        y[bins.regions, :, bins.rows, bins.columns] = pooled
    return y


@ops.kernel("MaxRoiPool")
@widened
def max_roi_pool(
    x: Array, regions: Array, *, pooled_shape: tuple[int, int], spatial_scale: float
) -> Array:
    scaled = regions[:, 1:].T * spatial_scale
    left, top, right, bottom = np.trunc(scaled + np.copysign(0.5, scaled)).astype(np.int64)
    images = checked(regions[:, 0].astype(np.int64), len(x), 0)
    tops, heights = _spans(top, bottom, pooled_shape[0], x.shape[2])
    lefts, widths = _spans(left, right, pooled_shape[1], x.shape[3])
    pixels, y = _channels_last(x), np.zeros((len(regions), x.shape[1], *pooled_shape), x.dtype)
    for bins in _bins(heights, widths, x.shape[1]):
        rows = tops[bins.regions, bins.rows] + np.arange(bins.height)[:, None]
        columns = lefts[bins.regions, bins.columns] + np.arange(bins.width)[:, None]
        values = _read(pixels, images[bins.regions], rows, columns)
        y[bins.regions, :, bins.rows, bins.columns] = values.max(0)
    return y


def _spans(first: Array, last: Array, count: int, size: int) -> tuple[Array, Array]:
    """Where each region's `count` bins start within an axis, and their lengths there."""
    steps = (np.maximum(last - first + 1, 1) / count).astype(np.float32)
    edges = np.arange(count + 1, dtype=np.float32) * steps[:, None]
    starts, ends = (
        (first[:, None] + side).clip(0, size).astype(np.int64)
        for side in (np.floor(edges[:, :-1]), np.ceil(edges[:, 1:]))
    )
    return starts, ends - starts

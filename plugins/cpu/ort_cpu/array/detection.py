"""Ops on boxes, for object detectors."""

from __future__ import annotations

import math

import numpy as np

from ort_core.provider import Array
from ort_cpu.array.indexing import checked
from ort_cpu.array.interpolation import filter_taps
from ort_cpu.array.precision import widened
from ort_cpu.array.registry import ops


@ops.kernel("NonMaxSuppression")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int,
) -> Array:
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ValueError(f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}")
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    is_candidate = scores > (-np.inf if score_threshold is None else score_threshold.item())
    limit, overlap = (0 if x is None else x.item() for x in (most, iou_threshold))
    selected = []
    for image, label in np.argwhere(is_candidate.any(2)):
        candidates = np.flatnonzero(is_candidate[image, label])
        order = candidates[np.argsort(-scores[image, label, candidates], kind="stable")]
        kept = _survivors(low[image, order], high[image, order], overlap, limit)
        selected += [(image, label, box) for box in order[kept]]
    return np.array(selected, np.int64).reshape(-1, 3)


def _survivors(low: Array, high: Array, overlap: float, limit: int) -> list[int]:
    """The boxes, which are in order of merit, that no better survivor covers too much."""
    areas, left = (high - low).prod(1), np.arange(len(low))
    kept: list[int] = []
    while left.size and len(kept) < limit:
        best, left = left[0], left[1:]
        kept.append(best)
        sides = np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])
        shared = sides.clip(0).prod(1)
        left = left[~(shared / (areas[best] + areas[left] - shared) > overlap)]
    return kept


def _bin_samples(
    start: float, length: float, bins: int, ratio: int, size: int
) -> tuple[Array, Array]:
    """Along one axis of a region: indices and weights with the axes (tap, bin, sample)."""
    count = ratio if ratio > 0 else max(math.ceil(length / bins), 0)
    shares = np.arange(bins)[:, None] + (np.arange(count) + 0.5) / count
    positions = start + shares * (length / bins)
    indices, weights = filter_taps(positions.clip(0, size - 1), "linear")
    return indices.clip(0, size - 1), weights * ((positions >= -1) & (positions <= size))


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
    is_centred = coordinate_transformation_mode == "half_pixel"
    corners = regions * spatial_scale - 0.5 * is_centred
    lengths = np.maximum(corners[:, 2:] - corners[:, :2], -np.inf if is_centred else 1)
    y = np.zeros((len(regions), x.shape[1], output_height, output_width), x.dtype)
    for target, image, (left, top), (width, height) in zip(
        y, checked(images, len(x), 0), corners[:, :2], lengths, strict=True
    ):
        rows, down = _bin_samples(top, height, output_height, sampling_ratio, x.shape[2])
        columns, across = _bin_samples(left, width, output_width, sampling_ratio, x.shape[3])
        if rows.size and columns.size:
            weights = np.multiply.outer(down, across).astype(x.dtype)
            terms = x[image][:, rows[..., None, None, None], columns] * weights
            if mode == "max":
                target[...] = terms.max((1, 3, 4, 6))
            else:
                target[...] = terms.sum((1, 4)).mean((2, 4))
    return y


@ops.kernel("MaxRoiPool")
@widened
def max_roi_pool(
    x: Array, regions: Array, *, pooled_shape: tuple[int, int], spatial_scale: float
) -> Array:
    scaled = regions[:, 1:] * spatial_scale
    corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(np.int64)
    images = checked(regions[:, 0].astype(np.int64), len(x), 0)
    y = np.zeros((len(regions), x.shape[1], *pooled_shape), x.dtype)
    for target, image, (left, top, right, bottom) in zip(y, images, corners, strict=True):
        for row, rows in enumerate(_bins(top, bottom, pooled_shape[0])):
            for column, columns in enumerate(_bins(left, right, pooled_shape[1])):
                if (cell := x[image, :, rows, columns]).size:
                    target[:, row, column] = cell.max((1, 2))
    return y


def _bins(first: int, last: int, count: int) -> list[slice]:
    edges = np.arange(count + 1, dtype=np.float32) * np.float32(max(last - first + 1, 1) / count)
    starts, ends = np.floor(edges[:-1]), np.ceil(edges[1:])
    return [
        slice(max(first + int(start), 0), max(first + int(end), 0))
        for start, end in zip(starts, ends, strict=True)
    ]

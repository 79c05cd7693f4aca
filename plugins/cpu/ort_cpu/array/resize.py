"""Resize, one axis at a time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import numpy as np

from ort_core.provider import Array
from ort_core.provider.shapes import fitted_sizes, normal_axes, scaled_size
from ort_cpu.array.interpolation import as_floats, as_type, filter_taps
from ort_cpu.array.layout import allocate, integers
from ort_cpu.array.nearest import Positions
from ort_cpu.array.registry import ops


@dataclass(frozen=True)
class _Axis:
    """`crop` is the start and the end of the region of interest, as shares of the size.

    `is_sized` says that the scale is just the ratio of the sizes.
    """

    index: int
    size: int
    output: int
    scale: float
    crop: tuple[float, float]
    is_sized: bool

    def positions(self, mode: str) -> Array:
        """Where each output lies in the input, in float32 as in onnxruntime."""
        steps, last = np.arange(self.output, dtype=np.float32), self.size - 1
        scale, (start, end) = np.float32(self.scale), self.crop
        match mode:
            case "align_corners" | "pytorch_half_pixel" if self.output == 1:
                return steps
            case "align_corners":
                return steps * last / (self.output - 1)
            case "half_pixel" | "pytorch_half_pixel":
                return (steps + 0.5) / scale - 0.5
            case "half_pixel_symmetric":
                offset = self.size / 2 * (1 - self.output / (scale * self.size))
                return offset + (steps + 0.5) / scale - 0.5
            case "asymmetric":
                return steps / scale
            case "tf_half_pixel_for_nn":
                return (steps + 0.5) / scale
            case "tf_crop_and_resize" if self.output == 1:
                return steps + (start + end) / 2 * last
            case "tf_crop_and_resize":
                return start * last + steps * (end - start) * last / (self.output - 1)
        raise ValueError(f"{mode!r} is not a coordinate_transformation_mode")

    def nearest(self, mode: str, rounding: str) -> Array:
        """The index that each output copies."""
        steps = np.arange(self.output)
        if mode == "tf_crop_and_resize":  # its integers can pass 64 bits
            exact, steps = Positions.cropped(self.size, self.output, *self.crop), steps.astype("O")
        else:
            exact = Positions.of(
                mode, self.size, self.output, None if self.is_sized else self.scale
            )
        first, step, divisor = vars(exact.rounded(rounding, self.scale < 1)).values()
        return np.asarray((first + steps * step) // divisor).clip(0, self.size - 1).astype(np.int64)

    def along(self, values: Array, rank: int) -> Array:
        return values.reshape(-1, *[1] * (rank - 1 - self.index))


def _targets(
    lengths: list[int], scales: Array | None, sizes: Array | None, policy: str
) -> list[tuple[int, float]]:
    """The new size and the scale of each axis."""
    wanted, factors = integers(sizes), [] if scales is None else scales.tolist()
    if len(wanted or factors) != len(lengths):
        raise ValueError(f"it has {len(wanted or factors)} sizes or scales for {len(lengths)} axes")
    if not wanted:
        return [(cast("int", scaled_size(n, s)), s) for n, s in zip(lengths, factors, strict=True)]
    if policy == "stretch":
        return [(size, size / n if n else 1.0) for size, n in zip(wanted, lengths, strict=True)]
    fitted, scale = fitted_sizes(lengths, wanted, policy)
    return [(size, scale) for size in fitted]


@ops.kernel("Resize", since=11)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    antialias: int = 0,
    axes: tuple[int, ...] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Array:
    chosen = normal_axes(axes or range(x.ndim), x.ndim)
    targets = _targets([x.shape[a] for a in chosen], scales, sizes, keep_aspect_ratio_policy)
    is_cropped = coordinate_transformation_mode == "tf_crop_and_resize"
    crops = [(0.0, 1.0)] * len(chosen)
    if is_cropped and roi is not None and roi.size:
        crops = list(zip(*roi.astype(np.float64).reshape(2, len(chosen)).tolist(), strict=True))
    is_sized = bool(integers(sizes)) and keep_aspect_ratio_policy == "stretch"
    plan = [
        _Axis(index, x.shape[index], *target, crop, is_sized)
        for index, target, crop in zip(chosen, targets, crops, strict=True)
        if (target, crop) != ((x.shape[index], 1), (0, 1))
    ]
    outputs = {axis.index: axis.output for axis in plan}
    blank = allocate([outputs.get(index, size) for index, size in enumerate(x.shape)], x.dtype)
    if not blank.size or not plan:
        return x if blank.size else blank
    if not x.size:
        raise ValueError(f"an empty input cannot be resized to {list(blank.shape)}")
    y, outside = x if mode == "nearest" else as_floats(x), np.zeros((), bool)
    # Shrinking comes first, and then the inner axes, while there are fewer rows to gather in.
    for axis in sorted(plan, key=lambda axis: (axis.scale > 1, -axis.index)):
        positions = axis.positions(coordinate_transformation_mode)
        if is_cropped:
            outside = outside | axis.along((positions < 0) | (positions > axis.size - 1), x.ndim)
        if mode == "nearest":
            y = y.take(axis.nearest(coordinate_transformation_mode, nearest_mode), axis.index)
            continue
        shrink = min(axis.scale, 1) if antialias else 1
        indices, weights = filter_taps(positions.astype(y.dtype), mode, cubic_coeff_a, shrink)
        if exclude_outside:
            weights *= (indices >= 0) & (indices < axis.size)
        if exclude_outside or antialias:
            weights /= weights.sum(0)
        y = _filtered(y, axis, indices, weights)
    if is_cropped:
        y = np.where(outside, np.asarray(extrapolation_value).astype(y.dtype), y)
    return y if mode == "nearest" else as_type(y, x.dtype)


def _filtered(x: Array, axis: _Axis, indices: Array, weights: Array) -> Array:
    terms = (
        x.take(index, axis.index, mode="clip") * axis.along(weight, x.ndim)
        for index, weight in zip(indices, weights, strict=True)
    )
    result: Array = next(terms)
    for term in terms:
        result += term
    return result

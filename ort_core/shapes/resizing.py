"""Which inputs each output of a Resize reads, and with what weights.

The formulas take arrays or expressions, so a kernel, generated code and a table share them.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from ort_core.errors import Unsupported
from ort_core.expressions import expr
from ort_core.expressions.expr import Expr
from ort_core.graph.nodes import Node
from ort_core.graph.types import Array
from ort_core.shapes.inference import normal_axes
from ort_core.shapes.layout_rules import fitted_sizes, scaled_size
from ort_core.shapes.nearest import Positions

Floats = TypeVar("Floats", Array, Expr)
_RADII = {"linear": 1, "cubic": 2}
_CROP = "tf_crop_and_resize"


def source_coordinates(
    transformation: str, index: Floats, old: Any, new: Any, scale: Any, crop: Sequence[float] = ()
) -> Floats:
    """Where output `index` of `new` lies among `old` inputs. onnxruntime computes it in float32."""
    match transformation:
        case "align_corners":
            place = index * (old - 1) / _maximum(new - 1, 1)
        case "asymmetric":
            place = index / scale
        case "half_pixel":
            place = (index + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            place = old / 2 * (1 - new / (scale * old)) + (index + 0.5) / scale - 0.5
        case "pytorch_half_pixel":
            place = _where(new > 1, (index + 0.5) / scale - 0.5, 0)
        case "tf_half_pixel_for_nn":
            place = (index + 0.5) / scale
        case "tf_crop_and_resize" if new == 1:
            place = index + sum(crop) / 2 * (old - 1)
        case "tf_crop_and_resize":
            place = crop[0] * (old - 1) + index * (crop[1] - crop[0]) * (old - 1) / (new - 1)
        case _:
            raise ValueError(f"{transformation!r} is not a coordinate_transformation_mode")
    return cast(Floats, place)


def filter_radius(mode: str, shrink: float = 1.0) -> int:
    """How many taps lie on each side. A `shrink` below 1 widens the filter, against aliasing."""
    if mode not in _RADII:
        raise ValueError(f"the mode is {mode!r}, not nearest, linear or cubic")
    return math.ceil(_RADII[mode] / shrink)


def filter_weight(distance: Floats, mode: str, a: float = -0.75) -> Floats:
    """The weight of a linear or cubic tap. `a` is the cubic's coefficient."""
    if mode == "linear":
        return cast(Floats, _maximum(1 - distance, 0))
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return cast(Floats, _where(distance <= 1, near, _where(distance < 2, far, 0)))


def filter_taps(
    positions: Array, mode: str, a: float = -0.75, shrink: float = 1.0
) -> tuple[Array, Array]:
    """The indices around each position and their weights, along a new first axis.

    The indices may lie outside the input.
    """
    radius = filter_radius(mode, shrink)
    offsets = np.arange(1 - radius, 1 + radius).reshape(-1, *[1] * positions.ndim)
    base = np.floor(positions)
    distance = np.abs(offsets.astype(positions.dtype) - (positions - base)) * shrink
    return base.astype(np.int64) + offsets, filter_weight(distance, mode, a)


@dataclass(frozen=True)
class ResizedAxis:
    """An axis that a Resize with these `attributes` takes from `old` elements to `new`.

    `crop` is the start and the end of the region of interest, as shares of the size. `is_sized`
    says that the scale is just the ratio of the sizes.
    """

    index: int
    old: int
    new: int
    scale: float
    attributes: Mapping[str, Any]
    crop: tuple[float, float] = (0, 1)
    is_sized: bool = True

    def positions(self) -> Array:
        """Where each output lies in the input."""
        steps, scale = np.arange(self.new, dtype=np.float32), np.float32(self.scale)
        return source_coordinates(self._transformation, steps, self.old, self.new, scale, self.crop)

    def outside(self) -> Array:
        """Which outputs take the extrapolation value."""
        if self._transformation != _CROP:
            return np.zeros(self.new, bool)
        positions = self.positions()
        return (positions < 0) | (positions > self.old - 1)

    def nearest(self) -> Array:
        """The index that each output copies, in the mode `nearest`."""
        steps: Any = np.arange(self.new)
        if self._transformation == _CROP:  # its integers can pass 64 bits
            exact, steps = Positions.cropped(self.old, self.new, *self.crop), steps.astype("O")
        else:
            scale = None if self.is_sized else self.scale
            exact = Positions.of(self._transformation, self.old, self.new, scale)
        exact = exact.rounded(self.attributes["nearest_mode"], self.scale < 1)
        indices = np.asarray((exact.first + steps * exact.step) // exact.divisor)
        return indices.clip(0, self.old - 1).astype(np.int64)

    def taps(self, dtype: DTypeLike = np.float32) -> tuple[Array, Array]:
        """Indices and weights, both [taps, new]. An output is the sum over its column."""
        mode, antialias = self.attributes["mode"], self.attributes.get("antialias")
        if mode == "nearest":
            return self.nearest()[None], np.ones((1, self.new), dtype)
        shrink, a = min(self.scale, 1) if antialias else 1, self.attributes["cubic_coeff_a"]
        indices, weights = filter_taps(self.positions().astype(dtype), mode, a, shrink)
        if self.attributes["exclude_outside"]:
            weights *= (indices >= 0) & (indices < self.old)
        if self.attributes["exclude_outside"] or antialias:
            totals = weights.sum(0)
            weights /= np.where(totals, totals, 1)
        return indices.clip(0, self.old - 1), weights

    @property
    def _transformation(self) -> str:
        return str(self.attributes["coordinate_transformation_mode"])


def resized_axes(
    shape: Sequence[int],
    attributes: Mapping[str, Any],
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
) -> list[ResizedAxis]:
    """The axes that a Resize with these attributes and inputs changes."""
    chosen = normal_axes(attributes.get("axes") or range(len(shape)), len(shape))
    policy = attributes.get("keep_aspect_ratio_policy", "stretch")
    wanted, factors = ([] if given is None else given.ravel().tolist() for given in (sizes, scales))
    targets = _targets([shape[axis] for axis in chosen], factors, wanted, policy)
    crops = [(0.0, 1.0)] * len(chosen)
    if attributes["coordinate_transformation_mode"] == _CROP and roi is not None and roi.size:
        crops = list(zip(*roi.astype(np.float64).reshape(2, len(chosen)).tolist(), strict=True))
    is_sized = bool(wanted) and policy == "stretch"
    return [
        ResizedAxis(index, shape[index], *target, attributes, crop, is_sized)
        for index, target, crop in zip(chosen, targets, crops, strict=True)
        if (target, crop) != ((shape[index], 1), (0, 1))
    ]


def fixed_resize(node: Node) -> list[ResizedAxis]:
    """`resized_axes` of a node with a fixed shape and constant, valid parameters, for a builder."""
    is_cropped = node.attributes["coordinate_transformation_mode"] == _CROP
    given = (node.optional_input(index) if index > 1 or is_cropped else None for index in (1, 2, 3))
    arrays = (None if value is None else value.array for value in given)
    try:
        axes = resized_axes(node.input(0).fixed_shape, node.attributes, *arrays)
        for axis in axes:
            axis.taps()
    except ValueError as error:
        raise Unsupported(str(error)) from None
    return axes


def _targets(
    lengths: list[int], factors: list[float], wanted: list[int], policy: str
) -> list[tuple[int, float]]:
    """The new size and the scale of each axis."""
    if len(wanted or factors) != len(lengths):
        raise ValueError(f"it has {len(wanted or factors)} sizes or scales for {len(lengths)} axes")
    if not wanted:
        return [(cast("int", scaled_size(n, s)), s) for n, s in zip(lengths, factors, strict=True)]
    if policy == "stretch":
        return [(size, size / n if n else 1.0) for size, n in zip(wanted, lengths, strict=True)]
    fitted, scale = fitted_sizes(lengths, wanted, policy)
    return [(size, scale) for size in fitted]


def _maximum(x: Any, least: int) -> Any:
    if isinstance(x, int):  # which, unlike NumPy's, does not widen float32
        return max(x, least)
    return expr.maximum(x, least) if isinstance(x, Expr) else np.maximum(x, least)


def _where(condition: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(condition, Expr):
        return expr.where(condition, if_true, if_false)
    return np.where(condition, if_true, if_false)

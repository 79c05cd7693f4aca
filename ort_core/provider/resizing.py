"""Resize's coordinates, filters and taps."""

from ort_core.shapes.nearest import Positions
from ort_core.shapes.resizing import (
    ResizedAxis,
    filter_radius,
    filter_taps,
    filter_weight,
    fixed_resize,
    resized_axes,
    source_coordinates,
)

__all__ = [
    "Positions",
    "ResizedAxis",
    "filter_radius",
    "filter_taps",
    "filter_weight",
    "fixed_resize",
    "resized_axes",
    "source_coordinates",
]

"""Resize's coordinates, filters and taps."""

from ort_core.shapes.resizing import ResizedAxis, filter_taps, fixed_resize, resized_axes

__all__ = ["ResizedAxis", "filter_taps", "fixed_resize", "resized_axes"]

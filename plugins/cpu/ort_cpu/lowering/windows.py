"""The windows of convolutions and pools, as views with the channels last."""

from __future__ import annotations

from collections.abc import Sequence

from ort_core.provider import Value
from ort_core.provider.shapes import Dim, Window
from ort_cpu.lowering.builder import RegionBuilder
from ort_cpu.lowering.loops import dense_along
from ort_cpu.lowering.views import View
from ort_cpu.passes.padding import channels_last


def pixels_of(region: RegionBuilder, x: Value) -> View:
    return dense_along(region, region.view(x).transposed(channels_last(x.rank)), -1)


def taps_of(pixels: View, axes: Sequence[Window[Dim]]) -> list[tuple[int, Dim]]:
    """The size and the stride of each axis of the window."""
    return [
        (axis.kernel, axis.dilation * step)
        for axis, step in zip(axes, pixels.strides[1:-1], strict=True)
    ]


def corners(pixels: View, axes: Sequence[Window[Dim]]) -> View:
    """The first pixel of each window."""
    for number, axis in enumerate(axes, 1):
        pixels = pixels.sliced(number, 0, axis.output, axis.stride)
    return pixels

"""Loops over a window of an image, for pools and depthwise convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ort_dml.tensors import Tensor
from ort_dml.webgpu.shader import Shader


@dataclass(frozen=True)
class Slide:
    """Along one axis, output `i` reads the inputs `i * stride + tap * step + start`."""

    taps: int
    stride: int
    step: int
    start: int


def slides(
    window: Sequence[int], strides: Sequence[int], dilations: Sequence[int], before: Sequence[int]
) -> list[Slide]:
    columns = zip(window, strides, dilations, before, strict=True)
    return [Slide(taps, stride, step, -padding) for taps, stride, step, padding in columns]


def loop_count(axes: Sequence[Slide]) -> int:
    return sum(math.prod(axis.taps + 1 for axis in axes[: depth + 1]) for depth in range(len(axes)))


def window_loops(
    shader: Shader, x: Tensor, at: Sequence[str], axes: Sequence[Slide], body: str
) -> str:
    """`body` for each tap `k0, k1...` of the output `at` that falls on `x`, at `i0, i1...`."""
    for n, axis in reversed(list(enumerate(axes))):
        first = f"{at[2 + n]} * {shader.uint(axis.stride)} + {shader.uint(axis.start)}"
        body = f"""for (var k{n} = 0u; k{n} < {shader.uint(axis.taps)}; k{n}++) {{
let i{n} = {first} + k{n} * {shader.uint(axis.step)};
if (i{n} < {shader.uint(x.sizes[2 + n])}) {{ {body} }}
}}"""
    return body


def tap_coordinates(at: Sequence[str]) -> list[str]:
    """Where in the image the body of `window_loops` is."""
    return [*at[:2], *(f"i{n}" for n in range(len(at) - 2))]

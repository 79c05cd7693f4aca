"""Winograd's method in integers, where it is exact.

At whole points, the transforms of inputs and filters fit int16. The sums may wrap, since the
outputs come back as multiples that fit int32 but for an odd factor, which has an inverse there.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import I16, I32, I64, U8, Index, Ptr
from ort_cpu.kernels.winograd import InputTile, Stages
from ort_cpu.kernels.winograd_transforms import Transform, applied_to_grid, loaded_grid


def is_exact(down: Transform, across: Transform, weights: Array) -> bool:
    """For these int8 filters, and any uint8 input."""
    forward, of_weights, _ = map(np.kron, down.matrices, across.matrices)
    return (
        255 * _largest_sum(forward) < 2**15
        and 128 * np.abs(of_weights).sum(1).max() < 2**15
        and 255 * _largest_sum(weights) * _factors(down, across)[0] < 2**31
    )


def _largest_sum(rows: Array) -> int:
    """Of the elements of one sign in any row."""
    rows = rows.reshape(len(rows), -1)
    positive = np.maximum(rows, 0).sum(1, dtype=I64)
    return int(np.maximum(positive, positive - rows.sum(1, dtype=I64)).max())


def _factors(down: Transform, across: Transform) -> tuple[int, int]:
    """The power of two and the odd number by which the outputs come back multiplied."""
    multiple = down.multiple * across.multiple
    return (even := multiple & -multiple), multiple // even


@dataclass(frozen=True)
class Exact(Stages):
    def forward(self, f: Function, tile: InputTile, out: Ptr, point_stride: Index) -> None:
        forward = _Forward(self.down, self.across)
        f.run(forward, tile.x, *tile.strides, self.channels, out, point_stride)

    def back(
        self, f: Function, tile: InputTile, panel: Index, sums: Ptr, point_stride: Index, out: Ptr
    ) -> None:
        f.run(_Back(self.down, self.across, self.width), sums, point_stride, out)


@dataclass(frozen=True)
class _Forward:
    """Transforms one tile for all its channels, and scatters the points so many words apart."""

    down: Transform
    across: Transform

    def write(self, f: Function) -> None:
        x = f.pointer_parameter(U8)
        row_stride, column_stride, channels = (f.integer_parameter() for _ in range(3))
        out, point_stride, lanes = f.pointer_parameter(I16), f.integer_parameter(), 2 * f.lanes
        with f.loop(0, channels, lanes) as channel:
            grid = [
                [
                    (x + (channel + row * row_stride + column * column_stride)).load(lanes).to(I16)
                    for column in range(self.across.points)
                ]
                for row in range(self.down.points)
            ]
            points = applied_to_grid(self.down.matrices[0], self.across.matrices[0], grid)
            for number, point in enumerate(points):
                (out + (channel + 2 * number * point_stride)).store(point)


@dataclass(frozen=True)
class _Back:
    """Transforms one tile's sums, `width` channels of them, into a dense block of outputs."""

    down: Transform
    across: Transform
    width: int

    def write(self, f: Function) -> None:
        sums, point_stride = f.pointer_parameter(I32), f.integer_parameter()
        out, (even, odd) = f.pointer_parameter(I32), _factors(self.down, self.across)
        inverse = int(np.array(pow(odd, -1, 2**32)).astype(I32))
        with f.loop(0, self.width, f.lanes) as channel:
            grid = loaded_grid(self.down, self.across, sums + channel, point_stride, f.lanes)
            outputs = applied_to_grid(self.down.matrices[2], self.across.matrices[2], grid)
            for number, output in enumerate(outputs):
                exact = output * inverse >> even.bit_length() - 1
                (out + (channel + number * self.width)).store(exact)

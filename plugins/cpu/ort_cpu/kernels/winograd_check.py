"""Finding the outputs of Winograd's method whose error may be too large for their own terms.

The error follows the whole tile: the energies of its transformed inputs and of its sums. The terms'
magnitudes sum to at least the bias's, plus the output's own or the floor of `magnitudes`.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ort_cpu.codegen.function import Function, ceil_div, is_zero
from ort_cpu.codegen.values import F32, I64, Index, Ptr, Val
from ort_cpu.kernels.base import Pointer, Size
from ort_cpu.kernels.winograd_transforms import Transform, influences

# A tile's record starts with the energy that `Forward` stores. Then come that of all its tap
# groups, the cap, the least sum of capped magnitudes, and that sum for each output's window.
RECORD = 32
_ENERGY, _CAP, _LEAST, _WINDOWS = 1, 2, 3, 16
BOUNDS = 5  # numbers for each filter
_CAP_SIZES = 2  # the cap, in root mean squares of the tile's inputs


@dataclass(frozen=True)
class Check:
    """For each group, `scales` has the channels', padded with zeros to whole vectors.

    For each panel, `bounds` has five rows of `width` filters. Two weigh the energies, to give the
    square of the error over the tolerance. The others are the threshold, its product with the
    shortfall, and the bias's magnitude.
    """

    down: Transform
    across: Transform
    window: tuple[int, ...]
    channels: Size
    width: int
    scales: Pointer
    bounds: Pointer

    def of_group(self, f: Function, group: Index, panels: Index) -> Check:
        if is_zero(group):
            return self
        scales = self.scales + group * (ceil_div(self.channels, f.lanes) * f.lanes)
        bounds = self.bounds + group * (panels * BOUNDS * self.width)
        return replace(self, scales=scales, bounds=bounds)

    def measure(self, f: Function, x: Ptr, strides: Sequence[Index], record: Ptr) -> None:
        """Completes the record of the tile at `x`."""
        measure = _Measure(self.down, self.across, self.window[1])
        f.run(measure, x, *strides, self.channels, self.scales, record)

    def failures(
        self, f: Function, outputs: Ptr, record: Ptr, panel: Index, sizes: Sequence[Index]
    ) -> Val:
        """A bit for each output that fails, of the `sizes` that exist. `Back` has stored them."""
        judge = _Judge(self.down.outputs, self.across.outputs, self.width)
        return f.run(judge, outputs, record, self.bounds + panel * (BOUNDS * self.width), *sizes)


@dataclass(frozen=True)
class _Measure:
    """A row of the window has `span` taps."""

    down: Transform
    across: Transform
    span: int

    def write(self, f: Function) -> None:
        x = f.pointer_parameter(F32)
        row_stride, column_stride, channels = (f.integer_parameter() for _ in range(3))
        scales, record = f.pointer_parameter(F32), f.pointer_parameter(F32)
        down, across, tap_groups = self.down, self.across, ceil_div(self.span, self.across.taps)
        energy = f.variable(f.constant(0, F32))
        with f.loop(tap_groups) as group:
            energy.set(energy.get() + (record + group * RECORD).load())
        forward = np.kron(down.matrices[0], across.matrices[0])
        of_noise = influences(down, across)[1] @ np.square(forward).sum(1) * tap_groups
        cap = f.apply("sqrt", energy.get() * (_CAP_SIZES**2 / of_noise) / channels.to(F32))
        rows = f.array(down.points * across.outputs * f.lanes, F32)
        with f.loop(down.points) as row:
            sums = self._row(f, x + row * row_stride, column_stride, channels, scales, cap)
            for column, total in enumerate(sums):
                (rows + (row * across.outputs + column) * f.lanes).store(total)
        windows = [
            reduce(
                operator.add,
                (
                    (rows + (output + tap * across.outputs) * f.lanes).load(f.lanes)
                    for tap in range(down.taps)
                ),
            )
            for output in range(down.outputs * across.outputs)
        ]
        totals = _lane_sums(windows)
        (record + _WINDOWS).store(totals)
        for place, value in (_ENERGY, energy.get()), (_CAP, cap), (_LEAST, f.across(totals, f.min)):
            (record + place).store(value)

    def _row(
        self, f: Function, x: Ptr, stride: Val, channels: Val, scales: Ptr, cap: Val
    ) -> list[Val]:
        """For each output's part of one row, lanes that add up to its capped magnitudes."""
        outputs = range(self.across.outputs)
        edges = sorted({*outputs, *(output + self.span for output in outputs)})
        runs = {run: f.variable(f.constant(0, F32, f.lanes)) for run in itertools.pairwise(edges)}
        with f.loop(0, channels, f.lanes) as channel:
            scale = (scales + channel).load(f.lanes)
            limit = f.select(scale > 0, cap, 0)  # past the channels there may be anything
            for run, total in runs.items():
                with f.loop(*run) as column:
                    magnitude = f.apply("fabs", (x + (channel + column * stride)).load(f.lanes))
                    total.set(total.get() + f.min(limit, magnitude * scale))
        return [
            reduce(
                operator.add,
                (
                    total.get()
                    for (first, _), total in runs.items()
                    if 0 <= first - output < self.span
                ),
            )
            for output in outputs
        ]


def _lane_sums(vectors: list[Val]) -> Val:
    """A vector with the sum of each one's lanes. The last is repeated, up to a power of two."""
    count = 1 << (len(vectors) - 1).bit_length()
    vectors = vectors + vectors[-1:] * (count - len(vectors))
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [a.shuffle(range(2 * a.lanes), b) for a, b in pairs]
    (sums,) = vectors
    while (lanes := sums.lanes) > count:
        sums = sums.shuffle(range(0, lanes, 2)) + sums.shuffle(range(1, lanes, 2))
    return sums


@dataclass(frozen=True)
class _Judge:
    """Most tiles pass by their weakest window alone. Whatever is not finite fails."""

    rows: int
    columns: int
    width: int

    def write(self, f: Function) -> None:
        outputs, record, bounds = (f.pointer_parameter(F32) for _ in range(3))
        sizes = [f.integer_parameter() for _ in range(2)]
        energy, cap, least = ((record + place).load() for place in (_ENERGY, _CAP, _LEAST))
        energies, vectors = outputs + self.rows * self.columns * self.width, []
        for first in range(0, self.width, f.lanes):
            of_inputs, of_sums, threshold, shortfall, bias = (
                (bounds + (number * self.width + first)).load(f.lanes) for number in range(BOUNDS)
            )
            needed = f.fma(of_inputs, energy, of_sums * (energies + first).load(f.lanes))
            vectors.append((first, threshold, -shortfall * cap, bias, needed))

        def fails(capped: Val, output: Ptr | None) -> Val:
            flags = []
            for first, threshold, lost, bias, needed in vectors:
                own = f.apply("fabs", (output + first).load(f.lanes)) if output else 0
                terms = f.max(f.fma(threshold, capped, lost), own) + bias
                flags.append(~(terms * terms - needed >= 0))
            return f.any(reduce(operator.or_, flags))

        with f.when(~fails(least, None)):
            f.leave(0)
        failed = f.variable(0)
        with f.loops(sizes) as (row, column):
            number = row * self.columns + column
            flag = fails((record + (number + _WINDOWS)).load(), outputs + number * self.width)
            failed.set(failed.get() | flag.to(I64) << number)
        f.leave(failed.get())

"""Winograd convolutions whose filters are transformed in the run."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ort_cpu.codegen.function import Function, ceil_div, unravel
from ort_cpu.codegen.values import U8, Ptr
from ort_cpu.kernels.arithmetic import Arithmetic, Panel
from ort_cpu.kernels.base import Size
from ort_cpu.kernels.winograd import Block, Winograd
from ort_cpu.kernels.winograd_transforms import Filters

_CHUNK_BYTES = 128 << 10  # of filters that are transformed in the run, before they are used


@dataclass(frozen=True)
class CompactWinograd(Winograd):
    """Its `weights` are as `stored` packs them: by panel, tap and channel, `span` taps a row.

    It transforms a chunk of their steps at a time, and its `tile` accumulates. An item has all
    the phases.
    """

    stored: Arithmetic
    span: int

    def parameterized(self) -> Winograd:
        return replace(super().parameterized(), points=self.points, tap_groups=self.tap_groups)

    def scratch_bytes(self) -> Size:
        return super().scratch_bytes() + 4 * self.stages.across.points * self._chunk_stride

    @property
    def _chunk(self) -> Size:
        most = _CHUNK_BYTES // (self.stages.across.points * self.arithmetic.step_bytes)
        return ceil_div(self.steps, ceil_div(self.steps, most))

    @property
    def _chunk_stride(self) -> Size:
        return self._chunk * self.arithmetic.columns + 16

    def _sum_panel(self, f: Function, block: Block, panel: Ptr) -> None:
        down, across, chunk, sums = self.stages.down, self.stages.across, self._chunk, block.sums
        input_stride, sum_stride = self._point_strides
        filters, filter_stride = sums + self.points * sum_stride, self._chunk_stride
        stored, span = self.stored, self.span
        step_bytes, taps = stored.step_bytes, down.taps * span
        tap_bytes, parts = self.steps * step_bytes, self.points * self.tap_groups // taps
        with f.loop(0, self.points * sum_stride, f.lanes) as place:
            (sums + place).store(f.constant(0, sums.dtype, f.lanes))
        with (
            f.loop(0, self.steps, chunk) as first,
            f.loops([self.tap_groups, down.points]) as (group, row),
        ):
            weights = panel + first * step_bytes
            steps = f.min(self.steps - first, chunk)
            f.run(
                Filters(stored, down, across),
                weights + group * across.taps * tap_bytes,
                filters,
                tap_bytes,
                filter_stride,
                f.min(span - group * across.taps, across.taps),
                row,
                steps,
            )
            # Each point fetches a part of one tap of the next chunk, which may be the next panel's.
            is_last = f.index(first + chunk) >= self.steps
            upcoming = weights + steps * step_bytes + f.select(is_last, (taps - 1) * tap_bytes, 0)
            with f.loop(across.points) as column:
                point = row * across.points + column
                tap, part = unravel(
                    f.min(group * self.points + point, taps * parts - 1), [0, parts]
                )
                ahead = upcoming + (tap * tap_bytes + part * (chunk * step_bytes // parts))
                b = Panel((filters + column * filter_stride).cast(U8), ahead, step_bytes // parts)
                a = point * input_stride + group * self.row_length + first
                self._multiply(f, block, point, block.inputs + a, steps, b)

"""Winograd convolutions with paired products, and with filters that are transformed in the run."""

from __future__ import annotations

from dataclasses import dataclass

from ort_cpu.codegen.function import Function, ceil_div, unravel
from ort_cpu.codegen.values import BOOL, F32, U8, Index, Ptr, Val
from ort_cpu.kernels.base import Size
from ort_cpu.kernels.pairing import Pairing, Rows
from ort_cpu.kernels.tile import Panel
from ort_cpu.kernels.winograd import Block, PairedTile, Winograd
from ort_cpu.kernels.winograd_transforms import Filters

_CHUNK_BYTES = 128 << 10  # of filters that are transformed in the run, before they are used


@dataclass(frozen=True)
class PairedWinograd(Winograd):
    """The `pairing` has a part for each point, and is used where `is_paired` is 1."""

    pairing: Pairing
    is_paired: Size

    def scratch_bytes(self, lanes: int) -> Size:
        scaled = self.points * self.tile_block * self.pairing.row_stride
        return super().scratch_bytes(lanes) + 4 * scaled

    def _height(self, f: Function) -> Index:
        return f.select(f.index(self.is_paired) > 0, self.pairing.rows, self.tile.rows)

    def _paired(self, f: Function, block: Block, point: Index) -> PairedTile:
        pairing = self.pairing.part(f, point, ceil_div(self.filters, self.tile.vectors * f.lanes))
        room = block.sums + self.points * self._point_strides(f.lanes)[1]

        def multiply(top: Index, addresses: Ptr, b: Panel, sums: Ptr) -> Val:
            is_done = f.variable(f.constant(False, BOOL))
            with f.when((f.index(self.is_paired) > 0) & (top + pairing.rows <= block.count)):
                a = Rows(addresses, room + (point * self.tile_block + top) * pairing.row_stride)
                is_done.set(pairing.multiply(f, a, block.is_first_panel, b, block.panel, sums))
            return is_done.get()

        return multiply


@dataclass(frozen=True)
class CompactWinograd(Winograd):
    """Its `weights` are those of the direct way, by panel, tap and channel.

    It transforms a chunk of their channels at a time, and its `tile` accumulates.
    """

    def scratch_bytes(self, lanes: int) -> Size:
        return super().scratch_bytes(lanes) + 4 * self.across.points * self._chunk_stride(lanes)

    def _chunk(self, lanes: int) -> int:
        most = _CHUNK_BYTES // (self.across.points * self.tile.step_bytes(lanes))
        return int(ceil_div(self.channels, ceil_div(self.channels, most)))

    def _chunk_stride(self, lanes: int) -> int:
        return self._chunk(lanes) * self.tile.vectors * lanes + 16

    def _sum_panel(self, f: Function, block: Block, panel: Ptr) -> None:
        down, across, chunk, sums = self.down, self.across, self._chunk(f.lanes), block.sums
        input_stride, sum_stride = self._point_strides(f.lanes)
        filters, filter_stride = sums + self.points * sum_stride, self._chunk_stride(f.lanes)
        stored, span = self.direct.tile, self.check.window[1]
        step_bytes, taps = stored.step_bytes(f.lanes), down.taps * span
        tap_bytes, parts = self.channels * step_bytes, self.points * self.tap_groups // taps
        with f.loop(0, self.points * sum_stride, f.lanes) as place:
            (sums + place).store(f.constant(0, F32, f.lanes))
        with (
            f.loop(0, self.channels, chunk) as first,
            f.loops([self.tap_groups, down.points]) as (group, row),
        ):
            weights = panel + first * step_bytes
            steps = f.min(self.channels - first, chunk)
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
            is_last = f.index(first + chunk) >= self.channels
            upcoming = weights + steps * step_bytes + f.select(is_last, (taps - 1) * tap_bytes, 0)
            with f.loop(across.points) as column:
                point = row * across.points + column
                tap, part = unravel(
                    f.min(group * self.points + point, taps * parts - 1), [0, parts]
                )
                ahead = upcoming + (tap * tap_bytes + part * (chunk * step_bytes // parts))
                b = Panel((filters + column * filter_stride).cast(U8), ahead, step_bytes // parts)
                a = point * input_stride + group * self._row_length(f.lanes) + first
                self._multiply(f, block.at(a, point * sum_stride), steps, b)

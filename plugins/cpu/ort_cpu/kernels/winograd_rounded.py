"""Winograd's method in float32, whose transforms spread each input's rounding over its tile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ort_cpu.codegen.function import Function, ceil_div, dot, unravel
from ort_cpu.codegen.values import F32, I64, U8, Index, Ptr, Val
from ort_cpu.kernels.arithmetic import Panel
from ort_cpu.kernels.base import CACHE_LINE, Access, Pointer, RuntimeArg, Size, passed
from ort_cpu.kernels.outlining import outlined
from ort_cpu.kernels.plain_sums import PlainSums
from ort_cpu.kernels.product import READ_AHEAD
from ort_cpu.kernels.winograd import InputTile, Stages
from ort_cpu.kernels.winograd_check import RECORD, Check
from ort_cpu.kernels.winograd_transforms import Back, Forward


@dataclass(frozen=True)
class Rounded(Stages):
    """An output that fails the `check` is summed again by `direct`, from `direct_weights`.

    A group has so many `panels`. If each filter was scaled, its `inverse_scales` undo that. The
    scratch memory has the taps' offsets, the direct sums and the check's records.
    """

    panels: Size
    check: Check
    direct: PlainSums
    direct_weights: Access
    inverse_scales: Pointer | None

    def parameterized(self) -> Stages:
        return replace(
            self,
            channels=passed(self.channels),
            panels=RuntimeArg(self.panels),
            check=replace(self.check, channels=passed(self.channels)),
            direct=self.direct.parameterized(),
            direct_weights=self.direct_weights.parameterized(),
        )

    def scratch_bytes(self, tiles: Size) -> Size:
        return self._records_start + ceil_div(4 * RECORD * tiles, CACHE_LINE) * CACHE_LINE

    @property
    def _records_start(self) -> Size:
        sums = ceil_div(4 * self.direct.tile.rows * self.width, CACHE_LINE) * CACHE_LINE
        return self.direct.table_bytes + sums

    def _record(self, tile: InputTile) -> Ptr:
        records: Ptr = tile.records + self._records_start
        return records.cast(F32) + tile.number * RECORD

    def forward(self, f: Function, tile: InputTile, out: Ptr, point_stride: Index) -> None:
        energy = self.check.of_group(f, tile.group, self.panels).scales, self._record(tile)
        forward = Forward(self.down, self.across)
        f.run(forward, tile.x, *tile.strides, self.channels, out, point_stride, *energy)

    def measure(self, f: Function, tile: InputTile) -> None:
        with f.when(f.index(tile.sizes[1]) > 0):
            check = self.check.of_group(f, tile.group, self.panels)
            check.measure(f, tile.x, tile.strides, self._record(tile))

    def back(
        self, f: Function, tile: InputTile, panel: Index, sums: Ptr, point_stride: Index, out: Ptr
    ) -> None:
        back = Back(self.down, self.across, self.width, self.inverse_scales is not None)
        f.run(back, sums, point_stride, out, (self.inverse_scales or out) + panel * self.width)
        check = self.check.of_group(f, tile.group, self.panels)
        failed = check.failures(f, out, self._record(tile), panel, tile.sizes)
        with f.when(failed > 0):
            weights = self.direct_weights.at([tile.group * self.panels + panel]).pointer
            direct = replace(
                self.direct,
                steps=f.index(self.direct.steps),
                taps=tuple(map(f.index, self.direct.taps)),
                tap_strides=tuple(map(f.index, self.direct.tap_strides)),
            )
            places = tile.x, weights.cast(U8), tile.scratch, tile.scratch + self.direct.table_bytes
            strides = tuple(map(f.index, tile.strides))
            _sum_again(f, direct, failed, self.across.outputs, strides, *places, out)


@outlined
def _sum_again(
    f: Function,
    direct: PlainSums,
    failed: Val,
    columns: int,
    strides: Sequence[Index],
    *places: Ptr,
) -> None:
    """Sums a tile's outputs whose bits are set in `failed`, a few at a time."""
    x, weights, for_table, for_sums, out = places
    table, sums = for_table.cast(I64), for_sums.cast(F32)
    rows, width = direct.tile.rows, direct.tile.arithmetic.columns
    numbers, addresses, left = f.array(rows, I64), f.array(rows, I64), f.variable(failed)
    direct.fill_table(f, table)
    with f.repeat() as again_if:
        count = f.variable(0)
        with f.repeat() as next_if:
            number = f.intrinsic("cttz.i64", failed, left.get(), "i1 true")
            offset = dot(unravel(number, [0, columns]), strides)
            (numbers + count.get()).store(number)
            (addresses + count.get()).store((x + offset).address())
            left.set(left.get() & left.get() - 1)
            count.set(count.get() + 1)
            next_if((left.get() > 0) & (count.get() < rows))
        panel = Panel(weights, weights + READ_AHEAD, direct.tile.arithmetic.step_bytes)
        direct.multiply(f, count.get(), addresses, panel, sums, table)
        with f.loop(count.get()) as row, f.loop(0, width, f.lanes) as column:
            result = (sums + (row * width + column)).load(f.lanes)
            (out + ((numbers + row).load() * width + column)).store(result)
        again_if(left.get() > 0)

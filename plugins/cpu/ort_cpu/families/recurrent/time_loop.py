"""The loop over time of a recurrent layer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ort_core.provider import Array, Expr, Value
from ort_core.provider.loops import LoopOp
from ort_core.provider.shapes import max_dim, min_dim
from ort_cpu.arithmetic.choice import choose_arithmetic
from ort_cpu.codegen.function import Function, ceil_div, unravel
from ort_cpu.codegen.primitives import emit_expr, round_to_int32
from ort_cpu.codegen.values import F32, I32, I64, U8, Index, Ptr, Val
from ort_cpu.families.recurrent.cells import Stage
from ort_cpu.kernels.arithmetic import MOST_STEP_DEPTH, Arithmetic, Operands, Panel
from ort_cpu.kernels.base import Access, NativeKernel, Size, Work
from ort_cpu.kernels.plain_sums import PlainSums
from ort_cpu.kernels.quantizing import int8_scales, magnitudes
from ort_cpu.kernels.tile import Tile
from ort_cpu.lowering.builder import RegionBuilder, lowering
from ort_cpu.lowering.loops import dense_along
from ort_cpu.lowering.views import View
from ort_cpu.runtime.layout import BAD_INDEX

MEMORY, _BETWEEN_STAGES, LAST_HIDDEN, EXTRA_TIMES = range(4)  # after the times of the output


@dataclass(frozen=True)
class RecurrenceOp(LoopOp):
    """The input's share of the gates, and the first states. Gives the history of the states."""

    stages: tuple[Stage, ...]
    weights: Array
    scales: Array | None
    first_reversed: int


@lowering(RecurrenceOp)
def recurrence(
    region: RegionBuilder,
    op: RecurrenceOp,
    gates: Value,
    hidden: Value,
    memory: Value,
    lengths: Value | None = None,
) -> View:
    (times, batch, *_), (directions, _, units) = gates.shape, op.weights.shape
    lanes = region.target.lanes

    def by_panel(columns: Array) -> Array:
        """[directions, gates * units, n] as [directions, n, all gates for each vector of units]."""
        by_gate = columns.reshape(directions, -1, units, columns.shape[2])
        padded = np.pad(by_gate, [(0, 0), (0, 0), (0, -units % lanes), (0, 0)])
        by_vector = padded.reshape(*padded.shape[:2], -1, lanes, columns.shape[2])
        return by_vector.transpose(0, 4, 2, 1, 3).reshape(directions, columns.shape[2], -1)

    arithmetics, weights, ends = [], [], np.cumsum([stage.gates * units for stage in op.stages])
    for stage, own in zip(op.stages, np.split(op.weights, ends[:-1], axis=1), strict=True):
        operands = replace(Operands.of(region.target, by_panel(own).mT), vectors=stage.gates)
        arithmetics.append(arithmetic := choose_arithmetic(operands))
        weights.append(region.weights(arithmetic.pack(operands, region.store)).access())
    rows = min(arithmetic.rows for arithmetic in arithmetics)
    rescaling = None
    if op.scales is not None:
        offsets = 128 * op.weights.sum(2, dtype=I32)
        rescaling = region.constant(by_panel(np.stack([offsets, op.scales.view(I32)], 2))).access()
    x = dense_along(region, region.view(gates), -1).transposed((2, 0, 1, 3, 4))
    first_hidden, first_memory = (
        dense_along(region, region.view(state), -1).broadcast((directions, batch, units)).access()
        for state in (hidden, memory)
    )
    out = region.output((0, 2, 1, 3))
    row_block = max_dim(min_dim(ceil_div(batch * directions, region.threads), rows), 1)
    kernel = Recurrence(
        op.stages,
        tuple(arithmetics),
        tuple(weights),
        rescaling,
        x.access(),
        first_hidden,
        first_memory,
        dense_along(region, region.view(lengths), 0).access() if lengths else None,
        out.transposed((1, 0, 2, 3)).access(),
        times,
        batch,
        units,
        row_block,
        op.first_reversed,
    )
    cycles = times * (batch + 2) * (op.weights.nbytes // (8 * lanes))
    scratch = 0 if op.scales is None else rows * kernel.padded_units(lanes) + MOST_STEP_DEPTH
    work = Work(kernel, directions * ceil_div(batch, row_block), cycles, scratch)
    region.add(work, "sequence_lens is out of range for {} steps", times)
    return out


@dataclass(frozen=True)
class _Rows:
    """The `count` rows of the batch from `top` on, in one direction, and how long each is."""

    f: Function
    direction: Index
    top: Index
    count: Index
    lengths: Ptr

    def at(self, access: Access, row: Index, *time: Index) -> Ptr:
        start: Ptr = access.at([self.direction, *time, self.top + row]).pointer
        return start

    def reaching(self, time: Index) -> Iterator[Index]:
        """Yields a row, inside a loop over those that have this time."""
        with self.f.loop(self.count) as row, self.f.when((self.lengths + row).load() > time):
            yield row


@dataclass(frozen=True)
class Recurrence(NativeKernel):
    """An item takes `row_block` rows of the batch through time, in one direction.

    `x` has strides for the direction, time, batch and gate, and `out` for the first three.
    A panel of a stage's `weights` has all its gates for one vector of units. If they are int8,
    `rescaling` has what to take from each sum and then its scale, and the state is rounded too.
    """

    stages: tuple[Stage, ...]
    arithmetics: tuple[Arithmetic, ...]
    weights: tuple[Access, ...]
    rescaling: Access | None
    x: Access
    first_hidden: Access
    first_memory: Access
    lengths: Access | None
    out: Access
    times: Size
    batch: Size
    units: int
    row_block: Size
    first_reversed: int  # the first direction that runs backwards

    def padded_units(self, lanes: int) -> int:
        return int(ceil_div(self.units, lanes) * lanes)

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        direction, block = unravel(item, [0, ceil_div(self.batch, self.row_block)])
        top = block * self.row_block
        # These have an entry for each row. The last three hold addresses.
        lengths, hidden, memory, between = (
            f.array(self.arithmetics[0].rows, I64) for _ in range(4)
        )
        rows = _Rows(f, direction, top, f.min(self.batch - top, self.row_block), lengths)
        longest = f.variable(0)
        with f.loop(rows.count) as row:
            length = f.index(
                self.lengths.at([top + row]).pointer.load() if self.lengths else self.times
            )
            with f.when((length < 0) | (length > self.times)):
                f.leave(BAD_INDEX)
            (lengths + row).store(length)
            longest.set(f.max(longest.get(), length))
            (hidden + row).store(rows.at(self.first_hidden, row).address())
            (memory + row).store(rows.at(self.first_memory, row).address())
            (between + row).store(rows.at(self.out, row, self.times + _BETWEEN_STAGES).address())
            with f.loop(length, self.times + EXTRA_TIMES) as time:
                self._fill(f, rows.at(self.out, row, time), None)
        with f.loop(longest.get()) as step:
            time = f.select(direction >= self.first_reversed, longest.get() - 1 - step, step)
            gate = 0
            for number, stage in enumerate(self.stages):
                target = time if stage is self.stages[-1] else self.times + _BETWEEN_STAGES
                sources = between if gate else hidden
                for row, unit, mask, sums in self._products(rows, number, sources, time, scratch):
                    given = self.x.at([direction, time, top + row])
                    places = [given.at([gate + n]).pointer for n in range(stage.gates)]
                    places += [f.pointer((state + row).load(), F32) for state in (hidden, memory)]
                    inputs = [*sums, *((place + unit).load(f.lanes, mask) for place in places)]
                    results = _evaluated(f, stage, inputs)
                    for slot, result in zip((target, self.times + MEMORY), results, strict=True):
                        (rows.at(self.out, row, slot) + unit).store(result, mask)
                for row in rows.reaching(time):
                    (memory + row).store(rows.at(self.out, row, self.times + MEMORY).address())
                gate += stage.gates
            for row in rows.reaching(time):
                (hidden + row).store(rows.at(self.out, row, time).address())
        for row in rows.reaching(0):
            last = f.pointer((hidden + row).load(), F32)
            self._fill(f, rows.at(self.out, row, self.times + LAST_HIDDEN), last)

    def _fill(self, f: Function, target: Ptr, source: Ptr | None) -> None:
        """Copies one state, or zeros."""
        zero = f.constant(0, F32, f.lanes)
        for unit, mask in f.vectors(0, self.units, f.lanes):
            (target + unit).store((source + unit).load(f.lanes, mask) if source else zero, mask)

    def _products(
        self, rows: _Rows, stage: int, sources: Ptr, time: Val, scratch: Ptr
    ) -> Iterator[tuple[Index, Index, Val | None, list[Val]]]:
        """Yields the row, the first unit, the mask and the sums, inside loops over all of them."""
        f, arithmetic, weights = rows.f, self.arithmetics[stage], self.weights[stage]
        panels, width = ceil_div(self.units, f.lanes), arithmetic.columns
        tile = Tile.of(arithmetic, prefetches=False)
        sums, steps = f.array(tile.rows * width, arithmetic.sum_dtype), f.array(tile.rows, F32)
        if self.rescaling:
            sources = self._rounded(rows, sources, scratch, steps)
        with f.loop(panels) as turn:
            # To and fro, so that weights too large for the cache are partly found there.
            panel = f.select((time & 1) > 0, f.index(panels - 1 - turn), turn)
            b = Panel(weights.at([rows.direction, panel]).pointer.cast(U8))
            plain = PlainSums(tile, ceil_div(self.units, arithmetic.step_depth))
            plain.multiply(f, rows.count, sources, b, sums)
            unit = panel * f.lanes
            mask = f.first_lanes(self.units - unit, f.lanes) if self.units % f.lanes else None
            for row in rows.reaching(time):
                totals = []
                for column in range(0, width, f.lanes):
                    total = (sums + (row * width + column)).load(f.lanes)
                    if self.rescaling:
                        offset, scale = (
                            self.rescaling.at([rows.direction, n, panel * width + column]).pointer
                            for n in (0, 1)
                        )
                        factor = scale.cast(F32).load(f.lanes) * (steps + row).load()
                        total = (total - offset.load(f.lanes)).to(F32) * factor
                    totals.append(total)
                yield row, unit, mask, totals

    def _rounded(self, rows: _Rows, sources: Ptr, levels: Ptr, steps: Ptr) -> Ptr:
        """A table of the rows as uint8 around 128. `steps` gets their scales."""
        f = rows.f
        table = f.array(self.arithmetics[0].rows, I64)
        with f.loop(rows.count) as row:
            source = f.pointer((sources + row).load(), F32)
            peak = f.variable(f.constant(0, I32, f.lanes))
            for unit, mask in f.vectors(0, self.units, f.lanes):
                peak.set(f.max(peak.get(), magnitudes((source + unit).load(f.lanes, mask))))
            factor, step = int8_scales(peak.get())
            target = levels + row * self.padded_units(f.lanes)
            for unit, mask in f.vectors(0, self.units, f.lanes):
                values = (source + unit).load(f.lanes, mask)
                (target + unit).store(round_to_int32(values * factor) + 128)
            (steps + row).store(step)
            (table + row).store(target.address())
        return table


def _evaluated(f: Function, stage: Stage, inputs: Sequence[Val]) -> list[Val]:
    known: dict[Expr, Val] = {}
    return [
        emit_expr(f, expr, known, lambda n, _: inputs[n]) for expr in (stage.result, stage.memory)
    ]

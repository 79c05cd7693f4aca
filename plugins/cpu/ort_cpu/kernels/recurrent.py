"""The time loop of LSTM, GRU and RNN."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ort_core.provider import Expr
from ort_cpu.codegen.function import Function, ceil_div, unravel
from ort_cpu.codegen.primitives import emit_expr
from ort_cpu.codegen.values import F32, I64, U8, Index, Ptr, Val
from ort_cpu.kernels.base import Access, Kernel, Size
from ort_cpu.kernels.tile import Panel, Tile, most_rows

EXTRA_TIMES = 2  # in the output, for the memory and for a result between stages


@dataclass(frozen=True)
class Stage:
    """One product of a cell and what follows it. The first stage multiplies the hidden state, and
    a second one the first's `result`. The last result is the new hidden state.

    With g gates, inputs 0 to g - 1 are the products, the next g are those with the cell's input,
    and then come the hidden state and the memory, which may also just hold a constant.
    """

    gates: int
    result: Expr
    memory: Expr


@dataclass(frozen=True)
class Recurrence(Kernel):
    """An item takes `row_block` rows of the batch through time, in one direction.

    `x` has strides for the direction, time, batch and gate, and `out` for the first three.
    A panel of a stage's `weights` has all its gates for one vector of units.
    """

    stages: tuple[Stage, ...]
    weights: tuple[Access, ...]
    x: Access
    first_hidden: Access
    first_memory: Access
    out: Access
    times: Size
    batch: Size
    units: int
    row_block: Size
    first_reversed: int  # the first direction that runs backwards

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        direction, block = unravel(item, [0, ceil_div(self.batch, self.row_block)])
        top = block * self.row_block
        count = f.min(self.batch - top, self.row_block)
        hidden, memory, between = (f.array(most_rows(f.target, 1), I64) for _ in range(3))

        def point(table: Ptr, access: Access, *time: Index) -> None:
            with f.loop(count) as row:
                (table + row).store(access.at([direction, *time, top + row]).pointer.address())

        point(hidden, self.first_hidden)
        point(memory, self.first_memory)
        point(between, self.out, self.times + 1)
        with f.loop(self.times) as step:
            time = f.select(direction >= self.first_reversed, f.index(self.times - 1 - step), step)
            gate = 0
            for stage, weights in zip(self.stages, self.weights, strict=True):
                source = between if gate else hidden
                target = time if stage is self.stages[-1] else self.times + 1
                for row, unit, mask, sums in self._products(
                    f, stage, weights.at([direction]), source, count, step
                ):
                    given = self.x.at([direction, time, top + row])
                    places = [
                        *(sums + number * f.lanes for number in range(stage.gates)),
                        *(
                            given.at([gate + number]).pointer + unit
                            for number in range(stage.gates)
                        ),
                        *(
                            f.pointer((state + row).load(), F32) + unit
                            for state in (hidden, memory)
                        ),
                    ]
                    results = _evaluated(f, stage, [place.load(f.lanes, mask) for place in places])
                    for slot, result in zip((target, self.times), results, strict=True):
                        (self.out.at([direction, slot, top + row]).pointer + unit).store(
                            result, mask
                        )
                point(memory, self.out, self.times)
                gate += stage.gates
            point(hidden, self.out, time)

    def _products(
        self, f: Function, stage: Stage, weights: Access, rows: Ptr, count: Index, step: Index
    ) -> Iterator[tuple[Index, Index, Val | None, Ptr]]:
        """Yields the row, the first unit, the mask and the sums, inside loops over all of them."""
        tile, panels = (
            Tile(most_rows(f.target, stage.gates), stage.gates),
            ceil_div(self.units, f.lanes),
        )
        sums = f.array(tile.rows * stage.gates * f.lanes, F32)
        with f.loop(panels) as turn:
            # To and fro, so that weights too large for the cache are partly found there.
            panel = f.select((f.index(step) & 1) > 0, f.index(panels - 1 - turn), turn)
            tile.multiply(
                f, count, rows, self.units, Panel(weights.at([panel]).pointer.cast(U8)), sums
            )
            unit = panel * f.lanes
            mask = f.first_lanes(self.units - unit, f.lanes) if self.units % f.lanes else None
            with f.loop(count) as row:
                yield row, unit, mask, sums + row * (stage.gates * f.lanes)


def _evaluated(f: Function, stage: Stage, inputs: list[Val]) -> list[Val]:
    known: dict[Expr, Val] = {}
    return [
        emit_expr(f, expr, known, lambda n, _: inputs[n]) for expr in (stage.result, stage.memory)
    ]

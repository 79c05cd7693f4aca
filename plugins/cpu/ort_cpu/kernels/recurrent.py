"""The time loop of LSTM, GRU and RNN."""

from __future__ import annotations

from dataclasses import dataclass

from ort_core.provider import Expr
from ort_cpu.codegen.function import Function, ceil_div, unravel
from ort_cpu.codegen.primitives import emit_expr
from ort_cpu.codegen.values import F32, I64, U8, Ptr, Val
from ort_cpu.kernels.base import Access, Kernel, Size
from ort_cpu.kernels.tile import Panel, Tile


@dataclass(frozen=True)
class Cell:
    """One step. With g gates, inputs 0 to g - 1 are the products with the hidden state, the next g
    are those with the input, and then come the hidden state and the memory. A cell whose `memory`
    is that input itself can keep a constant there.
    """

    gates: int
    hidden: Expr
    memory: Expr


@dataclass(frozen=True)
class Recurrence(Kernel):
    """An item takes a tile's worth of batch rows through time, in one direction.

    `x` has strides for the direction, time, batch and gate, and `out` for the first three. The
    memory is kept in `out`, after the last time. A panel has all gates of one vector of units.
    """

    cell: Cell
    tile: Tile
    x: Access
    weights: Access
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
        top, gates = block * self.row_block, self.cell.gates
        count = f.min(self.batch - top, self.row_block)
        is_reversed = direction >= self.first_reversed
        hidden, sums = f.array(self.tile.rows, I64), f.array(self.tile.rows * gates * f.lanes, F32)
        with f.loop(count) as row:
            (hidden + row).store(self.first_hidden.at([direction, top + row]).pointer.address())
        panels = ceil_div(self.units, f.lanes)
        with f.loop(self.times) as step:
            is_first = f.index(step).equals(0)
            time = f.select(is_reversed, f.index(self.times - 1 - step), step)
            with f.loop(panels) as turn:
                # To and fro, so that weights too large for the cache are partly found there.
                panel = f.select((f.index(step) & 1) > 0, f.index(panels - 1 - turn), turn)
                weights = Panel(self.weights.at([direction, panel]).pointer.cast(U8))
                self.tile.multiply(f, count, hidden, self.units, weights, sums)
                unit = panel * f.lanes
                mask = f.first_lanes(self.units - unit, f.lanes) if self.units % f.lanes else None
                with f.loop(count) as row:
                    memory = self.out.at([direction, self.times, top + row]).pointer
                    given = self.first_memory.at([direction, top + row]).pointer
                    states = (
                        (hidden + row).load(),
                        f.select(is_first, given.address(), memory.address()),
                    )
                    sources = [
                        *(sums + (row * gates + gate) * f.lanes for gate in range(gates)),
                        *(
                            self.x.at([direction, time, top + row, g]).pointer + unit
                            for g in range(gates)
                        ),
                        *(f.pointer(state, F32) + unit for state in states),
                    ]
                    results = self._step(f, [source.load(f.lanes, mask) for source in sources])
                    for target, result in zip(
                        (self.out.at([direction, time, top + row]).pointer, memory),
                        results,
                        strict=True,
                    ):
                        (target + unit).store(result, mask)
            with f.loop(count) as row:
                (hidden + row).store(self.out.at([direction, time, top + row]).pointer.address())

    def _step(self, f: Function, inputs: list[Val]) -> list[Val]:
        known: dict[Expr, Val] = {}
        exprs = self.cell.hidden, self.cell.memory
        return [emit_expr(f, expr, known, lambda number, _: inputs[number]) for expr in exprs]

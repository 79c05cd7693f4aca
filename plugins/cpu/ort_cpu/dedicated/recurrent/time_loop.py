"""LSTM, GRU and RNN: one product for the inputs of all times, and then a loop over time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ort_core.provider import Array, Expr, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.shapes import max_dim, min_dim
from ort_cpu.codegen.function import Function, ceil_div, unravel
from ort_cpu.codegen.primitives import emit_expr
from ort_cpu.codegen.values import F32, I64, U8, Index, Ptr, Val
from ort_cpu.dedicated.recurrent.cells import CELLS, Stage, gru, gru_that_resets_first
from ort_cpu.kernels.base import Access, Kernel, Size, Work
from ort_cpu.kernels.tile import Panel, Tile, most_rows
from ort_cpu.lowering.builder import RegionBuilder, lowering
from ort_cpu.lowering.loops import dense_along
from ort_cpu.lowering.packing import pack_panels
from ort_cpu.lowering.views import View
from ort_cpu.translation.products import dense
from ort_cpu.translation.translator import Translator, is_used, translations

EXTRA_TIMES = 2  # in the output, for the memory and for a result between stages


@translations.register(*CELLS, since=7)
def recurrent(
    t: Translator,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    make_cell, activations = CELLS[t.source.op_type]
    if make_cell is gru and not attributes.get("linear_before_reset"):
        make_cell = gru_that_resets_first
    stages, direction = make_cell(), attributes["direction"]
    gate_count = sum(stage.gates for stage in stages)
    directions, units = 1 + (direction == "bidirectional"), r.fixed_shape[-1]
    width, given = gate_count * units, attributes.get("activations") or activations * directions
    is_plain = given[: len(activations) * directions] == activations * directions and not (
        lengths
        or "clip" in attributes
        or attributes.get("input_forget")
        or attributes.get("layout")
    )
    if not is_plain or x.dtype != F32 or x.rank != 3:
        raise Unsupported("it is not the usual cell")
    if w.fixed_shape[:2] != (directions, width) or r.fixed_shape != (directions, width, units):
        raise Unsupported("its weights do not fit")
    times, batch, _ = x.shape
    if any(is_used(t.graph, final) for final in t.source.outputs[1:]):
        t.expect(times, 1, "the sequence may be empty")
    t.require_shape(x, (times, batch, w.shape[2]))
    biases = (
        (bias.array if bias else np.zeros((directions, 2 * width), F32))
        .reshape(directions, 2, -1, units)
        .copy()
    )
    if make_cell is gru:  # its last bias lies inside the reset gate
        memory = t.constant(biases[:, 1, None, 2].copy())
        biases[:, 1, 2] = 0
    products = dense(t, x, w.array.reshape(directions * width, -1).T)
    gates = t.loop(e.add, products, t.constant(biases.sum(1).ravel()))
    shape, states = (directions, batch, units), []
    for state in (hidden, memory):
        if state is not None and state in t.source.inputs:
            t.require_shape(state, shape)
        states.append(t.constant(np.zeros((1, 1, units), F32)) if state is None else state)
    first_reversed = 0 if direction == "reverse" else 1
    history = t.node(
        "Recurrence",
        [t.reshape(gates, (times, batch, directions, gate_count, units)), *states],
        F32,
        (times + EXTRA_TIMES, *shape),
        stages=stages,
        weights=r.array,
        first_reversed=first_reversed,
    )
    lasts = [
        t.slice(t.slice(history, 0, 0 if number >= first_reversed else times - 1, 1), 1, number, 1)
        for number in range(directions)
    ]
    finals = t.concat(lasts, 1), t.slice(history, 0, times, 1)
    return [t.slice(history, 0, 0, times), *(t.reshape(final, shape) for final in finals)]


@lowering("Recurrence")
def recurrence(
    region: RegionBuilder,
    gates: Value,
    hidden: Value,
    memory: Value,
    *,
    stages: tuple[Stage, ...],
    weights: Array,
    first_reversed: int,
) -> View:
    times, batch, *_ = gates.shape
    directions, _, units = weights.shape
    lanes = region.target.lanes
    by_gate, packed = weights.reshape(directions, -1, units, units), []
    for stage in stages:
        own, by_gate = np.split(by_gate, [stage.gates], axis=1)
        padded = np.pad(own, [(0, 0), (0, 0), (0, -units % lanes), (0, 0)])
        by_vector = padded.reshape(directions, stage.gates, -1, lanes, units).transpose(
            0, 4, 2, 1, 3
        )
        matrices = by_vector.reshape(directions, units, -1)
        packed.append(
            region.weights(pack_panels(region.store, Tile(1, stage.gates), lanes, matrices))
        )
    x = dense_along(region, region.view(gates), -1).transposed((2, 0, 1, 3, 4))
    first_hidden, first_memory = (
        dense_along(region, region.view(state), -1).broadcast((directions, batch, units))
        for state in (hidden, memory)
    )
    out = region.output((0, 2, 1, 3))
    row_block = max_dim(
        min_dim(
            ceil_div(batch * directions, region.threads), most_rows(region.target, stages[0].gates)
        ),
        1,
    )
    kernel = Recurrence(
        stages,
        tuple(panels.access() for panels in packed),
        x.access(),
        first_hidden.access(),
        first_memory.access(),
        out.access(out.transposed((1, 0, 2, 3)).strides),
        times,
        batch,
        units,
        row_block,
        first_reversed,
    )
    cycles = times * (batch + 2) * (weights.size // (2 * lanes))
    region.add(Work(kernel, directions * ceil_div(batch, row_block), cycles))
    return out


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
        tile = Tile(most_rows(f.target, stage.gates), stage.gates)
        panels = ceil_div(self.units, f.lanes)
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

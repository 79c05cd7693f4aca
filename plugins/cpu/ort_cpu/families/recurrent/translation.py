"""LSTM, GRU and RNN: one product for the inputs of all times, and then a loop over time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ort_core.provider import Array, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.loops import Translator, dense, dynamic_quantize, integer_product
from ort_cpu.array.contrib.quantized_lstm import ScaledLevels
from ort_cpu.array.registry import MICROSOFT
from ort_cpu.codegen.values import F32, I32
from ort_cpu.families.recurrent.cells import CELLS, gru, gru_that_resets_first
from ort_cpu.families.recurrent.time_loop import EXTRA_TIMES, LAST_HIDDEN, MEMORY, RecurrenceOp
from ort_cpu.families.table import translations


@translations.register(*CELLS, since=7)
def recurrent(t: Translator, x: Value, w: Value, r: Value, *_: Value | None) -> list[Value]:
    def products() -> Value:
        return dense(t, x, w.array.reshape(-1, w.fixed_shape[2]).T)

    return _layer(t, t.source.op_type, w.fixed_shape, products, r.array)


@translations.register("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(t: Translator, x: Value, *_: Value | None) -> list[Value]:
    w, r = ScaledLevels.pair_of(t.source)

    def products() -> Value:
        levels, step, zero = dynamic_quantize(t, x)
        matrix = w.levels.reshape(-1, w.levels.shape[2]).T
        sums = integer_product(t, levels, zero, matrix, np.zeros((), matrix.dtype))
        scales = t.constant(w.scales.ravel())
        return t.loop(lambda y, step, scale: y.astype(F32) * (step * scale), sums, step, scales)

    return _layer(t, "LSTM", w.levels.shape, products, r.levels, r.scales)


def _layer(
    t: Translator,
    kind: str,
    w_shape: tuple[int, ...],
    products: Callable[[], Value],
    r: Array,
    scales: Array | None = None,
) -> list[Value]:
    """`products` multiplies the input by W. R is float32, or int8 with `scales`."""
    x, attributes = t.source.input(0), t.source.attributes
    bias, lengths, hidden, memory, peepholes = map(t.source.optional_input, range(3, 8))
    make_cell, activations = CELLS[kind]
    if make_cell is gru and not attributes.get("linear_before_reset"):
        make_cell = gru_that_resets_first
    stages, direction = make_cell(), attributes["direction"]
    gate_count = sum(stage.gates for stage in stages)
    directions, units = 1 + (direction == "bidirectional"), r.shape[-1]
    width, usual = gate_count * units, activations * directions
    is_odd = "clip" in attributes or attributes.get("input_forget") or attributes.get("layout")
    if is_odd or peepholes or (attributes.get("activations") or usual)[: len(usual)] != usual:
        raise Unsupported("it is not the usual cell")
    if w_shape[:-1] != (directions, width) or r.shape != (directions, width, units):
        raise Unsupported("its weights do not fit")
    if x.dtype != F32 or x.rank != 3 or (lengths and lengths.dtype != I32):
        raise Unsupported("it does not take float32 of rank 3, and lengths of int32")
    times, batch, _ = x.shape
    shape = (directions, batch, units)
    for operand, wanted in [
        (x, (times, batch, w_shape[2])),
        (lengths, (batch,)),
        (hidden, shape),
        (memory, shape),
    ]:
        if operand is not None:
            t.require_shape(operand, wanted)
    given = bias.array if bias else np.zeros((directions, 2 * width), F32)
    biases = given.reshape(directions, 2, gate_count, units).copy()
    if make_cell is gru:  # its last bias lies inside the reset gate
        memory = t.constant(biases[:, 1, None, 2].copy())
        biases[:, 1, 2] = 0
    gates = t.loop(e.add, products(), t.constant(biases.sum(1).ravel()))
    states = (state or t.constant(np.zeros((1, 1, units), F32)) for state in (hidden, memory))
    history = t.emit(
        RecurrenceOp(
            stages=stages,
            weights=r,
            scales=scales,
            first_reversed=0 if direction == "reverse" else 1,
        ),
        [
            t.reshape(gates, (times, batch, directions, gate_count, units)),
            *states,
            *filter(None, [lengths]),
        ],
        F32,
        (times + EXTRA_TIMES, *shape),
    )
    finals = (t.slice(history, 0, times + extra, 1) for extra in (LAST_HIDDEN, MEMORY))
    return [t.slice(history, 0, 0, times), *(t.reshape(final, shape) for final in finals)]

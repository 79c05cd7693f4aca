"""LSTM, GRU and RNN: one product for the inputs of all times, and then a loop over time."""

from __future__ import annotations

from typing import Any

import numpy as np

from ort_core.provider import Expr, Unsupported, Value
from ort_core.provider import expr as e
from ort_cpu.array.special import sigmoid
from ort_cpu.codegen.values import F32
from ort_cpu.kernels.recurrent import EXTRA_TIMES, Stage
from ort_cpu.translation.products import dense
from ort_cpu.translation.translator import Translator, is_used, translations


def _inputs(gates: int) -> tuple[list[Expr], list[Expr], Expr, Expr]:
    *products, hidden, memory = (e.variable(number, F32) for number in range(2 * gates + 2))
    return products[:gates], products[gates:], hidden, memory


def _lstm() -> tuple[Stage, ...]:
    recurrent, given, _, memory = _inputs(4)
    entry, exit_, forget, candidate = map(e.add, recurrent, given)
    memory = sigmoid(forget) * memory + sigmoid(entry) * e.tanh(candidate)
    return (Stage(4, sigmoid(exit_) * e.tanh(memory), memory),)


def _gru() -> tuple[Stage, ...]:
    recurrent, given, hidden, bias = _inputs(3)
    update, reset = (sigmoid(recurrent[gate] + given[gate]) for gate in (0, 1))
    candidate = e.tanh(given[2] + reset * (recurrent[2] + bias))
    return (Stage(3, (1 - update) * candidate + update * hidden, bias),)


def _gru_that_resets_first() -> tuple[Stage, ...]:
    recurrent, given, hidden, _ = _inputs(2)
    update, reset = map(sigmoid, map(e.add, recurrent, given))
    first = Stage(2, reset * hidden, update)
    recurrent, given, hidden, update = _inputs(1)
    return first, Stage(1, (1 - update) * e.tanh(recurrent[0] + given[0]) + update * hidden, update)


def _rnn() -> tuple[Stage, ...]:
    (recurrent,), (given,), _, memory = _inputs(1)
    return (Stage(1, e.tanh(recurrent + given), memory),)


_CELLS = {
    "LSTM": (_lstm, ("Sigmoid", "Tanh", "Tanh")),
    "GRU": (_gru, ("Sigmoid", "Tanh")),
    "RNN": (_rnn, ("Tanh",)),
}


@translations.register(*_CELLS, since=7)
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
    make_cell, activations = _CELLS[t.source.op_type]
    if make_cell is _gru and not attributes.get("linear_before_reset"):
        make_cell = _gru_that_resets_first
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
    if make_cell is _gru:  # its last bias lies inside the reset gate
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

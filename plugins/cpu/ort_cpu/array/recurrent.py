"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ort_core.provider import Array, Expr, Formula, Kernel, Node, Unsupported, current_run
from ort_core.provider import elementwise as formulas
from ort_core.provider import expr as e
from ort_core.provider.elementwise import sigmoid
from ort_cpu.array.indexing import checked, reversed_times
from ort_cpu.array.matrices import blocked_product
from ort_cpu.array.precision import widened
from ort_cpu.array.registry import ops

Activation = Callable[[Array], Array]
State = tuple[Array, ...]


def _affine(x: Expr, *, alpha: float, beta: float) -> Expr:
    return alpha * x + beta


def _scaled_tanh(x: Expr, *, alpha: float, beta: float) -> Expr:
    return alpha * e.tanh(beta * x)


_DIRECT: dict[str, Activation] = {"sigmoid": sigmoid.numpy, "tanh": np.tanh}
_FORMULAS: dict[str, tuple[Callable[..., Expr], dict[str, float]]] = {
    "affine": (_affine, {"alpha": 1.0, "beta": 0.0}),
    "elu": (formulas.elu, {"alpha": 1.0}),
    "hardsigmoid": (formulas.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "leakyrelu": (formulas.leaky_relu, {"alpha": 0.01}),
    "relu": (formulas.relu, {}),
    "scaledtanh": (_scaled_tanh, {"alpha": 1.0, "beta": 1.0}),
    "softplus": (formulas.softplus, {}),
    "softsign": (formulas.softsign, {}),
    "thresholdedrelu": (formulas.thresholded_relu, {"alpha": 1.0}),
}


@dataclass(frozen=True)
class _Weights:
    """Of one direction. `recurrent` is (hidden, gates * hidden)."""

    recurrent: Array
    recurrent_bias: Array
    peepholes: Array | None


@dataclass(frozen=True)
class _Cell:
    """One direction's step. `gates` is the input's product, with its own bias."""

    activations: tuple[Activation, ...]
    clip: float | None
    variant: int  # `linear_before_reset` of a GRU, and `input_forget` of an LSTM

    def activate(self, index: int, x: Array) -> Array:
        return self.activations[index](x if self.clip is None else x.clip(-self.clip, self.clip))

    def rnn(self, gates: Array, state: State, weights: _Weights) -> State:
        recalled = blocked_product(state[0], weights.recurrent)
        return (self.activate(0, gates + recalled + weights.recurrent_bias),)

    def gru(self, gates: Array, state: State, weights: _Weights) -> State:
        (hidden,), r, bias = state, weights.recurrent, weights.recurrent_bias
        size = hidden.shape[1]
        recalled = blocked_product(hidden, r[:, :-size])
        both = self.activate(0, gates[:, :-size] + recalled + bias[:-size])
        update, reset = both[:, :size], both[:, size:]
        if self.variant:
            recalled = reset * (blocked_product(hidden, r[:, -size:]) + bias[-size:])
        else:
            recalled = blocked_product(reset * hidden, r[:, -size:]) + bias[-size:]
        return ((1 - update) * self.activate(1, gates[:, -size:] + recalled) + update * hidden,)

    def lstm(self, gates: Array, state: State, weights: _Weights) -> State:
        (hidden, cell), peepholes = state, weights.peepholes
        total = gates + blocked_product(hidden, weights.recurrent) + weights.recurrent_bias
        iofc = total.reshape(len(hidden), 4, hidden.shape[1]).transpose(1, 0, 2)
        if peepholes is not None:
            iofc[::2] += peepholes[::2, None] * cell
        admit, emit, keep = self.activate(0, iofc[:3])
        cell = (1 - admit if self.variant else keep) * cell + admit * self.activate(1, iofc[3])
        if peepholes is not None:
            emit = self.activate(0, iofc[1] + peepholes[1] * cell)
        return emit * self.activations[2](cell), cell


@dataclass(frozen=True)
class _Kind:
    step: Callable[..., State]
    gates: int
    states: int
    activations: tuple[str, ...]


_KINDS = {
    "RNN": _Kind(_Cell.rnn, 1, 1, ("Tanh",)),
    "GRU": _Kind(_Cell.gru, 3, 1, ("Sigmoid", "Tanh")),
    "LSTM": _Kind(_Cell.lstm, 4, 2, ("Sigmoid", "Tanh", "Tanh")),
}
_BACKWARD = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


@ops.builder(*_KINDS, since=7)
def recurrent(
    node: Node,
    *,
    direction: str,
    activations: tuple[str, ...] = (),
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    clip: float | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> Kernel:
    if direction not in _BACKWARD:
        raise Unsupported(f"the direction is {direction!r}, not one of {', '.join(_BACKWARD)}")
    kind, backward = _KINDS[node.op_type], _BACKWARD[direction]
    given = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
    functions = [_activation(name, given) for name in activations or kind.activations * 2]
    count = len(kind.activations)
    if len(functions) < count * len(backward):
        raise Unsupported(f"it has {len(functions)} activations, and needs {count * len(backward)}")
    cells = [
        _Cell(tuple(functions[start : start + count]), clip, linear_before_reset or input_forget)
        for start in range(0, count * len(backward), count)
    ]
    return partial(_run, kind=kind, cells=cells, backward=backward, batch_first=bool(layout))


def _activation(name: str, given: dict[str, Iterator[float]]) -> Activation:
    """Each activation takes the next of the alphas and betas, if it has such a parameter."""
    if name.lower() in _DIRECT:
        return _DIRECT[name.lower()]
    if name.lower() not in _FORMULAS:
        raise Unsupported(f"the activation {name!r} is not one that ONNX defines")
    function, defaults = _FORMULAS[name.lower()]
    return Formula(function, {key: next(given[key], value) for key, value in defaults.items()})


@widened
def _run(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_hidden: Array | None = None,
    initial_cell: Array | None = None,
    peepholes: Array | None = None,
    *,
    kind: _Kind,
    cells: Sequence[_Cell],
    backward: Sequence[bool],
    batch_first: bool,
) -> tuple[Array, ...]:
    def time_first(array: Array) -> Array:
        return array.swapaxes(0, 1) if batch_first else array

    x = time_first(x)
    (steps, batch, features), size, directions = x.shape, r.shape[-1], len(cells)
    initial = [
        np.zeros((directions, batch, size), x.dtype) if state is None else time_first(state)
        for state in (initial_hidden, initial_cell)[: kind.states]
    ]
    width = kind.gates * size
    bias = np.zeros((directions, 2 * width), x.dtype) if bias is None else bias
    lengths = np.full(batch, steps) if lengths is None else checked(lengths, steps + 1, 0)
    _check_shape("W", w, directions, width, features)
    _check_shape("R", r, directions, width, size)
    _check_shape("B", bias, directions, 2 * width)
    _check_shape("sequence_lens", lengths, batch)
    for state in initial:
        _check_shape("an initial state", state, directions, batch, size)
    y, finals = np.zeros((steps, directions, batch, size), x.dtype), []
    for index, cell in enumerate(cells):
        order: Any = (reversed_times(steps, lengths), np.arange(batch)) if backward[index] else ...
        rows = x[order].reshape(steps * batch, features)
        gates = blocked_product(rows, w[index].T) + bias[index, :width]
        peeps = None if peepholes is None else peepholes[index].reshape(3, size)
        step = partial(kind.step, cell, weights=_Weights(r[index].T, bias[index, width:], peeps))
        start = tuple(state[index] for state in initial)
        finals.append(_sweep(step, gates.reshape(steps, batch, width), start, lengths, y[:, index]))
        y[:, index] = y[:, index][order]
    states = (time_first(np.stack(column)) for column in zip(*finals, strict=True))
    return y.transpose(2, 0, 1, 3) if batch_first else y, *states


def _sweep(
    step: Callable[[Array, State], State], gates: Array, state: State, lengths: Array, y: Array
) -> State:
    """Fill `y`, and return the last state of each sequence. That of an empty one is zero."""
    shortest, run = lengths.min(initial=len(gates)), current_run()
    for time in range(lengths.max(initial=0)):
        if run is not None:
            run.check_cancelled()
        new = step(gates[time], state)
        if time < shortest:
            y[time], state = new[0], new
        else:
            is_active = (time < lengths)[:, None]
            y[time] = np.where(is_active, new[0], 0)
            state = tuple(np.where(is_active, *pair) for pair in zip(new, state, strict=True))
    return tuple(np.where(lengths[:, None] > 0, part, 0) for part in state)


def _check_shape(name: str, array: Array, *shape: int) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has the shape {list(array.shape)}, and needs {list(shape)}")

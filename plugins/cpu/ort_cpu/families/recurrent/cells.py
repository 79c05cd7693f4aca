"""The cells of LSTM, GRU and RNN, as expressions."""

from __future__ import annotations

from dataclasses import dataclass

from ort_core.provider import Expr
from ort_core.provider import expr as e
from ort_core.provider.elementwise import sigmoid
from ort_cpu.codegen.values import F32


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


def _inputs(gates: int) -> tuple[list[Expr], list[Expr], Expr, Expr]:
    *products, hidden, memory = (e.variable(number, F32) for number in range(2 * gates + 2))
    return products[:gates], products[gates:], hidden, memory


def _lstm() -> tuple[Stage, ...]:
    recurrent, given, _, memory = _inputs(4)
    entry, exit_, forget, candidate = map(e.add, recurrent, given)
    memory = sigmoid(forget) * memory + sigmoid(entry) * e.tanh(candidate)
    return (Stage(4, sigmoid(exit_) * e.tanh(memory), memory),)


def gru() -> tuple[Stage, ...]:
    recurrent, given, hidden, bias = _inputs(3)
    update, reset = (sigmoid(recurrent[gate] + given[gate]) for gate in (0, 1))
    candidate = e.tanh(given[2] + reset * (recurrent[2] + bias))
    return (Stage(3, (1 - update) * candidate + update * hidden, bias),)


def gru_that_resets_first() -> tuple[Stage, ...]:
    recurrent, given, hidden, _ = _inputs(2)
    update, reset = map(sigmoid, map(e.add, recurrent, given))
    first = Stage(2, reset * hidden, update)
    recurrent, given, hidden, update = _inputs(1)
    return first, Stage(1, (1 - update) * e.tanh(recurrent[0] + given[0]) + update * hidden, update)


def _rnn() -> tuple[Stage, ...]:
    (recurrent,), (given,), _, memory = _inputs(1)
    return (Stage(1, e.tanh(recurrent + given), memory),)


CELLS = {
    "LSTM": (_lstm, ("Sigmoid", "Tanh", "Tanh")),
    "GRU": (gru, ("Sigmoid", "Tanh")),
    "RNN": (_rnn, ("Tanh",)),
}

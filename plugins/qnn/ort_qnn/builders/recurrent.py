"""LSTM and GRU, as one QNN op for each time step and direction."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_qnn.builders.padding import padded
from ort_qnn.builders.registry import ops
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Op, Parameter, Tensor

_Cell = Callable[[Tensor, Sequence[Tensor]], Sequence[Tensor]]
"""Takes one step's input and the states, and returns the new states, the hidden one first."""


@ops.lowering("LSTM", since=7)
def lstm(
    g: Emitter,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    node: Node,
) -> list[Tensor]:
    _check_plain(x, node.attributes, ["sigmoid", "tanh", "tanh"])
    b = b or g.constant(np.zeros((r.shape[0], 8 * r.shape[2])), x)

    def cell_for(direction: int) -> _Cell:
        wi, wo, wf, wc = _gates(g, w, direction, 4)
        ri, ro, rf, rc = _gates(g, r, direction, 4)
        biases = _gates(g, b, direction, 8)
        bi, bo, bf, bc = (
            g.binary("Add", *pair) for pair in zip(biases[:4], biases[4:], strict=True)
        )
        pi, po, pf = _gates(g, peepholes, direction, 3) if peepholes else [None] * 3

        def step(x: Tensor, states: Sequence[Tensor]) -> Sequence[Tensor]:
            unused = [None] * 4  # the weights of layer normalization
            gates = wf, wc, wo, rf, rc, ro, bf, bc, bo
            inputs = x, *gates, *states, *unused, wi, ri, pi, pf, po, bi
            outputs = tuple(Tensor(x.dtype, states[0].shape) for _ in range(3))
            g.add(Op("Lstm", (*inputs, None, None), outputs, {"direction": 0}, g.origin))
            return outputs[:2]

        return step

    return _unrolled(g, x, r.shape[2], lengths, [hidden, cell], cell_for, node.attributes)


@ops.lowering("GRU", since=7)
def gru(
    g: Emitter,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    linear_before_reset: int,
    node: Node,
    backend: str,
) -> list[Tensor]:
    _check_plain(x, node.attributes, ["sigmoid", "tanh"])
    b = b or g.constant(np.zeros((r.shape[0], 6 * r.shape[2])), x)
    parameters: dict[str, Parameter] = {
        "direction": 0,
        "linear_before_reset": int(bool(linear_before_reset)),
        "time_major": backend == "htp",  # it and the CPU back end each get only one form right
    }

    def cell_for(direction: int) -> _Cell:
        weights = [
            *_gates(g, w, direction, 3),
            *_gates(g, r, direction, 3),
            *_gates(g, b, direction, 6),
        ]

        def step(x: Tensor, states: Sequence[Tensor]) -> Sequence[Tensor]:
            state = g.with_rank(states[0], 3)
            start = (1, x.shape[0]) if parameters["time_major"] else (x.shape[0], 1)
            inputs = g.reshape(x, (*start, x.shape[1])), *weights, state
            outputs = Tensor(x.dtype, (*start, r.shape[2])), Tensor(x.dtype, state.shape)
            g.add(Op("Gru", inputs, outputs, parameters, g.origin))
            return [g.reshape(outputs[0], states[0].shape)]

        return step

    return _unrolled(g, x, r.shape[2], lengths, [hidden], cell_for, node.attributes)


def _check_plain(x: Tensor, attributes: Mapping[str, Any], activations: list[str]) -> None:
    given = [name.lower() for name in attributes.get("activations") or ()]
    if given not in ([], activations, activations * 2):
        raise Unsupported(f"QNN's cell has only the activations {', '.join(activations)}")
    if attributes.get("clip") or attributes.get("input_forget"):
        raise Unsupported("QNN's cell has neither clip nor input_forget")
    if x.encoding:
        raise Unsupported("the model gives no quantization for the gates")


def _gates(g: Emitter, weights: Tensor, direction: int, count: int) -> list[Tensor]:
    size = weights.shape[1] // count
    spans = (
        {0: range(direction, direction + 1), 1: range(i * size, (i + 1) * size)}
        for i in range(count)
    )
    return [g.reshape(g.slice(weights, span), (size, *weights.shape[2:])) for span in spans]


def _step_count(lengths: Tensor | None, longest: int) -> int:
    if lengths is None:
        return longest
    if lengths.data is None or len(set(lengths.data.tolist())) > 1:
        raise Unsupported("QNN cannot honour sequence_lens unless they are constant and all equal")
    if not 0 < lengths.data[0] <= longest:
        raise Unsupported(f"sequence_lens must lie between 1 and {longest}")
    return int(lengths.data[0])


def _unrolled(
    g: Emitter,
    x: Tensor,
    size: int,
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    cell_for: Callable[[int], _Cell],
    attributes: Mapping[str, Any],
) -> list[Tensor]:
    """All the hidden states, and then the last value of each state."""
    is_batch_first = attributes.get("layout", 0)
    if is_batch_first:
        x, initial = g.move_axis(x, 0, 1), [state and g.move_axis(state, 0, 1) for state in initial]
    longest, batch, _ = x.shape
    steps = _step_count(lengths, longest)
    orders = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[attributes["direction"]]
    zeros = g.constant(np.zeros((len(orders), batch, size)), x)
    inputs = [_item(g, x, time) for time in range(steps)]
    sequences, finals = [], []
    for direction, order in enumerate(orders):
        cell, history = cell_for(direction), []
        states: Sequence[Tensor] = [_item(g, state or zeros, direction) for state in initial]
        for step_input in inputs[::order]:
            states = cell(step_input, states)
            history.append(g.with_rank(states[0], 4))
        sequences.append(g.concat(history[::order], 0))
        finals.append([g.with_rank(state, 3) for state in states])
    y = padded(g, g.concat(sequences, 1), [(0, longest - steps), *[(0, 0)] * 3])
    last = [g.concat(parts, 0) for parts in zip(*finals, strict=True)]
    return [g.move_axis(result, -2, 0) if is_batch_first else result for result in (y, *last)]


def _item(g: Emitter, x: Tensor, index: int) -> Tensor:
    return g.reshape(g.slice(x, {0: range(index, index + 1)}), x.shape[1:])

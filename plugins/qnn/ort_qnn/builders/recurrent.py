"""LSTM and GRU, spelled out for each time step. The HTP's own cells have a coarse Tanh."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_qnn.builders.matrices import matmul
from ort_qnn.builders.padding import padded
from ort_qnn.builders.registry import ops
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Tensor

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
        weights, recurrence = _item(g, w, direction), _item(g, r, direction)
        bias = g.binary("Add", *_parts(g, _item(g, b, direction), 2))
        pi, po, pf = _parts(g, _item(g, peepholes, direction), 3) if peepholes else [None] * 3

        def gate(sums: Tensor, peephole: Tensor | None, cell: Tensor) -> Tensor:
            if peephole:
                sums = g.binary("Add", sums, g.binary("Multiply", cell, peephole))
            return _squashed(g, "Sigmoid", sums)

        def step(x: Tensor, states: Sequence[Tensor]) -> Sequence[Tensor]:
            hidden, cell = states
            terms = _linear(g, x, weights, bias), _linear(g, hidden, recurrence)
            i, o, f, c = _parts(g, g.binary("Add", *terms), 4)
            added = g.binary("Multiply", gate(i, pi, cell), _squashed(g, "Tanh", c))
            cell = g.binary("Add", g.binary("Multiply", gate(f, pf, cell), cell), added)
            return g.binary("Multiply", gate(o, po, cell), _squashed(g, "Tanh", cell)), cell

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
) -> list[Tensor]:
    _check_plain(x, node.attributes, ["sigmoid", "tanh"])
    b = b or g.constant(np.zeros((r.shape[0], 6 * r.shape[2])), x)

    def cell_for(direction: int) -> _Cell:
        weights, (rz, rr, rh) = _item(g, w, direction), _parts(g, _item(g, r, direction), 3, 0)
        bias, others = _parts(g, _item(g, b, direction), 2)
        bz, br, bh = _parts(g, others, 3)

        def step(x: Tensor, states: Sequence[Tensor]) -> Sequence[Tensor]:
            (hidden,), (xz, xr, xh) = states, _parts(g, _linear(g, x, weights, bias), 3)
            update = _squashed(g, "Sigmoid", g.binary("Add", xz, _linear(g, hidden, rz, bz)))
            reset = _squashed(g, "Sigmoid", g.binary("Add", xr, _linear(g, hidden, rr, br)))
            if linear_before_reset:
                recalled = g.binary("Multiply", reset, _linear(g, hidden, rh, bh))
            else:
                recalled = _linear(g, g.binary("Multiply", reset, hidden), rh, bh)
            new = _squashed(g, "Tanh", g.binary("Add", xh, recalled))
            kept = g.binary("Multiply", update, g.binary("Subtract", hidden, new))
            return [g.binary("Add", new, kept)]

        return step

    return _unrolled(g, x, r.shape[2], lengths, [hidden], cell_for, node.attributes)


def _check_plain(x: Tensor, attributes: Mapping[str, Any], activations: list[str]) -> None:
    given = [name.lower() for name in attributes.get("activations") or ()]
    if given not in ([], activations, activations * 2):
        raise Unsupported(f"it is built only for the activations {', '.join(activations)}")
    if attributes.get("clip") or attributes.get("input_forget"):
        raise Unsupported("it is built with neither clip nor input_forget")
    if x.encoding:
        raise Unsupported("the model gives no quantization for the gates")


def _parts(g: Emitter, x: Tensor, count: int, axis: int = -1) -> list[Tensor]:
    size = x.shape[axis] // count
    return [g.slice(x, {axis % x.rank: range(i * size, (i + 1) * size)}) for i in range(count)]


def _linear(g: Emitter, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    if weights.data is None:
        return matmul(g, x, g.transpose(weights, (1, 0)), bias)
    y = g.compute("FullyConnected", [x, weights], (x.shape[0], weights.shape[0]))
    return g.binary("Add", y, bias) if bias else y


def _squashed(g: Emitter, op_type: str, x: Tensor) -> Tensor:
    return g.compute(op_type, [x], x.shape)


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

"""AttnLSTM: an LSTM whose input is joined by what its last state read from a memory."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ort_core.provider import Array, BuildContext, Kernel, Node, Unit
from ort_cpu.array.indexing import checked, reversed_times
from ort_cpu.array.matrices import blocked_product
from ort_cpu.array.registry import MICROSOFT, ops


@dataclass(frozen=True)
class _Memory:
    """Bahdanau's attention over [batch, steps, depth], with the weights of one direction."""

    values: Array
    is_held: Array
    keys: Array
    query_weights: Array
    score_weights: Array
    output_weights: Array | None

    def read(self, hidden: Array) -> Any:
        scores = blocked_product(
            np.tanh(self.keys + (blocked_product(hidden, self.query_weights))[:, None]),
            self.score_weights,
        )
        scores = np.where(self.is_held, scores, -np.inf)
        shares = np.exp(scores - scores.max(1, keepdims=True))
        found = (blocked_product((shares / shares.sum(1, keepdims=True))[:, None], self.values))[
            :, 0
        ]
        if self.output_weights is None:
            return found
        return blocked_product(np.hstack([hidden, found]), self.output_weights)


@dataclass(frozen=True)
class _AttentionLstm:
    """`lstm` is the plain op, which is called for one step at a time."""

    lstm: Kernel
    direction: str

    def __call__(self, *inputs: Any) -> tuple[Array, ...]:
        x, w, r, bias, lengths, *initial, peepholes = inputs[:8]
        query_weights, key_weights, score_weights, values = inputs[8:12]
        held, output_weights = (*inputs[12:], None, None)[:2]
        (steps, batch, features), shape = x.shape, (len(r), x.shape[1], r.shape[2])
        lengths = np.full(batch, steps) if lengths is None else checked(lengths, steps + 1, 0)
        size = values.shape[1]
        held = np.full(batch, size) if held is None else checked(held, size + 1, 1)
        y, finals = np.zeros((steps, *shape), x.dtype), np.zeros((2, *shape), x.dtype)
        for index in range(len(r)):
            memory = _Memory(
                values,
                np.arange(size) < held[:, None],
                blocked_product(values, key_weights[index]),
                query_weights[index],
                score_weights[index],
                None if output_weights is None else output_weights[index],
            )
            is_backward = index or self.direction == "reverse"
            order: Any = (reversed_times(steps, lengths), np.arange(batch)) if is_backward else ...
            state, found = initial, np.zeros((batch, w.shape[2] - features), x.dtype)
            for time, row in enumerate(x[order][: lengths.max(initial=0)]):
                joined = np.hstack([row, found])[None]
                _, *state = self.lstm(joined, w, r, bias, None, *state, peepholes)
                is_active, own = time < lengths, np.stack(state)[:, index]
                y[time, index, is_active] = own[0, is_active]
                finals[:, index, is_active] = own[:, is_active]
                found = memory.read(own[0])
            y[:, index] = y[:, index][order]
        return y, *finals


@ops.builder("AttnLSTM", domain=MICROSOFT)
def attention_lstm(node: Node, *, context: BuildContext, direction: str = "forward") -> Kernel:
    for position in range(8, 12):  # optional in the schema, but there is no attention without them
        node.input(position)
    attributes = {**node.attributes, "direction": direction}
    plain = replace(node, op_type="LSTM", domain="", version=14, attributes=attributes)
    return _AttentionLstm(context.build(Unit.of(replace(plain, inputs=node.inputs[:8]))), direction)

"""LinearAttention: each head keeps a matrix, which tokens write by key and read by query."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array, Node
from ort_cpu.array.registry import ops


@dataclass(frozen=True)
class LinearAttention:
    """A key head serves some state heads, or a state head some query heads."""

    query_heads: int
    key_heads: int
    state_heads: int
    scale: float
    keeps_history: bool

    @staticmethod
    def of(node: Node) -> LinearAttention:
        given, keeps_history = node.attributes, any(value.name for value in node.outputs[2:])
        rule = given["update_rule"]
        gates = [node.optional_input(position) is not None for position in (4, 5)]
        if rule not in _GATES or gates != _GATES[rule]:
            raise ValueError(f"decay and beta are not given as the update_rule {rule!r} needs them")
        heads = given["q_num_heads"], given["kv_num_heads"]
        return LinearAttention(
            *heads, given.get("v_num_heads") or heads[1], given["scale"], keeps_history
        )

    def __call__(
        self,
        query: Array,
        key: Array,
        value: Array,
        past: Array | None = None,
        decay: Array | None = None,
        beta: Array | None = None,
    ) -> tuple[Array, ...]:
        (batch, length, _), heads = query.shape, self.state_heads
        depth, width = key.shape[2] // self.key_heads, value.shape[2] // heads

        def by_head(x: Array, count: int, size: int) -> Array:
            """[length, batch, state heads, some, size]."""
            split = x.astype(np.float32).reshape(
                batch, length, count, x.shape[2] // count // size, size
            )
            return split.swapaxes(0, 1).repeat(heads // count, 2)

        q, k = (by_head(x, self.key_heads, depth) for x in (query, key))
        v = by_head(value, heads, width)
        kept = None if decay is None else np.exp(by_head(decay, heads, 1))
        rates = None if beta is None else by_head(beta, beta.shape[2], 1)
        state = np.zeros((batch, heads, depth, width), np.float32)
        if past is not None:
            state += past.astype(np.float32)
        state_dtype = (query if past is None else past).dtype
        y = np.empty((batch, length, heads, q.shape[3], width), np.float32)
        history = np.empty((batch, length * self.keeps_history, *state.shape[1:]), state_dtype)
        for time in range(length):
            if kept is not None:
                state *= kept[time]
            update = v[time] if rates is None else rates[time] * (v[time] - k[time] @ state)
            state += k[time].mT * update
            y[:, time] = q[time] @ state
            if self.keeps_history:
                history[:, time] = state
        y *= self.scale or depth**-0.5
        output = y.reshape(batch, length, heads * q.shape[3] * width).astype(query.dtype)
        return output, state.astype(state_dtype, copy=False), history


_GATES = {
    "linear": [False, False],
    "gated": [True, False],
    "delta": [False, True],
    "gated_delta": [True, True],
}


@ops.builder("LinearAttention")
def linear_attention(node: Node) -> LinearAttention:
    return LinearAttention.of(node)

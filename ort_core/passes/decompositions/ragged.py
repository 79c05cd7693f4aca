"""Recurrent layers over requests of several lengths, whose tokens lie end to end.

The requests become the rows of a batch, padded with zeros, for the ops that ONNX has for those.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Node, Value
from ort_core.passes.decompositions.gated import standard_op
from ort_core.passes.decompositions.shorthand import (
    cast,
    channels_at_end,
    channels_first,
    counting,
    integers,
    is_wanted,
    plus,
    reshaped,
    size_of,
    sliced,
    split_last,
    times,
    unsqueezed,
)
from ort_core.passes.decompositions.table import MICROSOFT, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


@dataclass(frozen=True)
class _Batch:
    """`positions` [rows, length] has each step's token, or is None if all rows are full."""

    g: GraphBuilder
    lengths: Value
    length: Value
    positions: Value | None = None

    @staticmethod
    def even(g: GraphBuilder, tokens: Value, rows: Value) -> _Batch:
        length = g.op("Div", tokens, rows)
        return _Batch(g, g.op("Expand", length, rows), length)

    @staticmethod
    def ragged(g: GraphBuilder, offsets: Value) -> _Batch:
        offsets = cast(g, offsets, np.int64)
        starts = sliced(g, offsets, 0, 0, -1)
        lengths = g.op("Sub", sliced(g, offsets, 0, 1, size_of(g, offsets, 0)), starts)
        length = g.op("ReduceMax", lengths)
        return _Batch(g, lengths, length, plus(g, unsqueezed(g, starts, 1), counting(g, length)))

    def is_within(self, lengths: Value, steps: Value) -> Value:
        """[rows, steps]."""
        return self.g.op("Less", counting(self.g, steps), unsqueezed(self.g, lengths, 1))

    def rows(self, x: Value) -> Value:
        """From [tokens, width] to [rows, length, width]."""
        g = self.g
        if self.positions is None:
            return reshaped(g, x, size_of(g, self.lengths, 0), self.length, size_of(g, x, 1))
        is_token = self.is_within(self.lengths, self.length)
        taken = g.op("Gather", x, g.op("Where", is_token, self.positions, integers(g, 0)))
        return g.op("Where", unsqueezed(g, is_token, 2), taken, g.constant(0, like=x))

    def tokens(self, y: Value, *shape: int | Value) -> Value:
        """The reverse of `rows`, in the given shape."""
        g = self.g
        if self.positions is not None:
            is_token = reshaped(g, self.is_within(self.lengths, self.length), -1)
            y = g.op("Compress", g.op("Flatten", y, axis=2), is_token, axis=0)
        return reshaped(g, y, *shape)

    def captured(self, y: Value, counts: Value, capacity: int) -> Value:
        """[rows, capacity, width]: the first `counts` steps of each row, and then zeros."""
        g = self.g
        missing = g.op("Sub", integers(g, capacity), size_of(g, y, 1))
        y = g.op("Pad", y, integers(g, 0, missing), None, integers(g, 1))
        counts = g.op("Min", cast(g, counts, np.int64), self.lengths)
        is_kept = unsqueezed(g, self.is_within(counts, integers(g, capacity)), 2)
        return g.op("Where", is_kept, y, g.constant(0, like=y))


@decompositions.register("VarlenCausalConvWithState", domain=MICROSOFT)
def causal_convolution(
    g: GraphBuilder,
    x: Value,
    w: Value,
    offsets: Value,
    bias: Value | None,
    state: Value,
    counts: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    state_update_capacity: int = 0,
) -> list[Value]:
    batch = _Batch.ragged(g, offsets)
    rows = batch.rows(x)
    planes = channels_first(g, rows, 3)
    operands = planes, w, bias, state
    y, _ = standard_op(
        g, "CausalConvWithState", *operands, activation=activation, dilation=dilation
    )
    last = plus(g, unsqueezed(g, batch.lengths, 1, 2), counting(g, size_of(g, state, 2)))
    last = g.op("Expand", last, g.op("Shape", state))
    return [
        batch.tokens(channels_at_end(g, y, 3), g.op("Shape", x)),
        g.op("GatherElements", g.op("Concat", state, planes, axis=2), last, axis=2),
        batch.captured(rows, counts or integers(g, 0), state_update_capacity),
    ]


@dataclass(frozen=True)
class _Heads:
    """The counts of the heads of keys and of values, and their sizes."""

    keys: int
    depth: int
    values: int
    width: int

    @staticmethod
    def of(query: Value, value: Value | None, state: Value | None) -> _Heads:
        if value is not None:
            return _Heads(*_last_sizes(query, 2), *_last_sizes(value, 2))
        if state is None:
            raise ValueError("packed queries, keys and values need an initial_state")
        (packed,), (values, width, depth) = _last_sizes(query, 1), _last_sizes(state, 3)
        return _Heads((packed - values * width) // (2 * depth), depth, values, width)


def _last_sizes(x: Value, count: int) -> list[int]:
    sizes = [size for size in x.shape[-count:] if isinstance(size, int) and size]
    if len(sizes) < count:
        raise Unsupported(f"the counts and sizes of the heads of {x.name!r} are not fixed")
    return sizes


@decompositions.register("GatedDeltaNet", domain=MICROSOFT)
def gated_delta_net(
    g: GraphBuilder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    offsets: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    state: Value | None = None,
    a_log: Value | None = None,
    dt_bias: Value | None = None,
    counts: Value | None = None,
    is_capturing: Value | None = None,
    *,
    node: Node,
    update_rule: str = "gated_delta",
    beta_activation: str = "none",
    qk_l2_norm: int = 0,
    scale: float = 0.0,
    state_update_capacity: int = 0,
) -> list[Value | None]:
    heads, token_axes = _Heads.of(query, value, state), query.rank - (2 if key else 1)
    q, k, v, decay, beta = (
        x and g.op("Flatten", cast(g, x, np.float32), axis=token_axes)
        for x in (query, key, value, decay, beta)
    )
    assert q is not None
    if k is None or v is None:
        sizes = integers(g, *[heads.keys * heads.depth] * 2, heads.values * heads.width)
        q, k, v = g.ops("Split", q, sizes, outputs=3, axis=1)
    if qk_l2_norm:
        is_kimi = node.attributes.get("gate_activation") in ("sigmoid", "kda")
        q, k = (_unit_heads(g, x, heads, 1e-6 if is_kimi else 1e-12) for x in (q, k))
    decay = decay and _log_decay(g, node, decay, a_log, dt_bias, heads)
    beta = beta and (g.op("Sigmoid", beta) if beta_activation == "sigmoid" else beta)
    if offsets is not None:
        batch = _Batch.ragged(g, offsets)
    elif token_axes == 2 or state:
        batch = _Batch.even(g, size_of(g, q, 0), size_of(g, state or query, 0))
    else:
        raise ValueError("it needs cu_seqlens or an initial_state, to tell the batch size")
    steps = [x and batch.rows(x) for x in (q, k, v, decay, beta)]
    past = state and g.op("Transpose", state, perm=(0, 1, 3, 2))
    form = {"q_num_heads": heads.keys, "kv_num_heads": heads.keys, "v_num_heads": heads.values}
    attend = partial(standard_op, g, "LinearAttention", update_rule=update_rule, **form)
    y, present = attend(*steps[:3], past, *steps[3:], scale=scale)
    y = batch.tokens(y, g.op("Shape", query, end=token_axes), heads.values, heads.width)
    results = [g.op("CastLike", y, query), g.op("Transpose", present, perm=(0, 1, 3, 2))]
    if not is_wanted(node, 2):
        return [*results]
    counts = counts or g.constant([0], np.int32)
    if is_capturing is not None:
        counts = g.op("Where", cast(g, is_capturing, bool), counts, g.constant(0, like=counts))
    first = [x and sliced(g, x, 1, 0, state_update_capacity) for x in steps]
    _, _, states = attend(*first[:3], past, *first[3:], outputs=3)
    factors = _transitions(g, heads, past, states, *first[1:])
    parts = (g.op("Flatten", batch.captured(x, counts, state_update_capacity)) for x in factors)
    return [*results, g.op("Concat", *parts, axis=1)]


def _unit_heads(g: GraphBuilder, x: Value, heads: _Heads, epsilon: float) -> Value:
    split = split_last(g, x, heads.keys)
    squares = plus(g, g.op("ReduceSumSquare", split, integers(g, -1)), g.constant(epsilon, like=x))
    return g.op("Flatten", g.op("Div", split, g.op("Sqrt", squares)))


def _log_decay(
    g: GraphBuilder, node: Node, x: Value, a_log: Value | None, bias: Value | None, heads: _Heads
) -> Value:
    if (activation := node.attributes.get("gate_activation", "none")) == "none":
        return x
    if a_log is None or activation not in ("softplus", "qwen", "sigmoid", "kda"):
        raise ValueError(f"the gate_activation {activation!r} is unknown, or lacks a_log")
    x = plus(g, split_last(g, x, heads.values), bias and reshaped(g, bias, heads.values, -1))
    rate = g.op("Exp", reshaped(g, a_log, heads.values, 1))
    if activation in ("softplus", "qwen"):
        return g.op("Flatten", g.op("Mul", g.op("Neg", rate), g.op("Softplus", x)))
    gate = g.op("Sigmoid", g.op("Mul", rate, x))
    return g.op("Flatten", times(g, gate, node.attributes.get("gate_lower_bound", -5.0)))


def _transitions(
    g: GraphBuilder, heads: _Heads, past: Value | None, states: Value, *steps: Any
) -> list[Value]:
    """Each step's decay, key and delta, which make its state from the one before."""
    key, value, decay, beta = steps
    steps_shape = g.op("Shape", key, end=2)
    zeros = g.op("ConstantOfShape", integers(g, steps_shape, heads.values))
    kept = g.op("Exp", decay or zeros)
    if beta is None:
        return [kept, key, value]
    before = g.op("Pad", states, integers(g, 1, -1), None, integers(g, 1))
    if past is not None:
        is_first = g.op("Equal", counting(g, size_of(g, key, 1)), integers(g, 0))
        before = g.op("Where", unsqueezed(g, is_first, 1, 2, 3), unsqueezed(g, past, 1), before)
    owners = g.constant(np.arange(heads.values) * heads.keys // heads.values)
    keys = g.op("Gather", split_last(g, key, heads.keys), owners, axis=2)
    probes = unsqueezed(g, g.op("Mul", keys, split_last(g, kept, heads.values)), 3)
    recalled = g.op("Squeeze", g.op("MatMul", probes, before), integers(g, 3))
    errors = g.op("Sub", split_last(g, value, heads.values), recalled)
    deltas = g.op("Mul", errors, unsqueezed(g, beta, 3))
    return [kept, key, reshaped(g, deltas, g.op("Shape", value))]

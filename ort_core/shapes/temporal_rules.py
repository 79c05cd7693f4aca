"""Shape rules for ops along time: recurrent layers, attention and Fourier transforms."""

from __future__ import annotations

from ort_core.errors import Unsupported
from ort_core.graph.dims import Dim, Shape, min_dim
from ort_core.graph.nodes import Value
from ort_core.graph.types import TensorType
from ort_core.shapes.inference import (
    Inference,
    fixed_integers,
    is_known,
    normal_axis,
    shape_rules,
    with_dim,
)

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@shape_rules.register(*_GATES, since=7)
def recurrent(
    infer: Inference,
    x: Value,
    w: Value,
    r: Value,
    *others: Value | None,
    direction: str,
    layout: int = 0,
) -> list[Shape]:
    if (x.rank, r.rank) != (3, 3):
        raise ValueError(f"X and R have the ranks {x.rank} and {r.rank}, and need 3")
    steps, batch = x.shape[1::-1] if layout else x.shape[:2]
    directions, size = 2 if direction == "bidirectional" else 1, r.shape[2]
    width = _GATES[infer.node.op_type] * size
    state = (batch, directions, size) if layout else (directions, batch, size)
    needed: dict[str, Shape] = {
        "W": (directions, width, x.shape[2]),
        "R": (directions, width, size),
        "B": (directions, 2 * width),
        "sequence_lens": (batch,),
        "initial_h": state,
        "initial_c": state,
        "P": (directions, 3 * size),
    }
    for value, (name, shape) in zip((w, r, *others), needed.items(), strict=False):
        if value is not None:
            infer.same_shape(value.shape, shape, name)
    y = (batch, steps, directions, size) if layout else (steps, directions, batch, size)
    return [y, state, state]


@shape_rules.register("Attention", since=23)
def attention(
    infer: Inference,
    query: Value,
    key: Value,
    value: Value,
    *_: Value | None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> list[TensorType]:
    q = _by_head(query, q_num_heads)
    k = _by_head(key, kv_num_heads)
    v = _by_head(value, kv_num_heads)
    batch = infer.broadcast(q[:1], k[:1], v[:1])[0]
    past_key, past_value = infer.node.optional_input(4), infer.node.optional_input(5)
    k, v = (
        with_dim(new, 2, _by_head(past, 0)[2] + new[2]) if past else new
        for new, past in ((k, past_key), (v, past_value))
    )
    y = (batch, *q[1:3], v[3]) if query.rank == 4 else (batch, q[2], q[1] * v[3])
    return [
        TensorType(query.dtype, y),
        TensorType(key.dtype, k),
        TensorType(value.dtype, v),
        TensorType(query.dtype, (batch, *q[1:3], k[2])),
    ]


@shape_rules.register("DotProductAttention", domain="ort_core")
def dot_product_attention(
    infer: Inference, query: Value, key: Value, value: Value, *masks: Value | None
) -> Shape:
    q, k, v = (_by_head(x, 0) for x in (query, key, value))
    batch = infer.broadcast(q[:1], k[:1], v[:1])[0]
    infer.equal(q[3], k[3], "the sizes of the query's and the key's heads")
    infer.same_shape(v[1:3], k[1:3], "the value's heads and length")
    if q[1] != k[1]:
        infer.at_least(k[1], 1, "the key has no heads")
        infer.equal(q[1] % k[1], 0, "the query's heads, modulo the key's, and what they must be")
    for mask in masks:
        if mask and mask.has_shape:
            infer.broadcast_to(mask.shape, (batch, *q[1:3], k[2]), "the mask")
    return batch, *q[1:3], v[3]


def _by_head(x: Value, heads: int) -> Shape:
    """The shape as (batch, heads, length, head size)."""
    if x.rank == 4:
        return x.shape
    if x.rank != 3 or heads < 1:
        raise ValueError(f"{x.name!r} needs rank 4, or rank 3 and a number of heads")
    return x.shape[0], heads, x.shape[1], x.shape[2] // heads


@shape_rules.register("LinearAttention")
def linear_attention(
    infer: Inference,
    query: Value,
    key: Value,
    value: Value,
    past: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
) -> list[TensorType]:
    heads = v_num_heads or kv_num_heads
    if min(q_num_heads, kv_num_heads, heads) < 1 or (
        q_num_heads % kv_num_heads or heads % kv_num_heads
    ):
        raise ValueError("the numbers of heads must be positive multiples of kv_num_heads")
    if v_num_heads and q_num_heads != kv_num_heads:
        raise ValueError("with v_num_heads, q_num_heads must equal kv_num_heads")
    if query.rank != 3:
        raise ValueError(f"the query has rank {query.rank}, not 3")
    tokens = {"key": key, "value": value, "decay": decay, "beta": beta}
    for name, x in tokens.items():
        if x is not None:
            infer.same_shape(x.shape[:-1], query.shape[:2], name)
    batch, length, _ = query.shape
    depth = key.shape[2] // kv_num_heads
    width = value.shape[2] // heads
    infer.at_least(min_dim(depth, width), 1, "its heads are empty")
    for x, size in (
        (query, q_num_heads * depth),
        (key, kv_num_heads * depth),
        (value, heads * width),
    ):
        infer.equal(x.shape[2], size, "the width of an input and of its heads")
    for gate, size, other in ((decay, heads, heads * depth), (beta, heads, 1)):
        if gate is not None:
            infer.either(gate.shape[2], size, other, "a gate has the width {}, not {} or {}")
    state = (batch, heads, depth, width)
    if past is not None:
        infer.same_shape(past.shape, state, "past_state")
    return [
        TensorType(query.dtype, (batch, length, max(heads, q_num_heads) * width)),
        TensorType((past or query).dtype, state),
        TensorType((past or query).dtype, (batch, length, *state[1:])),
    ]


@shape_rules.register("STFT")
def stft(
    infer: Inference,
    signal: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int,
) -> Shape:
    if signal.rank not in (2, 3) or (window and window.rank != 1):
        raise ValueError("the signal needs rank 2 or 3, and the window rank 1")
    batch, samples = signal.shape[:2]
    if length and not window and not is_known(length):
        return batch, infer.fresh(), infer.fresh(), 2
    size: Dim = window.shape[0] if window else length.integers[0] if length else samples
    if length and is_known(length):
        size = infer.equal(size, length.integers[0], "the lengths of the window and the frame")
    infer.at_least(samples, size, "a frame of {} is longer than the signal of {}", size, samples)
    frames = infer.fresh()
    if step.constant is not None:
        (hop,) = fixed_integers(step)
        infer.at_least(hop, 1, "the step is {}", hop)
        frames = (samples - size) // hop + 1
    return batch, frames, size // 2 + 1 if onesided else size, 2


@shape_rules.register("DFT", since=20)
def dft(
    infer: Inference,
    x: Value,
    length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Shape:
    along = normal_axis((fixed_integers(axis) or [-2])[0], x.rank)
    if along == x.rank - 1:
        raise Unsupported("the last axis is no signal")
    is_real = bool(inverse and onesided)
    (size,) = (
        infer.sizes(length) if length else [2 * (x.shape[along] - 1) if is_real else x.shape[along]]
    )
    bins = size // 2 + 1 if onesided and not inverse and (not length or is_known(length)) else size
    return (*with_dim(x.shape, along, bins)[:-1], 1 if is_real else 2)

"""The com.microsoft ops of quantized language models."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ort_core.provider import Expr, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.shapes import Shape
from ort_cpu.array.contrib.blocks import MICROSOFT, block_weights, unpack_bits
from ort_cpu.codegen.values import F32, I64, U8
from ort_cpu.kernels.blocks import BLOCK_TRAILER
from ort_cpu.translation.movement import take
from ort_cpu.translation.products import dense
from ort_cpu.translation.translator import Translator, translations

_INT8_ACCURACY = 4
_BLOCK_SIZES = (16, 32, 64, 128, 256)
_GQA_ATTRIBUTES = {
    "num_heads",
    "kv_num_heads",
    "scale",
    "local_window_size",
    "do_rotary",
    "rotary_interleaved",
}


@translations.register("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    t: Translator,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    if a.dtype != F32 or groups or bits not in (2, 4, 8):
        raise Unsupported("it does not take float32, or its rows are permuted")
    zeros = zero_points.array if zero_points else None
    weights = block_weights(
        b.array, scales.array, zeros, K=K, N=N, block_size=block_size, bits=bits
    )
    if weights.zeros.dtype != U8 or block_size not in _BLOCK_SIZES:
        y = dense(t, a, weights.dequantized().T)
    else:
        if accuracy_level == _INT8_ACCURACY:
            if K % block_size:
                a = t.pad(a, [*[(0, 0)] * (a.rank - 1), (0, -K % block_size)], t.constant(0, F32))
            shape = (*a.shape[:-1], math.ceil(K / block_size) * (block_size + BLOCK_TRAILER))
            a = t.node("BlockQuantize", [a], U8, shape, size=block_size)
        y = t.node("BlockDense", [a], F32, t.shape, weights=weights)
    return t.loop(e.add, y, t.reshape(bias, (N,))) if bias else y


@translations.register("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    t: Translator,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    is_packed, width = data.dtype == U8, t.shape[-1]
    is_table = data.rank == 2 and gather_axis in (0, -2) and quantize_axis in (1, -1)
    if (
        not is_table
        or bits not in (4, 8)
        or scales.shape != (data.shape[0], width // block_size)
        or width % block_size != 0
    ):
        raise Unsupported("it does not take rows of whole blocks")
    parts, blocks = 8 // bits if is_packed else 1, scales.fixed_shape[1]
    zeros = t.constant(is_packed << bits - 1, F32)
    if zero_points is not None:
        unpacked = unpack_bits(zero_points.array, bits) if is_packed else zero_points.array
        zeros = t.constant(unpacked[:, :blocks].astype(np.int16).reshape(scales.fixed_shape))

    def rows(table: Value, size: int) -> Value:
        if not table.rank:
            return table
        return t.reshape(take(t, table, indices, 0), (*indices.shape, blocks, size))

    levels = rows(
        data if is_packed else t.constant(data.array.astype(np.int8)), block_size // parts
    )
    if parts == 2:
        halves = t.loop(lambda x: x & 15, levels), t.loop(lambda x: x / 16, levels)
        pairs = t.loop(
            lambda low, high: low.astype(np.uint16) + high.astype(np.uint16) * 256, *halves
        )
        levels = t.node("Bytes", [pairs], U8, (*indices.shape, blocks, block_size))

    def dequantize(x: Expr, zero: Expr, scale: Expr) -> Expr:
        return ((x.astype(F32) - zero.astype(F32)) * scale.astype(F32)).astype(scales.dtype)

    return t.reshape(t.loop(dequantize, levels, rows(zeros, 1), rows(scales, 1)), t.shape)


@translations.register("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    t: Translator,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value,
    past_value: Value,
    last_positions: Value,
    _total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    heads, shared = attributes["num_heads"], attributes["kv_num_heads"]
    others = {name: given for name, given in attributes.items() if name not in _GQA_ATTRIBUTES}
    if any(given not in ((1,) if name == "causal" else (0, -1)) for name, given in others.items()):
        raise Unsupported("it has an attribute that is not the default")
    (batch, length, _), size = query.shape, query.shape[2] // (heads if key else heads + 2 * shared)
    if query.dtype != F32 or not isinstance(size, int) or len(t.source.outputs) != 3:
        raise Unsupported("it does not take float32 heads of a fixed size, or returns no cache")
    capacity = t.source.outputs[1].shape[2]

    def split(x: Value, count: int) -> Value:
        return t.reshape(x, (batch, length, count, size))

    ends = t.loop(lambda last: last.astype(I64) + 1, t.reshape(last_positions, (batch, 1)))
    steps = t.counter(0, length), t.counter(length)
    positions = t.loop(
        lambda end, step, n: e.maximum(end - n, 0) + step, ends, *steps, shape=(batch, length)
    )

    def rotated(x: Value) -> Value:
        if not attributes.get("do_rotary"):
            return x
        if cos is None or sin is None or cos.rank != 2 or cos.shape != sin.shape:
            raise Unsupported("its rotary tables are missing")
        cosines, sines = (take(t, table, positions, 0) for table in (cos, sin))
        return rotate(t, x, cosines, sines, bool(attributes.get("rotary_interleaved")))

    if key is None or value is None:
        packed = split(query, heads + 2 * shared)
        turned, v = (
            rotated(t.slice(packed, 2, 0, heads + shared)),
            t.slice(packed, 2, heads + shared, shared),
        )
        q, k = t.slice(turned, 2, 0, heads), t.slice(turned, 2, heads, shared)
    elif key.shape[1] == length:
        q, k, v = rotated(split(query, heads)), rotated(split(key, shared)), split(value, shared)
    else:
        raise Unsupported("it has fewer new keys than queries")
    caches = [
        t.node(
            "ExtendCache",
            [past, t.transpose(new, (0, 2, 1, 3)), ends],
            F32,
            (batch, shared, capacity, size),
        )
        for past, new in ((past_key, k), (past_value, v))
    ]

    def hidden(position: Expr, end: Expr, key_position: Expr) -> Expr:
        age, window = (
            e.minimum(position, end - 1) - key_position,
            attributes.get("local_window_size", -1),
        )
        is_seen = (age >= 0) & (age < window) if window > 0 else age >= 0
        return e.where(is_seen, e.constant(0, F32), -math.inf)

    rows: Shape = (batch, 1, 1, length, 1)
    ages = t.reshape(positions, rows), t.reshape(ends, (batch, 1, 1, 1, 1)), t.counter(0, capacity)
    mask = t.loop(hidden, *ages, shape=(*rows[:-1], capacity))
    grouped = t.transpose(
        t.reshape(q, (batch, length, shared, heads // shared, size)), (0, 2, 3, 1, 4)
    )
    inputs = [
        grouped,
        *(t.reshape(cache, (batch, shared, 1, capacity, size)) for cache in caches),
        mask,
    ]
    y = t.node("Attention", inputs, F32, grouped.shape, scale=attributes.get("scale") or size**-0.5)
    return [t.reshape(t.transpose(y, (0, 3, 1, 2, 4)), t.shape), *caches]


def rotate(t: Translator, x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """`x` is [batch, length, heads, size], and the tables are [batch, length, half]."""
    (*outer, size), half = x.shape, cos.shape[-1]
    t.require(size, 2 * half, "the rotary tables are wider than a head")
    turning = x if size == 2 * half else t.slice(x, 3, 0, 2 * half)
    pair, angles, axis = ((half, 2), (half, 1), 4) if interleaved else ((2, half), (1, half), 3)
    pairs = t.reshape(turning, (*outer, *pair))
    signs = t.constant(np.array([-1, 1], F32).reshape((2,) if interleaved else (2, 1)))
    tables = (t.reshape(table, (*outer[:2], 1, *angles)) for table in (cos, sin))
    turned = t.loop(
        lambda x, other, sign, cos, sin: x * cos + other * sign * sin,
        pairs,
        t.slice(pairs, axis, 1, 2, -1),
        signs,
        *tables,
    )
    turned = t.reshape(turned, turning.shape)
    return (
        turned if turning is x else t.concat([turned, t.slice(x, 3, 2 * half, size - 2 * half)], 3)
    )

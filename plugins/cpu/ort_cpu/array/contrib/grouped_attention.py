"""GroupQueryAttention: causal attention over a cache, with fewer key heads than query heads."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array, DType
from ort_core.provider.shapes import GroupedAttentionAttributes
from ort_cpu.array.attention import query_blocks
from ort_cpu.array.matrices import blocked_product


@dataclass(frozen=True)
class GroupQueryAttention(GroupedAttentionAttributes):
    """The op as a kernel.

    Row `b` holds `last_positions[b] + 1` tokens after this step, and the new ones are the last
    of them; only a prompt that is padded at its end has fewer than the query's length. The
    present cache is as long as `total_length` or the past one, and is 0 beyond what was written.
    """

    def __call__(
        self,
        query: Array,
        key: Array | None,
        value: Array | None,
        past_key: Array | None,
        past_value: Array | None,
        last_positions: Array,
        total_length: Array,
        cos: Array | None = None,
        sin: Array | None = None,
        position_ids: Array | None = None,
        bias: Array | None = None,
        sinks: Array | None = None,
        _key_scale: None = None,
        _value_scale: None = None,
        query_norm: Array | None = None,
        key_norm: Array | None = None,
        query_lengths: Array | None = None,
    ) -> tuple[Array, ...]:
        q, k, v = self._heads(query, key, value)
        (batch, heads, length, size), total = q.shape, int(total_length.item())
        capacity = max(total, 0 if past_key is None else past_key.shape[2])
        _check_shapes(q, k, v, past_key, past_value)
        ends = last_positions.reshape(batch).astype(np.int64) + 1
        starts = np.maximum(ends - (length if query_lengths is None else query_lengths), 0)
        held = starts if k.shape[2] else ends  # with no new keys, another layer wrote the cache
        _check_lengths(ends, held, k.shape[2], past_key, capacity)
        q = _normalized(q, query_norm, self.q_norm_epsilon or self.qk_norm_epsilon)
        k = _normalized(k, key_norm, self.k_norm_epsilon or self.qk_norm_epsilon)
        if self.do_rotary:
            positions = starts[:, None] + np.arange(length)
            if position_ids is not None:
                is_prompt = total == length and query_lengths is None
                positions = position_ids.flat[0] + positions if is_prompt else position_ids
            q = self._rotated(q, positions, cos, sin)
            k = self._rotated(k, positions[:, : k.shape[2]], cos, sin)
        stored = query.dtype if past_key is None else past_key.dtype
        keys = _extended(past_key, k, held, capacity, stored)
        values = _extended(past_value, v, held, capacity, stored)
        y = np.empty((batch, length, heads, size), np.float32)
        shown = np.zeros((batch, heads, length, total if self.qk_output else 0), np.float32)
        if bias is not None:
            bias = np.broadcast_to(bias, (batch, *bias.shape[1:]))
        for rows, part in query_blocks(batch, length, heads * int(ends.max(initial=1)), size):
            end = ends[rows].max()
            cache = [x[rows, :, :end].astype(np.float32, copy=False) for x in (keys, values)]
            extra = None if bias is None else bias[rows, :, part, :end]
            y[rows, part], scores = self._attend(
                q[rows, :, part], cache, starts[rows] + part.start, ends[rows], extra, sinks
            )
            if self.qk_output:
                shown[rows, :, part, :end] = scores
        output = y.reshape(batch, length, heads * size).astype(query.dtype, copy=False)
        return output, keys, values, shown.astype(query.dtype)

    def _heads(self, query: Array, key: Array | None, value: Array | None) -> list[Array]:
        """Queries, keys and values as float32 [batch, heads, length, size]."""
        counts = self.num_heads, self.kv_num_heads, self.kv_num_heads
        if key is None or value is None:
            edges = np.cumsum(counts[:2]) * (query.shape[2] // sum(counts))
            query, key, value = np.split(query, edges, axis=2)
        size = query.shape[2] // self.num_heads
        return [
            x.reshape(*x.shape[:2], count, size).swapaxes(1, 2).astype(np.float32, copy=False)
            for x, count in zip((query, key, value), counts, strict=True)
        ]

    def _rotated(self, x: Array, positions: Array, cos: Array | None, sin: Array | None) -> Array:
        if cos is None or sin is None:
            raise ValueError("do_rotary is set, but cos_cache or sin_cache is missing")
        if positions.size and not 0 <= positions.min() <= positions.max() < len(cos):
            raise IndexError(f"a position is out of range for a cos_cache of {len(cos)} rows")
        cos, sin = (table[positions][:, None].astype(np.float32) for table in (cos, sin))
        half = cos.shape[-1]
        real, imaginary = np.s_[..., 0:half:1], np.s_[..., half : 2 * half : 1]
        if self.rotary_interleaved:
            real, imaginary = np.s_[..., 0 : 2 * half : 2], np.s_[..., 1 : 2 * half : 2]
        y = x.copy()
        y[real] = x[real] * cos - x[imaginary] * sin
        y[imaginary] = x[imaginary] * cos + x[real] * sin
        return y

    def _attend(
        self,
        q: Array,
        cache: list[Array],
        firsts: Array,
        ends: Array,
        bias: Array | None,
        sinks: Array | None,
    ) -> tuple[Array, Array]:
        """For queries [rows, heads, length, size] from the positions `firsts` on, and keys up to
        `ends`: [rows, length, heads, size], and the scores that `qk_output` asks for.
        """
        (rows, heads, length, size), (k, v), keys = q.shape, cache, cache[0].shape[2]
        scores = (blocked_product(q.reshape(rows, self.kv_num_heads, -1, size), k.mT)).reshape(
            *q.shape[:3], keys
        )
        scores *= self.scale or size**-0.5
        if self.softcap:
            scores = self.softcap * np.tanh(scores / self.softcap)
        if bias is not None:
            scores += bias.astype(np.float32)
        ends = ends.reshape(rows, 1, 1, 1)
        is_seen = is_held = np.arange(keys) < ends
        if self.causal:
            last = np.minimum(firsts.reshape(ends.shape) + np.arange(length)[:, None], ends - 1)
            age = last - np.arange(keys)
            window = self.local_window_size if self.local_window_size > 0 else keys
            is_seen = (age >= 0) & (age < window)
        weights = np.where(is_seen, scores, -np.inf)
        sink = np.float32(0 if self.smooth_softmax == 1 else -np.inf)
        floor = sink if sinks is None else sinks.astype(np.float32).reshape(heads, 1, 1)
        peak = np.maximum(weights.max(-1, keepdims=True), floor)
        weights = np.exp(weights - peak)
        weights /= weights.sum(-1, keepdims=True) + np.exp(floor - peak)
        if not is_held.all():  # a prompt's padding may hold anything
            v = np.where(is_held.mT, v, 0)
        y = (blocked_product(weights.reshape(rows, self.kv_num_heads, -1, keys), v)).reshape(
            q.shape
        )
        return y.swapaxes(1, 2), np.where(is_held, scores, 0) if self.qk_output == 1 else weights


def _check_shapes(
    q: Array, k: Array, v: Array, past_key: Array | None, past_value: Array | None
) -> None:
    if (k.shape, len(k)) != (v.shape, len(q)):
        raise ValueError("the shapes of the query, the key and the value do not fit each other")
    if past_key is not None:
        wanted = (*k.shape[:2], past_key.shape[2], k.shape[3])
        if past_value is None or not past_key.shape == past_value.shape == wanted:
            raise ValueError(f"past_key and past_value must both have the shape {list(wanted)}")


def _check_lengths(ends: Array, held: Array, new: int, past: Array | None, capacity: int) -> None:
    cached = 0 if past is None else past.shape[2]
    if ((ends < 1) | (held > cached) | (np.maximum(held + new, ends) > capacity)).any():
        raise IndexError(
            f"seqlens_k {(ends - 1).tolist()} is out of range for {cached} past tokens, "
            f"{new} new ones and a total length of {capacity}"
        )


def _normalized(x: Array, weight: Array | None, epsilon: float) -> Array:
    if weight is None:
        return x
    rms = np.sqrt(np.square(x).mean(-1, keepdims=True) + epsilon)
    return np.asarray(x / rms * weight.astype(np.float32))


def _extended(past: Array | None, new: Array, held: Array, capacity: int, dtype: DType) -> Array:
    present = np.zeros((*new.shape[:2], capacity, new.shape[3]), dtype)
    if past is not None:
        most = held.max(initial=0)
        present[:, :, :most] = past[:, :, :most]
        present.swapaxes(1, 2)[:, :most][np.arange(most) >= held[:, None]] = 0
    places = np.arange(len(held))[:, None], held[:, None] + np.arange(new.shape[2])
    present.swapaxes(1, 2)[places] = new.swapaxes(1, 2)
    return present

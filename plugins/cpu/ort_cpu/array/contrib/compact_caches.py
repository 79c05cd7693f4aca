"""GroupQueryAttention over a cache that is quantized, or that holds only a window of the tokens.

Each form wraps the plain kernel, and converts the cache on its way in and out.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ort_core.provider import Array, Kernel, Node, Unsupported, is_float
from ort_core.provider.qdq import unpack_bits
from ort_cpu.array.contrib.grouped_attention import GroupQueryAttention
from ort_cpu.array.precision import type_limits
from ort_cpu.array.registry import MICROSOFT, ops

# The positions of inputs.
_CACHES, _SCALES = (3, 4), (12, 13)
_LAST_POSITIONS, _TOTAL_LENGTH, _POSITION_IDS, _BIAS, _QUERY_LENGTHS = 5, 6, 9, 10, 16


def _padded(inputs: tuple[Any, ...]) -> list[Any]:
    return [*inputs, *[None] * (_QUERY_LENGTHS + 1 - len(inputs))]


@dataclass(frozen=True)
class _Quantized:
    """Values of 4 bits are packed in pairs, and 8 stands for zero."""

    plain: Kernel
    bits: int

    def __call__(self, *inputs: Any) -> tuple[Array, ...]:
        given, dtype = _padded(inputs), inputs[_CACHES[0]].dtype
        scales = []
        for cache, position in zip(_CACHES, _SCALES, strict=True):
            levels = given[cache]
            if self.bits == 4:
                levels = unpack_bits(levels, 4).astype(np.int8) - 8
            scale, given[position] = given[position].astype(np.float32), None
            scales.append(scale.reshape(levels.shape[1] if scale.size > 1 else 1, 1, -1))
            given[cache] = levels.astype(np.float32) * scales[-1]
        for position in range(3):  # so that the cache is not rounded to float16 on the way
            given[position] = None if inputs[position] is None else inputs[position].astype("f4")
        y, key, value, scores = self.plain(*given)
        present = (self._levels(x / s, dtype) for x, s in zip((key, value), scales, strict=True))
        return y.astype(inputs[0].dtype), *present, scores.astype(inputs[0].dtype)

    def _levels(self, x: Array, dtype: Any) -> Any:
        x = x if is_float(dtype) else np.rint(x)
        if self.bits == 4:
            levels = (x.clip(-8, 7) + 8).astype(np.uint8)
            return levels[..., ::2] | levels[..., 1::2] << 4
        limits = type_limits(dtype)
        return x.clip(float(limits.min), float(limits.max)).astype(dtype)


@dataclass(frozen=True)
class _Windowed:
    """The cache starts with the latest tokens. When it is full, all but a window's are dropped."""

    plain: Kernel
    window: int

    def __call__(self, *inputs: Any) -> tuple[Array, ...]:
        given = _padded(inputs)
        length, capacity = given[0].shape[1], given[_CACHES[0]].shape[2]
        if capacity < self.window:
            raise ValueError(f"a cache of {capacity} tokens cannot hold a window of {self.window}")
        ends = given[_LAST_POSITIONS].ravel().astype(np.int64) + 1
        new = length if given[_QUERY_LENGTHS] is None else given[_QUERY_LENGTHS]
        starts = np.maximum(ends - new, 0)
        dropped, dropped_after = self._dropped(starts, capacity), self._dropped(ends, capacity)
        positions, ids = starts[:, None] + np.arange(length), given[_POSITION_IDS]
        if ids is None:
            given[_POSITION_IDS] = positions
        elif given[_TOTAL_LENGTH].item() == length and given[_QUERY_LENGTHS] is None:
            given[_POSITION_IDS] = ids.flat[0] + positions
        given[_LAST_POSITIONS], given[_TOTAL_LENGTH] = (
            ends - dropped - 1,
            np.array(capacity + length),
        )
        y, *caches, scores = self.plain(*given)
        kept = ((dropped_after - dropped)[:, None] + np.arange(capacity))[:, None, :, None]
        kept = np.minimum(kept, capacity + length - 1)
        return y, *(np.take_along_axis(cache, kept, 2) for cache in caches), scores

    def _dropped(self, total: Array, capacity: int) -> Any:
        at_once = capacity - self.window + 1
        return -(np.minimum(capacity - total, 0) // at_once) * at_once


@ops.builder("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    node: Node,
    *,
    num_heads: int,
    kv_num_heads: int,
    sliding_window_cache: int = 0,
    kv_cache_bit_width: int = 8,
) -> Kernel:
    plain = GroupQueryAttention.of(node)
    kernel: Kernel = plain
    if sliding_window_cache:
        if plain.local_window_size < 1 or plain.qk_output or node.optional_input(_BIAS):
            raise Unsupported("sliding_window_cache needs a window, and no bias or qk_output")
        node.input(_CACHES[0])
        kernel = _Windowed(kernel, plain.local_window_size)
    if any(map(node.optional_input, _SCALES)):
        past, *_ = (node.input(position) for position in (*_CACHES, *_SCALES))
        if (past.dtype == np.uint8) != (kv_cache_bit_width == 4) or past.dtype.itemsize != 1:
            raise Unsupported("a quantized cache holds int8 or float8, or 4 bits in uint8")
        kernel = _Quantized(kernel, kv_cache_bit_width)
    return kernel

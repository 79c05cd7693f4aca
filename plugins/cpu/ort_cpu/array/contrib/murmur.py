"""MurmurHash3, in its 32-bit form, as scikit-learn's FeatureHasher uses it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ort_core.provider import Array
from ort_cpu.array.registry import MICROSOFT, ops


@ops.kernel("MurmurHash3", domain=MICROSOFT)
def murmur_hash(x: Array, *, positive: int = 1, seed: int = 0) -> Array:
    """Of a text's UTF-8 bytes, or of a number's own. Keys of one length are hashed together."""
    hashes = np.empty(x.size, np.uint32)
    if x.dtype == object:
        keys = list(map(str.encode, x.ravel().tolist()))
        lengths = np.fromiter(map(len, keys), np.int64, len(keys))
        data, starts = np.frombuffer(b"".join(keys), np.uint8), lengths.cumsum() - lengths
        for length in np.unique(lengths).tolist():
            (chosen,) = np.nonzero(lengths == length)
            hashes[chosen] = _hashed(data[starts[chosen, None] + np.arange(length)], seed)
    else:
        hashes[:] = _hashed(x.ravel().view(np.uint8).reshape(x.size, x.itemsize), seed)
    return hashes.view(np.uint32 if positive else np.int32).reshape(x.shape)


def _hashed(keys: Array, seed: int) -> Any:
    count, length = keys.shape
    padded = np.zeros((count, length // 4 * 4 + 4), np.uint8)
    padded[:, :length] = keys
    *words, tail = (_rotated(padded.view("<u4") * 0xCC9E2D51, 15) * 0x1B873593).T
    state = np.full(count, seed % 2**32, np.uint32)
    for word in words:
        state = _rotated(state ^ word, 13) * 5 + 0xE6546B64
    state ^= tail ^ length
    state = (state ^ state >> 16) * 0x85EBCA6B
    state = (state ^ state >> 13) * 0xC2B2AE35
    return state ^ state >> 16


def _rotated(x: Array, bits: int) -> Any:
    return x << bits | x >> 32 - bits

"""Hashes of the n-grams that end at each token, which index a table of embeddings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ort_core.provider import Array
from ort_cpu.array.registry import MICROSOFT, ops


@dataclass(frozen=True)
class _Hasher:
    """`fill` stands for the tokens that are before a request, its segment or its last `stop`."""

    order: int
    multipliers: Array
    sizes: Array
    offsets: Array | None
    fill: int
    stop: int | None

    @staticmethod
    def of(
        multipliers: Array,
        sizes: Array,
        offsets: Array | None,
        eos: Array | None,
        *,
        max_ngram_size: int,
        n_head_per_ngram: int,
        pad_id: int,
        reset_on_eos: int = 0,
        **_: Any,
    ) -> _Hasher:
        if max_ngram_size < 2 or len(multipliers) < max_ngram_size or sizes.min() < 1:
            raise ValueError("it takes an order from 2, as many multipliers, and positive sizes")
        fill = pad_id if eos is None else eos.item()
        sizes = sizes.reshape(max_ngram_size - 1, n_head_per_ngram)
        stop = fill if reset_on_eos and eos is not None else None
        return _Hasher(max_ngram_size, multipliers, sizes, offsets, fill, stop)

    def joined(self, past: Array | None, new: Array, fill: Any) -> Array:
        """Each row of `new`, after its history."""
        history = np.empty((*new.shape[:-1], self.order - 1), new.dtype)
        history[...] = fill if past is None else past
        return np.concatenate([history, new], -1)

    def hashes(self, ids: Array, segments: Array | None) -> Array:
        """For each token but those of the history."""

        def earlier(x: Array, steps: int) -> Array:
            return x[..., self.order - 1 - steps : x.shape[-1] - steps]

        mixed, results = earlier(ids, 0) * self.multipliers[0], []
        is_cut = np.zeros(mixed.shape, bool)
        for steps, sizes in enumerate(self.sizes, 1):
            if self.stop is not None:
                is_cut |= earlier(ids, steps) == self.stop
            if segments is not None:
                is_cut |= earlier(segments, steps) != earlier(segments, steps - 1)
            mixed ^= np.where(is_cut, self.fill, earlier(ids, steps)) * self.multipliers[steps]
            results.append(mixed[..., None] % sizes)
        y = np.concatenate(results, -1)
        return y if self.offsets is None else y + self.offsets


@ops.kernel("NGramHashMapping", domain=MICROSOFT)
def n_gram_hashes(
    ids: Array,
    multipliers: Array,
    sizes: Array,
    past: Array | None = None,
    offsets: Array | None = None,
    eos: Array | None = None,
    segments: Array | None = None,
    **attributes: Any,
) -> tuple[Array, Array]:
    hasher = _Hasher.of(multipliers, sizes, offsets, eos, **attributes)
    ids = hasher.joined(past, ids, hasher.fill)
    if segments is not None and segments.size:
        segments = hasher.joined(None, segments, segments[:, :1])
    return hasher.hashes(ids, segments), ids[:, 1 - hasher.order :]


@ops.kernel("VarlenNGramHashMapping", domain=MICROSOFT)
def ragged_n_gram_hashes(
    ids: Array,
    multipliers: Array,
    sizes: Array,
    edges: Array,
    past: Array | None = None,
    offsets: Array | None = None,
    eos: Array | None = None,
    segments: Array | None = None,
    past_segments: Array | None = None,
    counts: Array | None = None,
    **attributes: Any,
) -> tuple[Array, ...]:
    """The tokens of the requests lie end to end, from each of `edges` to the next."""
    if len(edges) < 2 or edges[0] or edges[-1] != len(ids) or (np.diff(edges) < 1).any():
        raise ValueError(f"cumulative_sequence_length must rise from 0 to {len(ids)}")
    hasher = _Hasher.of(multipliers, sizes, offsets, eos, **attributes)
    kept, capacity = hasher.order - 1, attributes.get("state_update_capacity", 0)
    y = np.empty((len(ids), hasher.sizes.size), ids.dtype)
    present = np.empty((len(edges) - 1, kept), ids.dtype)
    present_segments = np.zeros(present.shape, np.int32)
    captured = np.full((len(present), capacity, kept), attributes["pad_id"], ids.dtype)
    for row, part in enumerate(map(slice, edges, edges[1:])):
        tokens = hasher.joined(None if past is None else past[row], ids[part], hasher.fill)
        labels = None
        if segments is not None:
            history = None if past_segments is None else past_segments[row]
            labels = hasher.joined(history, segments[part], segments[part.start])
            present_segments[row] = labels[-kept:]
        y[part], present[row] = hasher.hashes(tokens, labels), tokens[-kept:]
        count = 0 if counts is None else np.clip(counts[row], 0, capacity)
        states = sliding_window_view(tokens[1:], kept)[:count]
        captured[row, : len(states)] = states
    return y, present, present_segments, captured

"""Choosing the next token from its logits."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ort_core.errors import Fail
from ort_core.genai.search import SearchOptions
from ort_core.graph.types import Array

_GROUP = 64
_FIRST_NUCLEUS = 64  # tokens that are ranked at first. Most nuclei are smaller


class Sampler:
    """The order is that of transformers: penalties, temperature, top-k, and top-p of the rest."""

    def __init__(self, search: SearchOptions, stop_tokens: Sequence[int]) -> None:
        self._search, self._stop_tokens = search, np.array(stop_tokens, np.intp)
        self._is_greedy = not search.do_sample or search.top_k == 1 or search.temperature == 0
        self._random = np.random.default_rng(
            search.random_seed if search.random_seed >= 0 else None
        )

    def choose(self, logits: Array, history: Array, length: int) -> int:
        """`history` is the row's tokens, and `length` counts its padding too."""
        logits = self._penalized(logits, history, length)
        best = int(logits.argmax())  # a NaN if there is one
        if not logits[best] > -np.inf:
            raise Fail(f"no token can be chosen, since the highest logit is {logits[best]}")
        if self._is_greedy or logits[best] == np.inf:
            return best
        tokens, weights = self._candidates(logits, logits[best])
        index = self._draw(weights)
        return index if tokens is None else int(tokens[index])

    def _penalized(self, logits: Array, history: Array, length: int) -> Array:
        search = self._search
        penalty, size = search.repetition_penalty, search.no_repeat_ngram_size
        if penalty == 1 and not size and length >= search.min_length:
            return logits
        logits = logits.copy()
        if penalty != 1:
            seen = logits[history]
            logits[history] = np.where(seen < 0, seen * penalty, seen / penalty)
        if 0 < size <= len(history):
            grams = sliding_window_view(history, size)
            is_repeat = (grams[:, :-1] == history[len(grams) :]).all(1)
            logits[grams[is_repeat, -1]] = -np.inf
        if length < search.min_length:
            logits[self._stop_tokens] = -np.inf
        return logits

    def _candidates(self, logits: Array, highest: np.float32) -> tuple[Array | None, Array]:
        """The tokens that may be drawn, or None for all, and their weights."""
        top_k, top_p = self._search.top_k, self._search.top_p
        tokens = None
        if 0 < top_k < len(logits):
            logits = logits[tokens := largest(logits, top_k)]
        with np.errstate(over="ignore"):
            weights = np.exp((logits - highest) / np.float32(max(self._search.temperature, 1e-30)))
        if not 0 < top_p < 1:  # 0 turns it off, as in onnxruntime-genai
            return tokens, weights
        nucleus = _nucleus(weights, top_p * float(weights.sum()))
        return nucleus if tokens is None else tokens[nucleus], weights[nucleus]

    def _draw(self, weights: Array) -> int:
        """A group is drawn first, since a running sum of a whole vocabulary is slow."""
        if len(weights) > 16 * _GROUP:
            sums = np.add.reduceat(weights, np.arange(0, len(weights), 4 * _GROUP))
            start = self._draw(sums) * 4 * _GROUP
            return start + self._draw(weights[start : start + 4 * _GROUP])
        bounds = weights.cumsum(dtype=np.float64)
        return int(bounds.searchsorted((1 - self._random.random()) * bounds[-1]))


def largest(values: Array, count: int) -> Array:
    """The places of the `count` largest, in falling order. Of equal ones, the first comes first."""
    groups, floor = len(values) // _GROUP, -np.inf
    if groups >= count:  # `count` of the groups each have a value that reaches the floor
        peaks = values[: groups * _GROUP].reshape(_GROUP, groups).max(0)
        floor = np.partition(peaks, -count)[-count]
    elif len(values) > count:
        floor = np.partition(values, -count)[-count]
    places = np.flatnonzero(values >= floor)
    return places[np.argsort(-values[places], kind="stable")[:count]]


def _nucleus(weights: Array, mass: float) -> Array:
    """The places of the fewest weights that add up to `mass`."""
    count = _FIRST_NUCLEUS
    while True:
        places = largest(weights, count)
        sums = weights[places].cumsum(dtype=np.float64)
        if sums[-1] >= mass or count >= len(weights):
            return places[: sums.searchsorted(mass) + 1]
        count *= 8

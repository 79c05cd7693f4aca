"""Steps of a decoder's search that work on the tokens so far."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ort_core.provider import Array
from ort_cpu.array.indexing import checked
from ort_cpu.array.registry import MICROSOFT, ops


def _occurrences(tokens: Array, suffix: Array) -> Array:
    """For each row: where in `tokens` an occurrence of `suffix` starts."""
    if tokens.shape[-1] < suffix.shape[-1]:
        return np.zeros((*tokens.shape[:-1], 0), bool)
    runs = sliding_window_view(tokens, suffix.shape[-1], -1)
    return np.asarray((runs == suffix[..., None, :]).all(-1))


@ops.kernel("NGramRepeatBlock", domain=MICROSOFT)
def block_repeats(tokens: Array, scores: Array, *, ngram_size: int) -> Array:
    if ngram_size < 1 or (tokens.ndim, scores.ndim) != (2, 2) or len(tokens) != len(scores):
        raise ValueError("it takes a positive ngram_size, and two matrices with a row for each")
    y, length = scores.copy(), tokens.shape[1]
    if length >= ngram_size:
        rows, starts = _occurrences(tokens[:, :-1], tokens[:, length + 1 - ngram_size :]).nonzero()
        y[rows, checked(tokens[rows, starts + ngram_size - 1], y.shape[1], 0)] = -np.inf
    return y


@ops.kernel("BifurcationDetector", domain=MICROSOFT)
def detect_bifurcation(
    source: Array,
    tokens: Array,
    match: Array,
    predicted: Array | None = None,
    *,
    min_ngram_size: int = 1,
    max_ngram_size: int = 3,
) -> tuple[Array, Array]:
    """Appends predictions up to the first that leaves `source`, and finds their place in it."""
    if predicted is not None:
        expected = source[checked(match, len(source) + 1, 0).item() :]
        if len(predicted) != len(expected) + 1:
            raise ValueError(f"it has {len(predicted)} predictions for {len(expected)} tokens")
        agreeing = np.append(predicted[:-1] == expected, False).argmin()
        tokens = np.concatenate([tokens, predicted[: agreeing + 1]])
    position = -1
    for size in range(max(min_ngram_size, 1), min(max_ngram_size, len(tokens)) + 1):
        (starts,) = _occurrences(source, tokens[-size:]).nonzero()
        if not len(starts):
            break
        position = starts[0] + size if len(starts) == 1 else -1
        if position == len(source):
            break
    return tokens, np.full(match.shape, position, np.int64)


@ops.kernel("DynamicTimeWarping", domain=MICROSOFT)
def warp_time(x: Array) -> Array:
    """The cheapest path from corner to corner, with the ties of Whisper's own search."""
    rows, columns = x.shape[-2:]
    costs = np.full((rows + 1, columns + 1), np.inf, np.float32)
    costs[0, 0], costs[1:, 1:] = 0, x.reshape(rows, columns)
    flat, moves = costs.ravel(), np.empty(costs.size, np.int8)
    strides = columns + 2, columns + 1, 1
    for diagonal in range(2, rows + columns + 1 if x.size else 0):
        first = max(diagonal - columns, 1) * columns + diagonal
        last = min(diagonal - 1, rows) * columns + diagonal
        both, up, left = (flat[first - back : last + 1 - back : columns] for back in strides)
        move = np.where((both < up) & (both < left), 0, np.where((up < both) & (up < left), 1, 2))
        moves[first : last + 1 : columns] = move
        flat[first : last + 1 : columns] += move.choose((both, up, left))
    path, cell = [], costs.size - 1
    while all(place := divmod(cell, columns + 1)):
        path.append(place)
        cell -= strides[moves[cell]]
    return np.array(path[::-1], np.int32).reshape(-1, 2).T - 1

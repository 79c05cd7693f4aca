"""TfIdfVectorizer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise, repeat

import numpy as np

from ort_core.provider import Array, Kernel, Node, Unsupported
from ort_cpu.array.registry import ops

_MAX_DIRECT_KEY = 1 << 21


@dataclass(frozen=True)
class _Table:
    """Finds the position of each of some sorted integers, and -1 for any other."""

    keys: Array
    direct: Array | None  # each key's position, where the keys are small enough to be indices

    @staticmethod
    def of(keys: Array) -> _Table:
        if keys[0] < 0 or keys[-1] >= _MAX_DIRECT_KEY:
            return _Table(keys, None)
        direct = np.full(keys[-1] + 3, -1, np.int32)
        direct[keys + 1] = np.arange(len(keys))
        return _Table(keys, direct)

    def find(self, wanted: Array) -> Array:
        if self.direct is not None:
            return self.direct.take(wanted + 1, mode="clip")
        places = self.keys.searchsorted(wanted)
        return np.where(self.keys.take(places, mode="clip") == wanted, places, -1)


@dataclass(frozen=True)
class _Grams:
    """The n-grams of one length, as a trie. Level i finds a prefix of i + 1 tokens, from the
    number of the prefix before and that of the next token. `columns` is for the last level.
    """

    levels: tuple[_Table, ...]
    columns: Array
    strides: range

    @staticmethod
    def of(tokens: Array, vocabulary: int, columns: Array, strides: range) -> _Grams:
        levels, prefixes = [], np.zeros(len(tokens), np.int64)
        for column in tokens.T:
            keys, prefixes = np.unique(prefixes * vocabulary + column, return_inverse=True)
            levels.append(_Table.of(keys))
        ordered = np.empty(len(keys), np.int64)
        ordered[prefixes] = columns
        return _Grams(tuple(levels), ordered, strides)

    def find(self, tokens: Array, vocabulary: int, stride: int) -> Array:
        """The number of the n-gram that starts at each token, or -1."""
        count = max(tokens.shape[1] - (len(self.levels) - 1) * stride, 0)
        found = self.levels[0].find(tokens[:, :count])
        for number, level in enumerate(self.levels[1:], 1):
            following = tokens[:, number * stride :][:, :count]
            found = level.find(
                np.where(following < 0, -1, found * np.int64(vocabulary) + following)
            )
        return found


@dataclass(frozen=True)
class _Vectorizer:
    vocabulary: Mapping[str, int] | _Table
    size: int  # of the vocabulary
    grams: tuple[_Grams, ...]
    weights: Array
    counts_repeats: bool

    def __call__(self, x: Array) -> Array:
        if x.ndim not in (1, 2):
            raise ValueError(f"it takes rank 1 or 2, not {x.ndim}")
        rows, width = np.atleast_2d(x), len(self.weights)
        if isinstance(self.vocabulary, _Table):
            tokens = self.vocabulary.find(rows.astype(np.int64, copy=False))
        else:
            numbers = map(self.vocabulary.get, rows.flat, repeat(-1))
            tokens = np.fromiter(numbers, np.int64, x.size).reshape(rows.shape)
        y = np.zeros(len(rows) * width, np.float32)
        for grams in self.grams:
            for stride in grams.strides[: rows.shape[1]]:
                found = grams.find(tokens, self.size, stride)
                places = np.flatnonzero(found >= 0)
                cells = places // max(found.shape[1], 1) * width + grams.columns.take(
                    found.take(places)
                )
                np.add.at(y, cells, np.float32(1))
        counts = y.reshape(*x.shape[:-1], width)
        return np.asarray((counts if self.counts_repeats else counts > 0) * self.weights)


@ops.builder("TfIdfVectorizer")
def tf_idf_vectorizer(
    node: Node,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: tuple[int, ...],
    ngram_indexes: tuple[int, ...],
    pool_int64s: tuple[int, ...] = (),
    pool_strings: tuple[str, ...] = (),
    weights: tuple[float, ...] = (),
) -> Kernel:
    pool = pool_strings or pool_int64s
    words, numbers = np.unique(
        np.array(pool, object if pool_strings else np.int64), return_inverse=True
    )
    by_length = [
        numbers[start:end][: len(numbers[start:end]) // length * length].reshape(-1, length)
        for length, (start, end) in enumerate(pairwise((*ngram_counts, len(pool))), 1)
    ]
    ends = np.cumsum([0, *map(len, by_length)])
    if not pool or ends[-1] > len(ngram_indexes) or min(ngram_indexes, default=-1) < 0:
        raise Unsupported(f"ngram_indexes does not give a position to each of {ends[-1]} n-grams")
    if len(weights) not in (0, len(ngram_indexes)):
        raise Unsupported(f"it has {len(weights)} weights for {len(ngram_indexes)} n-grams")
    factors = np.ones(max(ngram_indexes) + 1, np.float32)
    if weights and mode != "TF":
        factors[list(ngram_indexes)] = weights
    grams = tuple(
        _Grams.of(tokens, len(words), columns, range(1, 2 if n == 1 else max_skip_count + 2))
        for n, (tokens, columns) in enumerate(
            zip(by_length, np.split(np.array(ngram_indexes), ends[1:]), strict=False), 1
        )
        if min_gram_length <= n <= max_gram_length and len(tokens)
    )
    vocabulary = (
        dict(zip(words, range(len(words)), strict=True)) if pool_strings else _Table.of(words)
    )
    return _Vectorizer(vocabulary, len(words), grams, factors, mode != "IDF")

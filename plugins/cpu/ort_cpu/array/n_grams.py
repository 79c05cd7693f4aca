"""TfIdfVectorizer."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ort_core.provider import Array, DType, Kernel, Node, Unsupported
from ort_cpu.array.lookup import Numbering, numbering
from ort_cpu.array.registry import ops

_TOKENS_AT_ONCE = 1 << 14
_ONE = np.float32(1)


@dataclass(frozen=True)
class _Grams:
    """The n-grams of one length, as a trie. Tokens, prefixes and columns count from 1: 0 is none.

    A prefix of one token has that token's number. Each level numbers the prefixes that are one
    longer, by the key `prefix * base + token`.
    """

    base: np.int64
    levels: tuple[Numbering, ...]
    columns: Array  # of the result, for each whole n-gram
    strides: range

    @staticmethod
    def of(tokens: Array, vocabulary: int, columns: Array, strides: range) -> _Grams:
        levels, prefixes, base = [], tokens[:, 0], np.int64(vocabulary + 1)
        for column in tokens.T[1:]:
            keys = prefixes * base + column
            levels.append(numbering(keys))
            prefixes = levels[-1](keys)
        ordered = np.zeros(1 + (len(tokens) if levels else vocabulary), np.int64)
        ordered[prefixes] = columns + 1
        return _Grams(base, tuple(levels), ordered, strides)

    def find(self, tokens: Array, stride: int) -> Array:
        """The column of the n-gram that starts at each token."""
        count = max(tokens.shape[1] - len(self.levels) * stride, 0)
        found = tokens[:, :count]
        for number, level in enumerate(self.levels, 1):
            found = level(found * self.base + tokens[:, number * stride : number * stride + count])
        return self.columns.take(found)


@dataclass(frozen=True)
class _Vectorizer:
    vocabulary: Numbering
    dtype: DType  # of its words
    grams: tuple[_Grams, ...]
    width: int
    weights: Array | None
    counts_repeats: bool

    def __call__(self, x: Array) -> Array:
        if x.ndim not in (1, 2):
            raise ValueError(f"it takes rank 1 or 2, not {x.ndim}")
        rows = (x if x.ndim == 2 else x[None]).astype(self.dtype, copy=False)
        y = np.zeros((len(rows), self.width), np.float32)
        step = max(_TOKENS_AT_ONCE // max(rows.shape[1], 1), 1)
        for start in range(0, len(rows), step):
            tokens = self.vocabulary(rows[start : start + step]).astype(np.int64, copy=False)
            self._count(tokens, y[start : start + step].ravel())
        if self.weights is not None:
            y *= self.weights
        return y if x.ndim == 2 else y[0]

    def _count(self, tokens: Array, counts: Array) -> None:
        starts = np.arange(-1, len(counts) - 1, self.width)[:, None]
        for grams in self.grams:
            for stride in grams.strides[: tokens.shape[1]]:
                columns = grams.find(tokens, stride)
                hits = (columns != 0).ravel().nonzero()[0]
                if len(hits) and self.counts_repeats:
                    np.add.at(counts, (columns + starts).take(hits), _ONE)
                elif len(hits):
                    counts[(columns + starts).take(hits)] = 1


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
    width, factors = max(ngram_indexes) + 1, None
    if weights and mode != "TF":
        factors = np.ones(width, np.float32)
        factors[list(ngram_indexes)] = weights
    grams = tuple(
        _Grams.of(tokens + 1, len(words), columns, range(1, 2 if n == 1 else max_skip_count + 2))
        for n, (tokens, columns) in enumerate(
            zip(by_length, np.split(np.array(ngram_indexes), ends[1:]), strict=False), 1
        )
        if min_gram_length <= n <= max_gram_length and len(tokens)
    )
    return _Vectorizer(numbering(words), words.dtype, grams, width, factors, mode != "IDF")

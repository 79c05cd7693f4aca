"""Ops on text."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ort_core.provider import Array, Kernel, Node, Unsupported
from ort_cpu.array.registry import ops

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


@ops.kernel("StringConcat")
def concat(a: Array, b: Array) -> Array:
    return np.asarray(a + b, object)


@ops.kernel("StringSplit")
def split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    rows: list[list[str]] = [
        text.split(delimiter or None, maxsplit) if text else [] for text in x.flat
    ]
    counts = np.array([len(row) for row in rows], np.int64).reshape(x.shape)
    parts = np.full((*x.shape, counts.max(initial=0)), "", object)
    parts[np.arange(parts.shape[-1]) < counts[..., None]] = [part for row in rows for part in row]
    return parts, counts


@ops.kernel("StringNormalizer")
def normalize(
    x: Array, *, case_change_action: str, is_case_sensitive: int, stopwords: tuple[str, ...] = ()
) -> Array:
    if x.shape[:-1] not in ((), (1,)) or case_change_action not in _CASES:
        raise ValueError("it takes one row of strings, and the action NONE, LOWER or UPPER")
    folded = _CASES["NONE" if is_case_sensitive else "LOWER"]
    stops = set(map(folded, stopwords))
    kept = [_CASES[case_change_action](word) for word in x.flat if folded(word) not in stops]
    return np.array(kept or [""], object, ndmin=x.ndim)


@ops.builder("RegexFullMatch")
def regex_full_match(node: Node, *, pattern: str = "") -> Kernel:
    if re.search(r"\[:\^?[a-z]+:\]", pattern):
        raise Unsupported("Python's regular expressions have no classes such as [:alpha:]")
    try:
        return partial(_full_matches, pattern=re.compile(pattern, re.ASCII))
    except re.error as error:
        raise Unsupported(f"Python cannot read the pattern {pattern!r}: {error}") from None


def _full_matches(x: Array, *, pattern: re.Pattern[str]) -> Array:
    return np.array([bool(pattern.fullmatch(text)) for text in x.flat], bool).reshape(x.shape)


@dataclass(frozen=True)
class _Vectorizer:
    """`columns` has the output position of each n-gram, and `forms` each (length, stride)."""

    columns: Mapping[tuple[Any, ...], int]
    forms: tuple[tuple[int, range], ...]
    weights: Array
    counts_repeats: bool

    def __call__(self, x: Array) -> Array:
        if x.ndim not in (1, 2):
            raise ValueError(f"it takes rank 1 or 2, not {x.ndim}")
        y = np.zeros((*x.shape[:-1], len(self.weights)), np.float32)
        for counts, row in zip(np.atleast_2d(y), np.atleast_2d(x).tolist(), strict=True):
            for length, strides in self.forms:
                for stride in strides[: len(row)]:
                    grams = zip(*(row[at * stride :] for at in range(length)), strict=False)
                    found = [
                        column for column in map(self.columns.get, grams) if column is not None
                    ]
                    np.add.at(counts, found, 1)
        return np.asarray((y if self.counts_repeats else y > 0) * self.weights)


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
    grams = [
        pool[at : at + length]
        for length, (start, end) in enumerate(pairwise((*ngram_counts, len(pool))), 1)
        for at in range(start, min(end, len(pool)), length)
    ]
    if len(grams) > len(ngram_indexes) or min(ngram_indexes, default=-1) < 0:
        raise Unsupported(f"ngram_indexes does not give a position to each of {len(grams)} n-grams")
    if len(weights) not in (0, len(ngram_indexes)):
        raise Unsupported(f"it has {len(weights)} weights for {len(ngram_indexes)} n-grams")
    factors = np.ones(max(ngram_indexes) + 1, np.float32)
    if weights and mode != "TF":
        factors[list(ngram_indexes)] = weights
    lengths = range(max(min_gram_length, 1), min(max_gram_length, len(ngram_counts)) + 1)
    forms = tuple((n, range(1, 2 if n == 1 else max_skip_count + 2)) for n in lengths)
    return _Vectorizer(dict(zip(grams, ngram_indexes, strict=False)), forms, factors, mode != "IDF")

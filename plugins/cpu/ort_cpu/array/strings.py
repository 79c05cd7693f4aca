"""Ops on text."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from itertools import chain, repeat

import numpy as np

from ort_core.provider import Array, Kernel, Node, Unsupported
from ort_cpu.array.registry import ops

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


@ops.kernel("StringConcat")
def concat(a: Array, b: Array) -> Array:
    return np.asarray(a + b, object)


@ops.kernel("StringSplit")
def split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    # The collector never visits a tuple of strings twice, as it would a list.
    texts = x.ravel().tolist()
    rows = list(map(tuple, map(str.split, texts, repeat(delimiter or None), repeat(maxsplit))))
    sizes = np.fromiter(map(len, rows), np.int64, x.size).reshape(x.shape)
    counts = np.asarray(sizes * x.astype(bool))  # an empty text has no parts
    parts = np.full((*x.shape, sizes.max(initial=0)), "", object)
    parts[np.arange(parts.shape[-1]) < sizes[..., None]] = np.fromiter(
        chain.from_iterable(rows), object
    )
    parts = parts[..., : counts.max(initial=0)]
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
    return np.fromiter(map(bool, map(pattern.fullmatch, x.flat)), bool, x.size).reshape(x.shape)

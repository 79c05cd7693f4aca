"""Ops on text.

A tensor of strings holds Python objects, so each must be visited. `map` of a built-in method does
that without running bytecode.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import compress
from operator import not_

import numpy as np

from ort_core.provider import Array, Kernel, Node
from ort_cpu.array.patterns import full_matcher
from ort_cpu.array.ragged import objects
from ort_cpu.array.registry import ops

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


@ops.kernel("StringConcat")
def concat(a: Array, b: Array) -> Array:
    return np.asarray(a + b, object)


@ops.kernel("StringNormalizer")
def normalize(
    x: Array, *, case_change_action: str, is_case_sensitive: int, stopwords: tuple[str, ...] = ()
) -> Array:
    if x.shape[:-1] not in ((), (1,)) or case_change_action not in _CASES:
        raise ValueError("it takes one row of strings, and the action NONE, LOWER or UPPER")
    words = x.ravel().tolist()
    if stopwords:
        folded = _CASES["NONE" if is_case_sensitive else "LOWER"]
        is_stop = map(set(map(folded, stopwords)).__contains__, map(folded, words))
        words = list(compress(words, map(not_, is_stop)))
    if case_change_action != "NONE":
        words = list(map(_CASES[case_change_action], words))
    return objects(words or [""]).reshape(*x.shape[:-1], -1)


@ops.builder("RegexFullMatch")
def regex_full_match(node: Node, *, pattern: str = "") -> Kernel:
    return partial(_full_matches, matches=full_matcher(pattern))


def _full_matches(x: Array, *, matches: Callable[[str], object]) -> Array:
    texts = x.ravel().tolist()
    if 2 * len(distinct := set(texts)) < len(texts):  # tokens and categories repeat
        matches = set(filter(matches, distinct)).__contains__
    return np.fromiter(map(matches, texts), bool, x.size).reshape(x.shape)

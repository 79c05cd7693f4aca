"""Ops on text.

A tensor of strings holds Python objects, so each must be visited. `map` of a built-in method does
that without running bytecode.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import compress
from operator import not_

import numpy as np

from ort_core.provider import Array, Kernel, Node
from ort_cpu.array.patterns import full_matcher
from ort_cpu.array.ragged import objects
from ort_cpu.array.registry import ops

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
# Turkish and Azerbaijani pair the dotted and the dotless i in their own way.
_TURKIC = re.compile(r"(tr|az|turkish)(?![a-z])", re.IGNORECASE)
_TURKIC_I = {"LOWER": str.maketrans("I\u0130", "\u0131i"), "UPPER": str.maketrans("i", "\u0130")}


@ops.kernel("StringConcat")
def concat(a: Array, b: Array) -> Array:
    return np.asarray(a + b, object)


@ops.kernel("StringNormalizer")
def normalize(
    x: Array,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    stopwords: tuple[str, ...] = (),
    locale: str = "",
) -> Array:
    if x.shape[:-1] not in ((), (1,)) or case_change_action not in _CASES:
        raise ValueError("it takes one row of strings, and the action NONE, LOWER or UPPER")
    words = x.ravel().tolist()
    if stopwords:
        folded = partial(_cased, action="NONE" if is_case_sensitive else "LOWER", locale=locale)
        is_stop = map(set(folded(stopwords)).__contains__, folded(words))
        words = list(compress(words, map(not_, is_stop)))
    if case_change_action != "NONE":
        words = list(_cased(words, case_change_action, locale))
    return objects(words or [""]).reshape(*x.shape[:-1], -1)


def _cased(words: Iterable[str], action: str, locale: str) -> Iterable[str]:
    if action != "NONE" and _TURKIC.match(locale):
        words = (word.translate(_TURKIC_I[action]) for word in words)
    return map(_CASES[action], words)


@ops.builder("RegexFullMatch")
def regex_full_match(node: Node, *, pattern: str = "") -> Kernel:
    return partial(_full_matches, matches=full_matcher(pattern))


def _full_matches(x: Array, *, matches: Callable[[str], object]) -> Array:
    texts = x.ravel().tolist()
    if 2 * len(distinct := set(texts)) < len(texts):  # tokens and categories repeat
        matches = set(filter(matches, distinct)).__contains__
    return np.fromiter(map(matches, texts), bool, x.size).reshape(x.shape)

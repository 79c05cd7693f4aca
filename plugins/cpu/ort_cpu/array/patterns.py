"""A model's regular expressions, with RE2's syntax and in linear time.

RE2 may be missing, and its Python binding costs half a microsecond a call, five times as much as a
short match. So a pattern that comes to a few rows of character classes, none of which can backtrack
far, is rewritten for `re`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from ort_core.provider import Unsupported
from ort_cpu.array.pattern_syntax import NotSimple, Ranges, Row, Term, rows_of

_MAX_WAYS = 16  # in which the terms of a row can share a text


def _in_re2(pattern: str) -> Any:
    try:
        import re2
    except ImportError:
        raise Unsupported(
            f'the pattern {pattern!r} needs RE2, which `pip install "ort-core[re2]"` adds'
        ) from None

    options = re2.Options()
    options.log_errors, options.longest_match = False, True
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise Unsupported(f"RE2 cannot read the pattern {pattern!r}: {reason}") from None


def _in_python(rows: list[Row]) -> re.Pattern[str]:
    return re.compile("|".join("".join(map(str, row)) for row in rows), re.ASCII)


def _first(row: Row) -> Ranges:
    """The characters with which a match can begin."""
    needed = next((index for index, term in enumerate(row) if term.least), len(row))
    return tuple({span for term in row[: needed + 1] for span in term.characters})


def _overlap(a: Ranges, b: Ranges) -> bool:
    return any(low <= end and start <= high for low, high in a for start, end in b)


def _varying(row: Row) -> Iterator[tuple[Term, Row]]:
    """Each term whose length varies, with those after it."""
    return ((term, row[index + 1 :]) for index, term in enumerate(row) if term.least < term.most)


def _matches_in_linear_time(row: Row) -> bool:
    """A term has a choice of where to end if what follows can begin with one of its characters.
    The last one's choices are each settled in a fixed time, but those of the others multiply.
    """
    ways = 1.0
    for term, rest in [*_varying(row)][:-1]:
        if _overlap(term.characters, _first(rest)):
            ways *= term.most - term.least + 1
        if ways > _MAX_WAYS:
            return False
    return True


def _searches_in_linear_time(row: Row) -> bool:
    """Whether no term has a choice, so that a greedy match is the longest, and no match can fail
    after a long way, which the next start would go again.
    """
    return not any(
        _overlap(term.characters, _first(rest))
        or (term.most == math.inf and not _always_follows(term, rest))
        for term, rest in _varying(row)
    )


def _always_follows(term: Term, rest: Row) -> bool:
    word, *boundary = rows_of(r"\w+\b")[0]
    ends_word = term.least > 0 and term.characters == word.characters and [*rest] == boundary
    return ends_word or not any(later.least or later.assertion for later in rest)


def _begin_apart(a: Row, b: Row) -> bool:
    take_characters = all(any(term.least for term in row) for row in (a, b))
    return take_characters and not _overlap(_first(a), _first(b))


def full_matcher(pattern: str) -> Callable[[str], object]:
    """A function whose result is true if the pattern matches all of a text."""
    with suppress(NotSimple):
        if all(map(_matches_in_linear_time, rows := rows_of(pattern))):
            return _in_python(rows).fullmatch
    return _Re2FullMatch(_in_re2(pattern))


class _Re2FullMatch:
    """A set of one pattern answers without making a match object, in under half the time."""

    def __init__(self, compiled: Any) -> None:
        import re2

        self._compiled, self._set = compiled, re2.Set.FullMatchSet(compiled.options)
        self._set.Add(compiled.pattern)
        self._set.Compile()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Re2FullMatch, (self._compiled,)

    def __call__(self, text: str) -> object:
        return self._set.Match(text)


def searcher(pattern: str) -> re.Pattern[str] | _Re2Search:
    """Finds the longest of the leftmost matches. `findall` and `split` show no groups."""
    with suppress(NotSimple):
        rows = rows_of(pattern)
        are_apart = all(_begin_apart(*pair) for pair in combinations(rows, 2))
        if are_apart and all(map(_searches_in_linear_time, rows)):
            return _in_python(rows)
    return _Re2Search(_in_re2(pattern))


@dataclass(frozen=True)
class _Re2Search:
    compiled: Any

    def findall(self, text: str) -> list[str]:
        return [match[0] for match in self.compiled.finditer(text)]

    def split(self, text: str) -> list[str]:
        return list(self.compiled.split(text)[:: self.compiled.groups + 1])

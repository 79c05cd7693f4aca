"""A model's regular expressions, with RE2's syntax and in linear time.

RE2's Python binding costs half a microsecond a call, five times as much as a short match. So a
pattern that comes to a few rows of character classes, none of which can backtrack far, is rewritten
for `re`.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

from ort_core.provider import Unsupported

_ESCAPE, _NUMBER = r"\\[dDsSwWtnr\W]", r"(?:0|[1-9]\d*)"
_ATOM = rf"{_ESCAPE}|\[(?:[^\\\[\]]|{_ESCAPE})+\]|[^\\()\[\]{{}}|*+?^$]"
_REPEAT = rf"[*+?]|\{{{_NUMBER}(?:,{_NUMBER}?)?\}}"
_TOKEN = re.compile(rf"({_ATOM})({_REPEAT}|)|(\(\?:|\)\?|.)")
_MAX_ROWS, _MAX_LENGTH = 16, 1000
_OTHER = "\x80"  # stands for all that is not ASCII, which an atom cannot tell apart
_CHARACTERS = frozenset(map(chr, range(ord(_OTHER) + 1)))


@dataclass(frozen=True)
class _Term:
    characters: frozenset[str]
    repeat: str

    @property
    def is_fixed(self) -> bool:
        return not self.repeat or self.repeat[1:-1].isdigit()

    def stops_at(self, following: _Term) -> bool:
        """Whether there is only one place at which it can end."""
        is_needed = not following.repeat.startswith(("*", "?", "{0"))
        return self.is_fixed or (is_needed and not self.characters & following.characters)

    def __str__(self) -> str:
        is_negated = _OTHER in self.characters
        listed = _CHARACTERS - self.characters if is_negated else self.characters
        return f"[{'^' * is_negated}{re.escape(''.join(sorted(listed)))}]{self.repeat}"


_Row = tuple[_Term, ...]


def _in_re2(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors, options.longest_match = False, True
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise Unsupported(f"RE2 cannot read the pattern {pattern!r}: {reason}") from None


def _rows(pattern: str) -> list[_Row]:
    """A valid pattern with its alternatives multiplied out, or nothing if it is not that simple."""
    if not pattern.isascii() or "[^]" in pattern or len(pattern) > _MAX_LENGTH:
        return []
    outer: list[tuple[list[_Row], list[_Row]]] = []
    done: list[_Row] = []
    rows: list[_Row] = [()]
    for atom, repeat, sign in _TOKEN.findall(pattern):
        if atom and 0 < len(characters := _matched_by(atom)) < len(_CHARACTERS):
            rows = [(*row, _Term(characters, repeat)) for row in rows]
        elif sign == "|":
            done, rows = done + rows, [()]
        elif sign in ("(", "(?:"):
            outer.append((done, rows))
            done, rows = [], [()]
        elif sign in (")", ")?"):
            choices = done + rows + ([()] if sign == ")?" else [])
            done, heads = outer.pop()
            rows = [head + choice for head in heads for choice in choices]
        else:
            return []
        if len(done) + len(rows) > _MAX_ROWS:
            return []
    return done + rows


@lru_cache
def _matched_by(atom: str) -> frozenset[str]:
    """RE2 is asked, so that no difference between the two syntaxes matters."""
    return frozenset(filter(_in_re2(atom).fullmatch, _CHARACTERS))


def _in_python(rows: list[_Row]) -> re.Pattern[str]:
    return re.compile("|".join("".join(map(str, row)) for row in rows))


def _is_linear(row: _Row) -> bool:
    """Whether only the last term whose length varies has a choice of where to end."""
    last = max((index for index, term in enumerate(row) if not term.is_fixed), default=0)
    return all(a.stops_at(b) for a, b in pairwise(row[: last + 1]))


def full_matcher(pattern: str) -> Callable[[str], object]:
    """A function whose result is true if the pattern matches all of a text."""
    compiled, rows = _in_re2(pattern), _rows(pattern.removeprefix("^").removesuffix("$"))
    if rows and all(map(_is_linear, rows)):
        return _in_python(rows).fullmatch
    return _Re2FullMatch(compiled)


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
    compiled, rows = _in_re2(pattern), _rows(pattern)
    if len(rows) == 1 and all(term.is_fixed for term in rows[0][:-1]):
        return _in_python(rows)
    return _Re2Search(compiled)


@dataclass(frozen=True)
class _Re2Search:
    compiled: Any

    def findall(self, text: str) -> list[str]:
        return [match[0] for match in self.compiled.finditer(text)]

    def split(self, text: str) -> list[str]:
        return list(self.compiled.split(text)[:: self.compiled.groups + 1])

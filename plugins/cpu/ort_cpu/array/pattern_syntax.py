"""Reading the simple part of RE2's syntax, as alternatives that are each a row of terms."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, product

Ranges = tuple[tuple[int, int], ...]
"""Of code points, with both ends."""

_MAX_ROWS, _MAX_TERMS, _MAX_LENGTH = 64, 1000, 1000
_MAX_COUNT = 1000  # RE2's limit for a repeat
_CLASS = r"\\[dDsSwW]|\[:\^?[a-z]+:\]"
_CHARACTER = r"\\x\{[0-9a-fA-F]+\}|\\x[0-9a-fA-F]{2}|\\.|[^\\]"
_MEMBER = re.compile(rf"({_CLASS})|({_CHARACTER})(?:-({_CHARACTER}))?", re.DOTALL)
_ATOM = rf"\[\^?+\]?+(?:{_CLASS}|\\.|(?!\[:)[^\\\]])*+\]|(?![()\[{{|*+?])(?:{_CHARACTER})"
_NUMBER = r"(?:0|[1-9][0-9]{0,3})"
_REPEAT = rf"[*+?]|\{{{_NUMBER}(?:,{_NUMBER}?)?\}}"
# A lazy repeat matches the same, since the longest match is always the one wanted.
_TOKEN = re.compile(rf"({_ATOM}|\))(?:({_REPEAT})\??)?|(\((?:\?:|\?P<\w+>)?|.)", re.A | re.S)
_COUNTS = {"": (1, 1), "?": (0, 1), "*": (0, math.inf), "+": (1, math.inf)}
_ASSERTIONS = {"^": r"\A", r"\A": r"\A", "$": r"\Z", r"\z": r"\Z", r"\b": r"\b"}
_CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v", strict=True))
# RE2's classes are ASCII. Unlike Python's, its \s has no vertical tab.
_CLASSES = {
    "d": "0-9",
    "s": "\t\n\f\r ",
    "w": "0-9A-Za-z_",
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": "\t ",
    "digit": "0-9",
    "lower": "a-z",
    "punct": "!-/:-@[-`{-~",
    "space": "\t-\r ",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}


class NotSimple(Exception):
    """Only RE2 can run the pattern, or tell what is wrong with it."""


@dataclass(frozen=True)
class Term:
    """Some characters in a row, or an assertion that takes none. `str` spells it for `re`."""

    characters: Ranges = ()
    least: int = 0
    most: float = 0
    assertion: str = ""

    def __str__(self) -> str:
        if self.assertion:
            return self.assertion
        is_negated = self.characters[-1][1] == sys.maxunicode
        ranges = _complement(self.characters) if is_negated else self.characters
        listed = "".join(rf"\U{a:08x}" + rf"-\U{b:08x}" * (a < b) for a, b in ranges)
        atom = f"[{'^' * is_negated}{listed}]" if listed else "(?s:.)"
        most = "" if self.most == math.inf else self.most
        return atom if self.least == most == 1 else f"{atom}{{{self.least},{most}}}"


Row = tuple[Term, ...]


def rows_of(pattern: str) -> list[Row]:
    """The pattern with its alternatives multiplied out."""
    _require(len(pattern) <= _MAX_LENGTH)
    outer: list[tuple[list[Row], list[Row]]] = []
    done: list[Row] = []
    rows: list[Row] = [()]
    for atom, repeat, sign in _TOKEN.findall(pattern):
        if atom == ")":
            _require(bool(outer))
            choices = _repeated(done + rows, *_counts(repeat))
            done, heads = outer.pop()
            rows = [head + choice for head in heads for choice in choices]
        elif atom:
            term = _term(atom, repeat)
            rows = [(*row, term) for row in rows]
        elif sign == "|":
            done, rows = done + rows, [()]
        else:
            _require(sign.startswith("("))
            outer.append((done, rows))
            done, rows = [], [()]
        _require(len(done + rows) <= _MAX_ROWS and sum(map(len, done + rows)) <= _MAX_TERMS)
    _require(not outer)
    return done + rows


def _require(condition: bool) -> None:
    if not condition:
        raise NotSimple


def _repeated(choices: list[Row], least: int, most: float) -> list[Row]:
    _require(most <= _MAX_ROWS and len(choices) ** most <= _MAX_ROWS)
    ways = (product(choices, repeat=count) for count in range(least, int(most) + 1))
    rows = [tuple(chain(*way)) for way in chain(*ways)]
    _require(len(rows) <= _MAX_ROWS)
    return rows


def _counts(repeat: str) -> tuple[int, float]:
    if repeat in _COUNTS:
        return _COUNTS[repeat]
    low, comma, high = repeat[1:-1].partition(",")
    _require(int(low) <= int(high or low) <= _MAX_COUNT)
    return int(low), math.inf if comma and not high else int(high or low)


def _term(atom: str, repeat: str) -> Term:
    if atom in _ASSERTIONS:
        _require(not repeat)
        return Term(assertion=_ASSERTIONS[atom])
    atom = "[^\n]" if atom == "." else atom
    if atom.startswith("[^"):
        characters = _complement(_members(atom[2:-1]))
    else:
        characters = _members(atom[1:-1] if atom.startswith("[") else atom)
    _require(bool(characters))
    return Term(characters, *_counts(repeat))


def _members(text: str) -> Ranges:
    ranges: list[tuple[int, int]] = []
    for group, low, high in _MEMBER.findall(text):
        if group:
            is_escape = group.startswith("\\")
            name = group[1].lower() if is_escape else group.strip("[:^]")
            _require(name in _CLASSES and is_escape == (len(name) == 1))
            members = _members(_CLASSES[name])
            ranges += _complement(members) if group.isupper() or "^" in group else members
        else:
            _require(high != "[")  # as in [A-[:digit:]], which ends at the first bracket
            ranges.append((_code_point(low), _code_point(high or low)))
    _require(all(low <= high <= sys.maxunicode for low, high in ranges))
    return _complement(_complement(ranges))  # which sorts and merges them


def _code_point(character: str) -> int:
    if len(character) != 2:
        return ord(character) if len(character) == 1 else int(character[2:].strip("{}"), 16)
    sign = _CONTROLS.get(character[1], character[1])
    _require(sign.isascii() and not sign.isalnum())
    return ord(sign)


def _complement(ranges: Iterable[tuple[int, int]]) -> Ranges:
    gaps, start = [], 0
    for low, high in (*sorted(ranges), (sys.maxunicode + 1, 0)):
        if start < low:
            gaps.append((start, low - 1))
        start = max(start, high + 1)
    return tuple(gaps)

"""Small ops that converters of scikit-learn and PyTorch models emit."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array, Node, Unsupported
from ort_cpu.array.contrib.blocks import MICROSOFT
from ort_cpu.array.registry import ops


@ops.kernel("Inverse", domain=MICROSOFT)
def inverse(x: Array) -> Array:
    return np.linalg.inv(x.astype(np.float64)).astype(x.dtype)


@dataclass(frozen=True)
class Tokenizer:
    """Tokens are the matches of `token` if it is given, and otherwise what `separators` leave."""

    token: re.Pattern[str] | None
    separators: tuple[re.Pattern[str], ...]
    shortest: int
    is_marked: bool
    padding: str

    def __call__(self, texts: Array) -> Array:
        rows = [self._tokens(text) for text in texts.flat]
        if self.is_marked and any(rows):
            rows = [["\x02", *row, "\x03"] for row in rows]
        y = np.full((len(rows), max(map(len, rows), default=0)), self.padding, object)
        for line, row in zip(y, rows, strict=True):
            line[: len(row)] = row
        return y.reshape(*texts.shape, y.shape[1])

    def _tokens(self, text: str) -> list[str]:
        tokens = [found[0] for found in self.token.finditer(text)] if self.token else [text]
        for separator in self.separators:
            tokens = [
                t for token in tokens for t in separator.split(token)[:: separator.groups + 1]
            ]
        return [token for token in tokens if len(token) >= self.shortest]


@ops.builder("Tokenizer", domain=MICROSOFT)
def tokenizer(
    node: Node,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: tuple[str, ...] = (),
    tokenexp: str = "",
) -> Tokenizer:
    token, patterns = _compiled(tokenexp) if tokenexp else None, tuple(map(_compiled, separators))
    return Tokenizer(token, patterns, max(mincharnum, 1), bool(mark), pad_value)


def _compiled(pattern: str) -> re.Pattern[str]:
    """As in RE2, for which the patterns are written, the classes of characters know only ASCII."""
    if re.search(r"\[:\^?[a-z]+:\]", pattern):
        raise Unsupported(f"the pattern {pattern!r} has a POSIX class, which Python lacks")
    try:
        return re.compile(pattern, re.ASCII)
    except (re.error, ValueError) as error:
        raise Unsupported(f"Python cannot read the pattern {pattern!r}: {error}") from error

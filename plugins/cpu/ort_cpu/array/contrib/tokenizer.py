"""Tokenizer, which scikit-learn's text vectorizers are converted to."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array, Node
from ort_cpu.array.patterns import searcher
from ort_cpu.array.ragged import Ragged
from ort_cpu.array.registry import MICROSOFT, ops

_START, _END = "\x02", "\x03"
_ONE_SIGN = re.compile(r"""([\s!"#%&',/:;<=>@_`~-])|\\(\W)|\[([^\w\\^\[\]])\]""", re.ASCII)


@dataclass(frozen=True)
class Tokenizer:
    """Each of `cuts` makes tokens from those of the one before."""

    cuts: tuple[Callable[[str], Iterable[str]], ...]
    shortest: int
    is_marked: bool
    padding: str

    def __call__(self, texts: Array) -> Array:
        rows = Ragged.of(map(self.cuts[0], texts.ravel().tolist()))
        for cut in self.cuts[1:]:
            finer = Ragged.of(map(cut, rows.items.tolist()))
            rows = Ragged(finer.items, rows.totals(finer.counts))
        is_kept = np.fromiter(map(len, rows.items.tolist()), np.intp) >= self.shortest
        if not is_kept.all():
            rows = Ragged(rows.items[is_kept], rows.totals(is_kept))
        if not (self.is_marked and rows.items.size):
            return rows.padded(texts.shape, self.padding)
        y = rows.padded((texts.size,), self.padding, margin=1)
        y[:, 0], y[np.arange(len(y)), rows.counts + 1] = _START, _END
        return y.reshape(*texts.shape, -1)


def _merged(separators: tuple[str, ...]) -> tuple[str, ...]:
    """Single signs cut alike in any order, so one pass serves them all."""
    matches = [match for match in map(_ONE_SIGN.fullmatch, separators) if match]
    signs = "".join(sign for match in matches for sign in match.groups(""))
    is_simple = len(matches) == len(separators) and signs.isascii()
    return (f"[{re.escape(signs)}]",) if is_simple else separators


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
    cuts: list[Callable[[str], Iterable[str]]]
    if separators == ("",) or (not separators and tokenexp == "."):
        cuts = [iter]  # each character is a token
    elif separators:
        cuts = [searcher(pattern).split for pattern in _merged(separators)]
    else:
        cuts = [searcher(tokenexp).findall]
    return Tokenizer(tuple(cuts), max(mincharnum, 1), bool(mark), pad_value)

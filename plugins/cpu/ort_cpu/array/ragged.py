"""Rows of strings that differ in length."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat
from operator import iadd

import numpy as np

from ort_core.provider import Array


def objects(items: list[str]) -> Array:
    """Unlike `np.array`, it does not look into each item for a further axis."""
    return np.fromiter(items, object, len(items))


@dataclass(frozen=True)
class Ragged:
    """All rows' `items` in order, and how many of them each row has."""

    items: Array
    counts: Array

    @staticmethod
    def of(rows: Iterable[Iterable[str]]) -> Ragged:
        """Each row is dropped as the next is made, which spares the garbage collector."""
        items: list[str] = []
        counts = np.fromiter(map(len, map(iadd, repeat(items), rows)), np.int64)
        counts[1:] -= counts[:-1].copy()
        return Ragged(objects(items), counts)

    def totals(self, amounts: Array) -> Array:
        """Each row's sum of `amounts`, which has one for each item."""
        running, ends = np.append(0, amounts).cumsum(), self.counts.cumsum()
        return np.asarray(running[ends] - running[ends - self.counts])

    def padded(self, shape: tuple[int, ...], fill: str, margin: int = 0) -> Array:
        """The rows in `shape`, along a new last axis, with `margin` more columns on each side."""
        width = int(np.maximum.reduce(self.counts, initial=0))
        if not margin and len(self.items) == width * len(self.counts):
            return self.items.reshape(*shape, width)
        table = np.empty((len(self.counts), width + 2 * margin), object)
        table.fill(fill)
        table[:, margin : margin + width][np.arange(width) < self.counts[:, None]] = self.items
        return table.reshape(*shape, table.shape[1])

"""Finding values among the fixed keys of a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, repeat
from typing import Any

import numpy as np

from ort_core.provider import Array

Numbering = Callable[[Array], Array]
"""Gives each value the number of its key, from 1, or else 0, in the shape of its argument.

With -1 for none, `take` would be six times as slow on a mix of both.
"""

_MAX_SPAN, _MAX_SPAN_PER_KEY = 1 << 21, 1 << 12  # of integer keys that index a sparse table
_SLOTS_PER_KEY = 16
_MULTIPLIER = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio, which spreads even steps well
_SHARED = -1


def numbering(keys: Array) -> Numbering:
    """A repeated key has its last number. NaN finds NaN, and -0 finds 0."""
    if keys.dtype == object or not len(keys):
        return _Dictionary(dict(zip(keys.tolist(), count(1))))
    codes, from_end = np.unique(_codes(keys)[::-1], return_index=True)
    numbers, (low, high) = len(keys) - from_end, codes[[0, -1]].tolist()
    widest = max(min(_MAX_SPAN, _MAX_SPAN_PER_KEY * len(codes)), _SLOTS_PER_KEY * len(codes))
    if keys.dtype.kind == "f" or high - low > widest:
        return _Hashed(_Slots.of(codes, numbers, _MULTIPLIER), np.append(0, _codes(keys)))
    before, table = codes[:1] - 1, np.zeros(high - low + 3, np.int32)
    table[codes - before] = numbers
    return _Span(before.reshape(()), table)


def _codes(x: Array) -> Array:
    """int64 values that are equal where those of `x` count as equal."""
    if x.dtype.kind == "f":
        x = x + 0  # a copy, in which -0 is 0
        np.putmask(x, x != x, np.nan)
        x = x.view(f"i{x.itemsize}")
    return x.astype(np.int64, copy=False)


@dataclass(frozen=True)
class _Dictionary:
    numbers: dict[Any, int]

    def __call__(self, x: Array) -> Array:
        found = map(self.numbers.get, x.ravel().tolist(), repeat(0))
        return np.fromiter(found, np.int64, x.size).reshape(x.shape)


@dataclass(frozen=True)
class _Span:
    """`table` has an entry for each integer from `before` on. Its first and last are 0."""

    before: Array
    table: Array

    def __call__(self, x: Array) -> Array:
        return np.asarray(self.table.take(x - self.before, mode="clip"))


@dataclass(frozen=True)
class _Slots:
    """A hash table. Keys that would share a slot are in `overflow`, under another multiplier."""

    multiplier: np.uint64
    shift: np.uint64
    table: Array
    overflow: _Slots | None

    @staticmethod
    def of(codes: Array, numbers: Array, multiplier: int) -> _Slots:
        bits = (_SLOTS_PER_KEY * len(codes) - 1).bit_length()
        factor, shift = np.uint64(multiplier), np.uint64(64 - bits)
        slots = _hashed(codes, factor, shift)
        _, groups, sizes = np.unique(slots, return_inverse=True, return_counts=True)
        table, shares, overflow = np.zeros(1 << bits, np.int32), sizes[groups] > 1, None
        table[slots] = np.where(shares, _SHARED, numbers)
        if shares.any():
            overflow = _Slots.of(codes[shares], numbers[shares], multiplier * _MULTIPLIER % 2**64)
        return _Slots(factor, shift, table, overflow)

    def candidates(self, codes: Array) -> Array:
        """The number of the one key that each code can be, or 0."""
        found = self.table.take(_hashed(codes, self.multiplier, self.shift))
        if self.overflow and len(places := (found == _SHARED).nonzero()[0]):
            found[places] = self.overflow.candidates(codes.take(places))
        return found


def _hashed(codes: Array, multiplier: np.uint64, shift: np.uint64) -> Array:
    products: Array = codes.view(np.uint64) * multiplier
    products >>= shift
    return products.view(np.int64)


@dataclass(frozen=True)
class _Hashed:
    slots: _Slots
    codes: Array  # for each number

    def __call__(self, x: Array) -> Array:
        codes = _codes(x.ravel())
        found = self.slots.candidates(codes).astype(np.int64)
        found *= self.codes.take(found) == codes
        return found.reshape(x.shape)

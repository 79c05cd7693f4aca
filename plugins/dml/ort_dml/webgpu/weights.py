"""Constants as the device holds them. A warm start needs these, and no code generator."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ort_core.provider import Array


@dataclass(frozen=True, eq=False)
class Weights:
    """`pack(source, *arguments)`, which is made only while it is put on the device."""

    source: Array
    pack: Callable[..., Array] = np.ascontiguousarray
    arguments: tuple[Any, ...] = ()

    @property
    def key(self) -> Hashable:
        """The same for equal weights, as long as `source` is alive."""
        x = self.source
        return x.ctypes.data, x.shape, x.strides, x.dtype, self.pack, self.arguments

    def packed(self) -> Array:
        return self.pack(self.source, *self.arguments)


def as_rows(matrices: Array) -> Array:
    """[batch, taps, channels, columns], with the last two padded to fours."""
    *_, channels, columns = matrices.shape
    if channels % 4 or columns % 4:
        return np.pad(matrices, [(0, 0), (0, 0), (0, -channels % 4), (0, -columns % 4)])
    return matrices


def as_words(matrices: Array) -> Array:
    """[batch, taps, channels / 4, columns, 4]."""
    rows = as_rows(matrices)
    return rows.reshape(*rows.shape[:2], -1, 4, rows.shape[3]).swapaxes(3, 4)


def as_levels(matrices: Array, bits: int) -> Array:
    """[batch, taps, channels / 4, columns / 4, 4, 4], in so many `bits` each."""
    parts = 8 // bits
    batch, taps, channels, columns = matrices.shape
    fields = [(matrices >> bits * n) & (2**bits - 1) for n in range(parts)]
    rows = as_rows(np.stack(fields, 3).reshape(batch, taps, channels * parts, columns))
    split = rows.reshape(batch, taps, -1, 4, rows.shape[3] // 4, 4)
    blocks = np.ascontiguousarray(split.swapaxes(3, 4)).reshape(-1, parts)
    return reduce(np.bitwise_or, (blocks[:, n] << bits * n for n in range(1, parts)), blocks[:, 0])


def as_bytes(array: Array) -> Array:
    """Padded to whole words."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    missing = -data.size % 4
    return np.concatenate([data, np.zeros(missing, np.uint8)]) if missing else data

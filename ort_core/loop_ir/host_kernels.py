"""What runs in Python between regions. A warm start imports no other part of the loop IR."""

from __future__ import annotations

import os
from dataclasses import dataclass

import numpy as np

from ort_core.graph.dim_function import DimFunction
from ort_core.graph.types import Array, DType


@dataclass(frozen=True)
class SizeReader:
    """Gives the size of one axis, which a symbol then stands for."""

    axis: int

    never_warns = True

    def __call__(self, array: Array) -> int:
        return int(array.shape[self.axis])


@dataclass(frozen=True)
class ShapeValue:
    """Gives a value that is computed from shapes, from the symbols alone."""

    elements: DimFunction
    dtype: DType
    shape: tuple[int, ...]

    def __call__(self, *sizes: int) -> Array:
        return np.array(self.elements(*sizes)).astype(self.dtype).reshape(self.shape)


def random_key() -> Array:
    """From the system, since a stored source would repeat in forked or cached sessions."""
    return np.frombuffer(os.urandom(8), np.uint64)


def as_long_as_cache(total_length: Array, past: Array | None = None) -> Array:
    """An empty array whose second axis has the length of attention's present cache."""
    if (capacity := max(total_length.item(), 0 if past is None else past.shape[2])) < 1:
        raise IndexError(f"a total length of {total_length.item()} is out of range")
    return np.empty((0, capacity), bool)

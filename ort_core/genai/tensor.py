"""onnxruntime-genai's wrapper for an array."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ort_core.graph.types import Array


class Tensor:
    def __init__(self, array: ArrayLike) -> None:
        self._array = np.asarray(array)

    def as_numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self._array, dtype, copy=copy)

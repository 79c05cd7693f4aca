"""Numbers as text, for Cast. A tensor is printed as one string, which is then split."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Array, DType
from ort_cpu.array.ragged import objects

_DIGIT_BY_DIGIT_FROM = 1024  # fewer integers do not repay a few NumPy calls for each decimal place


def parsed(x: Array, dtype: DType) -> Array:
    """In `dtype` if that holds the numbers as they are written, and otherwise in float64."""
    if dtype.kind in "iu":
        try:
            return x.astype(dtype)
        except (ValueError, OverflowError):
            pass  # such as "100.5", which is truncated
    return x.astype(np.float64)


def printed(x: Array) -> Array:
    """As onnxruntime prints them."""
    if x.dtype.kind == "f":
        text = _formatted("%.8g ", x).replace("nan", "NaN").replace("inf", "INF")
    elif x.size < _DIGIT_BY_DIGIT_FROM:
        text = _formatted("%d ", x)
    else:
        text = _decimals(x.ravel())
    return objects(text.split()).reshape(x.shape)


def _formatted(form: str, x: Array) -> str:
    return form * x.size % tuple(x.ravel().tolist())


def _decimals(x: Array) -> str:
    """Integers in columns of one width, with at least one space before each."""
    rest = np.abs(x.astype(np.int64)).view(np.uint64) if x.dtype.kind == "i" else x.astype("u8")
    largest = int(rest.max())
    rest, width = rest.astype(np.min_scalar_type(largest)), len(str(largest))
    characters = np.full((len(x), width + 2), ord(" "), np.uint8)
    lengths = np.zeros(len(x), np.uint8)
    for place in range(1, width + 1):
        is_shown, higher = (rest > 0) | (place == 1), rest // 10
        digits = (rest - higher * 10).astype(np.uint8) + np.uint8(ord("0") - ord(" "))
        characters[:, -place] = digits * is_shown + np.uint8(ord(" "))
        lengths += is_shown
        rest = higher
    negatives = np.flatnonzero(x < 0)
    characters[negatives, width + 1 - lengths[negatives]] = ord("-")
    return characters.tobytes().decode()

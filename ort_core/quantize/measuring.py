"""The error of a model's outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ort_core.graph.types import is_float


def output_error(results: Sequence[Any], expected: Sequence[Any]) -> float:
    """That of the worst output: for floats a share of its norm, else the share that differs."""
    return max(map(_error, results, expected), default=0.0)


def _error(result: Any, expected: Any) -> float:
    if isinstance(expected, dict):
        result, expected = (np.array([*each.values()]) for each in (result, expected))
    if isinstance(expected, list):
        return output_error(result, expected) if len(result) == len(expected) else np.inf
    if np.shape(result) != np.shape(expected):
        return np.inf
    if np.array_equal(result, expected):
        return 0.0
    if not is_float(np.asarray(expected).dtype):
        return float(np.mean(result != expected))
    wide = np.asarray(expected, np.float64)
    with np.errstate(all="ignore"):
        error = np.linalg.norm(result - wide) / np.linalg.norm(wide)
    return float(np.nan_to_num(error, nan=np.inf, posinf=np.inf))

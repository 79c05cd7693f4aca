"""How far one value lies from another."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ort_core.graph.types import Array, is_float


@dataclass(frozen=True)
class Difference:
    """`error` is a share of the reference's norm, and `largest` the greatest in one element."""

    value: str
    error: float
    largest: float
    remark: str = ""
    node: str = ""
    op_type: str = ""
    provider: str | None = None


def difference(name: str, got: Any, want: Any, unit: Any = None) -> Difference:
    """The error is a share of the norm of `unit`, if that is given."""

    def mismatch(remark: str) -> Difference:
        return Difference(name, math.inf, math.inf, remark)

    if isinstance(want, dict) and isinstance(got, dict) and got.keys() == want.keys():
        got, want = np.array([got[key] for key in want]), np.array(list(want.values()))
    if isinstance(want, list) and isinstance(got, list) and len(got) == len(want):
        items = (difference(name, *pair) for pair in zip(got, want, strict=True))
        return max(items, key=lambda item: item.error, default=Difference(name, 0, 0))
    if not (isinstance(got, np.ndarray) and isinstance(want, np.ndarray)):
        return Difference(name, 0, 0) if got is want else mismatch("another structure")
    if not are_alike(got, want):
        return mismatch(f"{got.dtype} {list(got.shape)}, not {want.dtype} {list(want.shape)}")
    if want.dtype == object:
        return Difference(name, 0, 0) if np.array_equal(got, want) else mismatch("other strings")
    got, want = widened(got), widened(want)
    finite = np.isfinite(got) & np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return mismatch("NaN or infinity in other places")
    gap = np.abs(got[finite] - want[finite])
    if not (largest := float(gap.max(initial=0))):
        return Difference(name, 0, 0)
    whole = widened(unit) if isinstance(unit, np.ndarray) else want
    norm = float(np.linalg.norm(whole[np.isfinite(whole)]))
    return Difference(name, float(np.linalg.norm(gap)) / norm if norm else math.inf, largest)


def distance(got: Mapping[str, Any], want: Mapping[str, Any], units: Mapping[str, Any]) -> float:
    """The error of the worst of the outputs that `units` has, as a share of its norm there."""
    errors = (difference(n, got.get(n), want.get(n), unit).error for n, unit in units.items())
    return max(errors, default=0.0)


def output_error(results: Sequence[Any], expected: Sequence[Any]) -> float:
    """That of the worst output. Labels have no norm, so for them it is the share that differs."""

    def error(got: Any, want: Any) -> float:
        if are_alike(got, want) and want.size and not is_float(want.dtype):
            return float(np.mean(got != want))
        return difference("", got, want).error

    return max(map(error, results, expected), default=0.0)


def are_alike(a: Any, b: Any) -> bool:
    """Whether they are arrays of one shape and type. Floats may differ in width."""
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)) or a.shape != b.shape:
        return False
    return bool(a.dtype == b.dtype) or (is_float(a.dtype) and is_float(b.dtype))


def widened(array: Array) -> Array:
    return array.astype(complex if array.dtype.kind == "c" else float).ravel()

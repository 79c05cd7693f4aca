"""How far an engine's outputs lie from the oracle's."""

from __future__ import annotations

from typing import Any

import numpy as np


def relative_error(got: Any, want: Any) -> float:
    """The norm of the difference over the norm of `want`; infinite for another shape."""
    if isinstance(want, list):  # ZipMap's list of dicts
        got, want = ([list(row.values()) for row in rows] for rows in (got, want))
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    if got.shape != want.shape:
        return float("inf")
    error = np.linalg.norm(got - want) / max(float(np.linalg.norm(want)), 1e-3)
    return float(np.nan_to_num(error, nan=np.inf))


def compare(result: dict[str, Any], outputs: Any, expected: Any, tolerance: float) -> None:
    """Record in `result` the largest error so far, and a failure if there is one."""
    if isinstance(outputs, str):
        result.setdefault("failure", outputs)
    elif not isinstance(expected, list) or len(outputs) != len(expected):
        result.setdefault("failure", "no outputs to compare with")
    else:
        result["error"] = max(result.get("error", 0), *map(relative_error, outputs, expected))
        if result["error"] > tolerance:
            result.setdefault("failure", f"outputs differ by {result['error']:.2g}")

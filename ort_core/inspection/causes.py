"""Why a node's result is not what exact arithmetic gives on the same inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ort_core.graph.nodes import Node
from ort_core.graph.types import Array, is_float
from ort_core.passes.qdq import Quantization, is_dequantize
from ort_core.quantize.differences import are_alike, difference, widened
from ort_core.quantize.masks import HUGE

OVERFLOW, CLIPPED, COARSE = "overflow", "a clipped range", "coarse steps"
DEVICE, CHANGED = "a device's fault", "a changed op or weight"

_LARGEST_HALF = 65504.0
_HALF_ERROR = 2e-3  # the most that is put down to 16-bit floats
_WEIGHT_ERROR = 0.3  # the most that is put down to rounded weights
_CLIPPED_WEIGHTS = 0.15  # a share at the ends of the range. A 3x3 filter has a ninth there
_SQUARING = ("Normalization", "ReduceL2", "ReduceSumSquare")
_ON_INTEGERS = ("QLinear", "QGemm", "Integer", "NBits", "DynamicQuantize", "Quantized")


@dataclass(frozen=True)
class Cause:
    kind: str
    evidence: str


@dataclass(frozen=True)
class Symptom:
    """`nodes` gave `got` where `want` is exact, both in real units.

    `largest_input` is the greatest magnitude that they read. With `is_changed`, `want` comes from
    another model's nodes, and no device has a part in the difference.
    """

    got: Any
    want: Any
    nodes: Sequence[Node]
    encoding: Quantization | None
    largest_input: float
    has_mask: bool
    is_changed: bool


def diagnose(symptom: Symptom) -> Cause:
    found = difference("", symptom.got, symptom.want)
    other = CHANGED if symptom.is_changed else DEVICE
    if not are_alike(symptom.got, symptom.want) or symptom.want.dtype.kind in "Oc":
        return Cause(other, f"it gives {found.remark or 'other values'}")
    if not found.error:
        return Cause(CLIPPED, "a mask in it no longer masks")
    with np.errstate(all="ignore"):
        cause = _overflow(symptom) or _range_or_steps(symptom)
    if cause:
        return cause
    off = found.remark or f"a result that is {found.error:.2g} off"
    if symptom.is_changed and (cause := _weights(symptom.nodes, found.error, off)):
        return cause
    if found.error < _HALF_ERROR and not symptom.encoding:
        return Cause(COARSE, f"it gives {off}, as narrow floats do")
    return Cause(other, f"on the same inputs it gives {off}")


def _overflow(symptom: Symptom) -> Cause | None:
    got, want = widened(symptom.got), widened(symptom.want)
    peak = abs(want[np.isfinite(want)]).max(initial=0)
    if not is_float(symptom.want.dtype):
        is_wrapped = (abs(want[got != want]) >= 2**31).all()
        return Cause(OVERFLOW, f"it reaches {peak:.3g}, past 32 bits") if is_wrapped else None
    lost = np.isfinite(want) & ~np.isfinite(got)
    if np.isinf(got[lost]).any() or (lost.any() and peak > _LARGEST_HALF):
        return Cause(OVERFLOW, f"it gives infinity or NaN, where the values reach {peak:.3g}")
    if symptom.encoding:
        is_lost = not np.isfinite(want).all()
        return Cause(OVERFLOW, "it gives infinity or NaN before it is rounded") if is_lost else None
    is_capped = abs(got).max() <= 2.01 * _LARGEST_HALF  # the HTP has no infinity
    if is_capped and _explains(np.where(abs(want) > _LARGEST_HALF, got, want), got, want):
        return Cause(OVERFLOW, f"it reaches {peak:.3g}, and 16-bit floats end at 65504")
    squares = any(node.op_type.endswith(_SQUARING) for node in symptom.nodes)
    is_far = not np.linalg.norm(got - want) < 0.1 * np.linalg.norm(want)
    if is_far and symptom.largest_input ** (2 if squares or lost.any() else 1) > _LARGEST_HALF:
        reads = f"it reads values up to {symptom.largest_input:.3g}"
        return Cause(OVERFLOW, f"{reads}, too large for its arithmetic in 16-bit floats")
    return None


def _range_or_steps(symptom: Symptom) -> Cause | None:
    got, want, encoding = symptom.got.astype(float), symptom.want.astype(float), symptom.encoding
    low, high, step = got.min(), got.max(), 0.0
    if encoding and encoding.dtype.kind in "iu":
        limits = np.iinfo(encoding.dtype)
        low, high = (
            encoding.dequantize(np.full(got.shape, end, encoding.dtype)).astype(float)
            for end in (limits.min, limits.max)
        )
        step = float(encoding.scale.max())
    clipped = want.clip(low, high)
    held = f"{np.min(low):.3g} to {np.max(high):.3g}"
    reach = f"its values span {want.min():.3g} to {want.max():.3g}, and it holds {held}"
    rest = got - clipped
    # Two right implementations may round one step apart.
    if not _explains(clipped + rest.clip(-1.01 * step, 1.01 * step), got, want):
        wraps = step and _explains(np.where(clipped != want, got, want), got, want)
        return Cause(OVERFLOW, f"{reach}, but does not saturate") if wraps else None
    beyond = np.where(abs(want - clipped) > step, want - clipped, 0)
    if np.linalg.norm(beyond) > np.linalg.norm(got - want + beyond):
        return Cause(CLIPPED, reach) if step or low < high else None
    is_mask = symptom.has_mask and np.min(low) <= -HUGE
    typical = np.sqrt(np.mean(np.square(want)))
    holds = f"its range, {held}, takes in a mask and has" if is_mask else f"it holds {held} in"
    return Cause(COARSE, f"{holds} steps of {step:.2g}, for values of about {typical:.2g}")


def _weights(nodes: Sequence[Node], error: float, off: str) -> Cause | None:
    weights = [
        node.input(0).array
        for node in nodes
        if is_dequantize(node) and node.input(0).constant is not None
    ]
    for array in weights:
        if array.ndim > 1 and array.dtype in (np.int8, np.uint8):
            limits = np.iinfo(array.dtype)
            share = np.mean((array <= limits.min + 1) | (array == limits.max))
            if share > _CLIPPED_WEIGHTS and error > 0.05:
                return Cause(CLIPPED, f"{share:.0%} of its weights are at the ends of their range")
    on_integers = any(part in node.op_type for node in nodes for part in _ON_INTEGERS)
    if (weights or on_integers) and error < _WEIGHT_ERROR:
        return Cause(COARSE, f"its quantized {'weights' if weights else 'operands'} give {off}")
    return None


def _explains(guess: Array, got: Array, want: Array) -> bool:
    """Whether `guess` accounts for most of the way from `want` to `got`."""
    return bool(np.linalg.norm(got - guess) < 0.3 * np.linalg.norm(got - want))

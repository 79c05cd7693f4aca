"""Comparing one case with the cpu provider."""

import re
from dataclasses import dataclass, field

import numpy as np
from onnx.printer import to_text

from ort_core import errors
from plugins.dml.tests.cases import NO_FALLBACK
from tests.models import model, node, session

CPU = [("CPUExecutionProvider", {"codegen": "0"})]


@dataclass
class Case:
    """A float may be off by `rtol` of its size plus `floor`, and an integer by `steps`.

    With `is_sum`, its size is that of its terms. With no `rtol`, it must be the cpu provider's.
    If `is_wide`, the cpu provider also runs it in float64. If `is_free`, no size is declared.
    """

    nodes: list
    arrays: dict
    constants: tuple = ()
    rtol: float = 0
    floor: object = 0
    is_sum: bool = False
    steps: int = 0
    is_wide: bool = True
    is_free: bool = False
    opset: int = 21
    outputs: list = field(default_factory=lambda: ["y"])

    def run(self, providers, config=None, change=lambda array: array):
        arrays = {k: v if k == "scales" else change(v) for k, v in self.arrays.items()}
        weights = {name: arrays.pop(name) for name in self.constants if name in arrays}
        inputs = {k: (v.dtype, [None] * v.ndim) if self.is_free else v for k, v in arrays.items()}
        source = model(self.nodes, inputs, self.outputs, weights, opset=self.opset)
        return session(source, providers, config).run(None, arrays)

    def vary(self, d):
        """Sometimes sizes are free, `x` is a transposed view, or an activation follows a sum."""
        self.is_free = not d.integer(0, 3)
        if "x" in self.arrays and "x" not in self.constants and not d.integer(0, 2):
            x = self.arrays.pop("x")
            self.arrays["turned"] = x.T.copy()
            self.nodes.insert(0, node("Transpose", "turned", "x"))
        if self.is_sum and not d.integer(0, 2):
            self.nodes.append(node("Relu", "y", "activated"))
            self.outputs = ["activated"]
        return self

    def __str__(self):
        arrays = (f"{k}: {v.dtype}{list(v.shape)}" for k, v in self.arrays.items())
        return f"{'; '.join(to_text(n).strip() for n in self.nodes)} on {', '.join(arrays)}"


def single(op_type, attributes=None, /, constants=(), outputs=("y",), **given):
    """A case of one node. Arrays and None among `given` are its operands, in their order."""
    operands = {k: v for k, v in given.items() if k not in Case.__annotations__}
    limits = {k: v for k, v in given.items() if k not in operands}
    names = ["" if array is None else name for name, array in operands.items()]
    arrays = {name: np.asarray(array) for name, array in operands.items() if array is not None}
    nodes = [node(op_type, names, outputs, **(attributes or {}))]
    return Case(nodes, arrays, constants, outputs=list(outputs), **limits)


def _doubled(array):
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def _magnitude(array):
    return np.abs(_doubled(array)) if array.dtype.kind == "f" else array


def _is_right(case, ours, plain, exact, size):
    if ours.dtype.kind != "f":
        return ours == plain if not case.steps else abs(ours.astype(int) - plain) <= case.steps
    limits, rounded = np.finfo(ours.dtype), exact.astype(ours.dtype)
    is_half = ours.dtype == np.float16
    is_right = (ours == rounded) | (np.isnan(ours) & np.isnan(exact))
    if not is_half:  # which may overflow on the way, as it does on the CPU
        is_right |= (ours == plain) | (np.isnan(ours) & np.isnan(plain))
        is_right |= (ours == 0) & (abs(exact) <= limits.tiny)
    if case.rtol:
        rtol, least = (2e-3, limits.smallest_subnormal) if is_half else (case.rtol, 4 * limits.tiny)
        bound = rtol * (np.maximum(abs(size), abs(exact)) + case.floor) + least
        # An infinity is right where the bound reaches past the largest number.
        error = np.where(np.isinf(ours), limits.max - exact * np.sign(ours), abs(ours - exact))
        is_right |= np.isfinite(exact) & (error <= bound)
    return is_right


def _outcome(case, providers, config=None):
    try:
        return case.run(providers, config)
    except (errors.Fail, errors.InvalidArgument, errors.InvalidGraph) as error:
        return f"it fails: {error}"


def verdict(case, providers):
    """One of "right", "refused" and "invalid", or else what is wrong."""
    plain = _outcome(case, CPU)
    with np.errstate(all="raise"):
        results = _outcome(case, providers, NO_FALLBACK)
    if isinstance(plain, str):
        return "invalid" if isinstance(results, str) else f"it runs, and on the CPU {plain}"
    if isinstance(results, str):
        return "refused" if re.search("fallback|cannot run with|not whole", results) else results
    exact = case.run(CPU, change=_doubled) if case.rtol and case.is_wide else plain
    sizes = case.run(CPU, change=_magnitude) if case.is_sum else exact
    for ours, *expected in zip(results, plain, exact, sizes, strict=True):
        if (ours.dtype, ours.shape) != (expected[0].dtype, expected[0].shape):
            return f"it gives {ours.dtype}{list(ours.shape)}"
        with np.errstate(all="ignore"):
            wrong = ~_is_right(case, ours, *expected)
        if wrong.any():
            inputs = [a[wrong][:3] for a in case.arrays.values() if a.shape == ours.shape]
            return (
                f"{wrong.sum()} wrong: {ours[wrong][:3]} for {expected[1][wrong][:3]} at {inputs}"
            )
    return "right"

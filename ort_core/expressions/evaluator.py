"""Running an expression on arrays: by NumPy, or by numexpr where that is faster."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ort_core.expressions import numexpr_threads
from ort_core.expressions.expr import CAST, CONSTANT, INPUT, Expr, walk
from ort_core.graph.types import Array

# Below this many values NumPy's temporaries stay in cache, and it wins.
NUMEXPR_MIN_SIZE = 1 << 21
_NUMEXPR_MIN_OPERATIONS = 3
_NUMEXPR_MAX_OPERANDS = 30
_NUMEXPR_MAX_LENGTH = 1000
# NumPy has SIMD loops for these, and numexpr calls the C library for each element.
_SLOW_IN_NUMEXPR = frozenset({"exp", "log", "tanh", "sin", "cos", "power"})
_NUMEXPR_READS_AS_FLOAT = frozenset(map(np.dtype, ("u1", "i1", "u2", "i2")))


class HasThreads(Protocol):
    @property
    def threads(self) -> int: ...


class Evaluator:
    """Calls give the expression's value, broadcast over the arrays that it uses.

    It works on one thread, or on as many as a session's `settings` have.
    """

    def __init__(self, expr: Expr, settings: HasThreads | None = None) -> None:
        self.expr, self._settings = expr, settings
        self._order = walk([expr])
        last_use = {part: step for step in self._order for part in step.arguments}
        self._spent = [{p for p in step.arguments if last_use[p] is step} for step in self._order]

    def __call__(self, *arrays: Any) -> Array:
        is_large = any(array is not None and array.size >= NUMEXPR_MIN_SIZE for array in arrays)
        if is_large and (result := self._by_numexpr(arrays)) is not None:
            return result
        with np.errstate(all="ignore"):
            return self._by_numpy(arrays)

    def _by_numpy(self, arrays: tuple[Any, ...]) -> Array:
        results: dict[Expr, Any] = {}
        for step, spent in zip(self._order, self._spent, strict=True):
            operands = [results[part] for part in step.arguments]
            if step.primitive == INPUT:
                result = arrays[step.payload]
            elif step.primitive == CONSTANT:
                result = step.value
            else:
                result = operands[0] if step.primitive == CAST else step.primitive.numpy(*operands)
            results[step] = np.asarray(result).astype(step.dtype, copy=False)
            for part in spent:
                del results[part]
        return np.asarray(results[self.expr])

    def _by_numexpr(self, arrays: tuple[Any, ...]) -> Array | None:
        if not self._numexpr_source:
            return None
        # Constants go in as arrays: a literal would widen the whole expression to float64.
        operands = {
            f"v{index}": arrays[step.payload] if step.primitive == INPUT else step.value
            for index, step in enumerate(self._order)
            if not step.arguments
        }
        operands["one"] = np.ones((), self.expr.dtype)
        threads = self._settings.threads if self._settings else 1
        result = numexpr_threads.evaluate(self._numexpr_source, operands, threads)
        return None if result is None else np.asarray(result).astype(self.expr.dtype, copy=False)

    @cached_property
    def _numexpr_source(self) -> str | None:
        """The expression in numexpr's syntax, if numexpr computes the same and does it faster."""
        operations = [step for step in self._order if step.arguments]
        slow = sum(step.primitive.name in _SLOW_IN_NUMEXPR for step in operations)
        if (
            self.expr.dtype not in (np.float32, np.float64)
            or len(operations) < _NUMEXPR_MIN_OPERATIONS + 8 * slow
            or len(self._order) - len(operations) > _NUMEXPR_MAX_OPERANDS
        ):
            return None
        texts: dict[Expr, str] = {}
        for index, step in enumerate(self._order):
            parts = [texts[part] for part in step.arguments]
            is_native = all(e.dtype in (self.expr.dtype, bool) for e in (step, *step.arguments))
            if not parts:
                texts[step] = f"v{index}"
            elif self._is_exact_widening(step):
                texts[step] = f"({parts[0]} * one)"
            elif is_native and step.primitive.numexpr:
                texts[step] = step.primitive.numexpr.format(*parts)
            else:
                return None
            if len(texts[step]) > _NUMEXPR_MAX_LENGTH:
                return None
        return texts[self.expr]

    def _is_exact_widening(self, step: Expr) -> bool:
        source = step.arguments[0]
        is_narrow_input = source.primitive == INPUT and source.dtype in _NUMEXPR_READS_AS_FLOAT
        return step.primitive == CAST and step.dtype == self.expr.dtype and is_narrow_input

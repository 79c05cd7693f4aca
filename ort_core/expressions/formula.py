"""An element-wise op, defined by a function on expressions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from ort_core.expressions.evaluator import Evaluator, HasThreads
from ort_core.expressions.expr import Expr, variable
from ort_core.graph.op_table import OpFunctions
from ort_core.graph.types import Array, DType, is_float

definitions = OpFunctions()
"""`f(*expressions, **attributes)` for each element-wise op of ONNX."""


class Formula:
    """A kernel that can also be inlined into a larger expression.

    With `widen`, floats narrower than 32 bits are computed in float32 and rounded once.
    """

    def __init__(
        self, function: Callable[..., Expr], keywords: Mapping[str, Any], widen: bool = True
    ) -> None:
        self.function, self.keywords, self.widen = function, keywords, widen
        self._evaluators: dict[tuple[DType | None, ...], Evaluator] = {}
        self._settings: HasThreads | None = None

    def for_session(self, settings: HasThreads) -> Formula:
        """A copy that works on as many threads as the session has."""
        bound = copy(self)
        bound._settings, bound._evaluators = settings, {}
        return bound

    def apply(self, operands: Sequence[Expr | None]) -> Expr:
        narrow = [o for o in operands if o and is_float(o.dtype) and o.dtype.itemsize < 4]
        if not (narrow and self.widen):
            return self.function(*operands, **self.keywords)
        wide = [o.astype(np.float32) if o in narrow and o else o for o in operands]
        result = self.function(*wide, **self.keywords)
        leading = next(o for o in operands if o and o.dtype != bool)
        is_rounded = result.dtype == np.float32 and leading in narrow
        return result.astype(leading.dtype) if is_rounded else result

    def __call__(self, *arrays: Array | None) -> Array:
        dtypes = tuple(None if array is None else array.dtype for array in arrays)
        if (evaluator := self._evaluators.get(dtypes)) is None:
            operands = [None if d is None else variable(i, d) for i, d in enumerate(dtypes)]
            evaluator = self._evaluators[dtypes] = Evaluator(self.apply(operands), self._settings)
        return evaluator(*arrays)

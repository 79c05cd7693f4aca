"""Sum, Mean, Max and Min of many inputs, as a tree of short loops, which share their code."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from ort_core.expressions import expr as e
from ort_core.expressions.expr import Expr
from ort_core.graph.nodes import Value
from ort_core.loop_ir.translation.translator import Translator, translations

_TOGETHER = 12
_COMBINERS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "Sum": e.add,
    "Mean": e.add,
    "Max": e.maximum,
    "Min": e.minimum,
}


@translations.pattern(*_COMBINERS)
def many_inputs(t: Translator, *inputs: Value) -> Value | None:
    if len(inputs) <= _TOGETHER:
        return None
    combine, parts = _COMBINERS[t.source.op_type], list(inputs)
    t.require_broadcast()
    while len(parts) > 1:
        groups = (parts[first : first + _TOGETHER] for first in range(0, len(parts), _TOGETHER))
        parts = [t.loop(lambda *x: reduce(combine, x), *group, shape=t.shape) for group in groups]
    return t.loop(lambda y: y / len(inputs), *parts) if t.source.op_type == "Mean" else parts[0]

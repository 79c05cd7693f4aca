"""Sum, Mean, Max and Min of many inputs, as a tree of short loops, which share their code."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from ort_core.provider import Expr, Value
from ort_core.provider import expr as e
from ort_cpu.translation.graph import broadcast_checks
from ort_cpu.translation.translator import Translator, pattern

_TOGETHER = 12
_COMBINERS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "Sum": e.add,
    "Mean": e.add,
    "Max": e.maximum,
    "Min": e.minimum,
}


def many_inputs(t: Translator, *inputs: Value) -> Value | None:
    if len(inputs) <= _TOGETHER:
        return None
    combine, parts = _COMBINERS[t.source.op_type], list(inputs)
    t.checks += broadcast_checks(t.source)
    while len(parts) > 1:
        groups = (parts[first : first + _TOGETHER] for first in range(0, len(parts), _TOGETHER))
        parts = [t.loop(lambda *x: reduce(combine, x), *group, shape=t.shape) for group in groups]
    return t.loop(lambda y: y / len(inputs), *parts) if t.source.op_type == "Mean" else parts[0]


for _op_type in _COMBINERS:
    pattern(_op_type)(many_inputs)

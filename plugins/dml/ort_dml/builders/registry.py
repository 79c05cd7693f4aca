"""The table of builders. The capability query is a trial of the lowering itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ort_core.provider import BuildContext, DType, Node, OpRegistry, Unit, Unsupported
from ort_core.provider.op_tables import OpTable, bind_attributes
from ort_core.provider.per_shape import parameters
from ort_core.provider.qdq import QDQ_DOMAIN
from ort_core.provider.shapes import shape_rules
from ort_dml.directml.backend import DirectMlBackend
from ort_dml.lowering.emitter import Emitter
from ort_dml.lowering.steps import Step
from ort_dml.tensors import BOOL, FLOAT16, FLOAT32, INT8, INT32, INT64, UINT8

Function = TypeVar("Function", bound=Callable[..., Any])

MICROSOFT = "com.microsoft"
FLOATS = (FLOAT32, FLOAT16)
BYTES = (INT8, UINT8)
INTEGERS = (INT32, *BYTES)
NUMBERS = (*FLOATS, *INTEGERS)
MOVABLE = (*NUMBERS, BOOL, INT64)


@dataclass(frozen=True)
class Rule:
    """`types` are those that the first input may have."""

    lower: Callable[..., Any]
    types: Sequence[DType]


rules: OpTable[Rule] = OpTable()


def lowers(
    *op_types: str, types: Sequence[DType] = FLOATS, since: int = 1, domain: str = ""
) -> Callable[[Function], Function]:
    """Register `f(emitter, *tensors, **attributes)`. It may ask for `node`, `unit`, `context`."""

    def decorate(function: Function) -> Function:
        for op_type in op_types:
            rules.add(op_type, Rule(function, types), since=since, domain=domain)
        builders.builder(*op_types, since=since, domain=domain)(_tried_step)
        return function

    return decorate


def _tried_step(node: Node, *, unit: Unit, context: BuildContext) -> Step:
    backend: DirectMlBackend = context.provider.backend
    step, emitter = _step(unit, context), Emitter(backend)
    if _folds_away(node):
        return step
    step(emitter, {})
    for operator in emitter.operators:
        if reason := backend.refusal(operator):
            raise Unsupported(reason)
        for buffer in (tensor.buffer for tensor in operator.reads if tensor.is_constant):
            backend.check_size(buffer.dtype, buffer.count)
    return step


def _folds_away(node: Node) -> bool:
    """Whether its outputs are empty, or it reads only constants and empty tensors."""
    empty = [value for value in node.reads if 0 in value.shape]
    if empty and all(value.constant is not None or value in empty for value in node.reads):
        return True
    return all(0 in value.shape for value in node.outputs if value.name)


def untried_step(unit: Unit, context: BuildContext) -> Step:
    """For a node whose shapes only a run can tell. A refusal then moves its whole partition."""
    must_try = not context.settings.cpu_fallback
    is_likely_to_work = shape_rules.find(unit.node) and all(
        value.has_shape for value in unit.node.reads
    )
    if unit.node.domain == QDQ_DOMAIN or not (must_try or is_likely_to_work):
        raise Unsupported("its shapes depend on values that are only known in a run")
    return _step(unit, context)


def _step(unit: Unit, context: BuildContext) -> Step:
    node = unit.node
    rule = rules.find(node)
    assert rule is not None
    on_host = parameters(node)
    for value in (*node.reads, *node.outputs):
        types = list(dict.fromkeys((*(() if value is node.inputs[0] else MOVABLE), *rule.types)))
        is_used = value.name or value.constant is not None
        if is_used and value not in on_host and value.dtype not in types:
            names = ", ".join(dtype.name for dtype in types)
            raise Unsupported(f"{node.op_type} is not supported for {value.dtype}, only {names}")
    return Step(rule.lower, node, bind_attributes(rule.lower, node, unit=unit, context=context))


builders = OpRegistry()

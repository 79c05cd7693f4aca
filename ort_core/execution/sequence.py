"""Running kernels one after another."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from types import MethodType
from typing import Any, TypeAlias

import numpy as np

from ort_core.errors import SESSION_ERRORS, Fail, InvalidArgument, RuntimeException
from ort_core.execution.run_state import Event, RunState, current_run
from ort_core.graph.nodes import Node, Value

Kernel: TypeAlias = Callable[..., Any]
"""Takes a node's operands, and returns its output or a tuple of them. It changes no operand."""

Program: TypeAlias = Callable[..., tuple[Any, ...]]
"""Takes a graph's inputs and returns its outputs. Many threads may call it at once."""


@dataclass(frozen=True)
class Call:
    """A call that has an `op_type` is a node, and is profiled. Others profile their own steps."""

    kernel: Kernel
    reads: tuple[Value | None, ...]
    writes: tuple[Value, ...]
    name: str
    op_type: str = ""

    @staticmethod
    def of(node: Node, kernel: Kernel) -> Call:
        return Call(kernel, node.operands, node.outputs, node.name, node.op_type)


class KernelSequence:
    """A program that makes the calls in order, and drops each value after its last use.

    Its outputs are fresh if only kernels that have `fresh_outputs` write and read them.
    NumPy's warnings are off during it, unless every kernel says that it `never_warns`.
    """

    def __init__(
        self, inputs: Sequence[Value], outputs: Sequence[Value], calls: Sequence[Call]
    ) -> None:
        fresh: set[Value] = set()
        shared: set[Value | None] = set()
        for call in calls:
            is_fresh = getattr(call.kernel, "fresh_outputs", False)
            fresh.update(call.writes if is_fresh else ())
            shared.update(() if is_fresh else call.reads)
        self.fresh_outputs = len((fresh - shared).intersection(outputs)) == len(outputs)
        constants = {v: None for c in calls for v in c.reads if v and v.constant is not None}
        constants |= {value: None for value in outputs if value.constant is not None}
        self._source = _source(inputs, outputs, calls, list(constants))
        self._constants = [value.constant for value in constants]
        self._steps = [(call.kernel, call.name, call.op_type) for call in calls]
        self._link()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "run"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._link()

    def _link(self) -> None:
        scope: dict[str, Any] = {
            "c": self._constants,
            "kernels": [direct(kernel) for kernel, _, _ in self._steps],
            "watched": partial(_watched_kernels, self._steps),
            "failure": partial(_failure, self._steps),
            "AS_THEY_ARE": frozenset([np.ndarray, list, int]),
            "as_outputs": as_outputs,
            "current_run": current_run,
            "SESSION_ERRORS": SESSION_ERRORS,
        }
        exec(self._source, scope)  # the source holds numbered variables, never a name
        self.run: Program = scope.pop("run")
        if not all(getattr(kernel, "never_warns", False) for kernel, _, _ in self._steps):
            self.run = np.errstate(all="ignore")(self.run)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        return self.run(*inputs)


def direct(kernel: Kernel) -> Kernel:
    """The same, but quicker to call: Python enters a method without a detour through C."""
    method = getattr(kernel, "__call__", None)  # noqa: B004
    return method if isinstance(method, MethodType) else kernel


_Step: TypeAlias = tuple[Kernel, str, str]
_TEMPLATE = """
def run({inputs}):
 k = kernels if (state := current_run()) is None else watched(state)
 try:
  {body}
 except SESSION_ERRORS:
  raise
 except Exception as error:
  raise failure(step, error) from error
"""


def _failure(steps: Sequence[_Step], number: int, error: Exception) -> Exception:
    _, name, op_type = steps[number]
    return run_error(f"node {name!r} ({op_type})" if op_type else name, error)


def _watched_kernels(steps: Sequence[_Step], state: RunState) -> list[Kernel]:
    return [partial(_watched, state, *step) for step in steps]


def _source(
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    calls: Sequence[Call],
    constants: Sequence[Value],
) -> str:
    """Straight-line code, which takes a third of the time of a loop over the calls."""
    names: dict[Value | None, str] = {value: f"c[{i}]" for i, value in enumerate(constants)}
    last_use = {value: call for call in calls for value in (*call.writes, *call.reads)}
    kept = {None, *outputs, *constants}
    idle: list[str] = []

    def listed(values: Iterable[Value | None]) -> str:
        return "".join(f"{names[value] if value else None}, " for value in values)

    names |= {value: f"v{index}" for index, value in enumerate(inputs)}
    variables = itertools.count(len(inputs))
    parameters, lines = ", ".join(f"v{index}" for index in range(len(inputs))), []
    for number, call in enumerate(calls):
        lines.append(f"step = {number}; r = k[{number}]({listed(call.reads)})")
        names |= {value: idle.pop() if idle else f"v{next(variables)}" for value in call.writes}
        is_fresh = getattr(call.kernel, "fresh_outputs", False)
        if is_fresh and not call.op_type:  # a program
            lines.append(f"({listed(call.writes)}) = r")
        elif len(call.writes) == 1:
            lines.append(
                f"{names[call.writes[0]]} = r if type(r) in AS_THEY_ARE else as_outputs(r)[0]"
            )
        elif is_fresh and call.writes:
            lines.append(f"({listed(call.writes)}) = r[:{len(call.writes)}]")
        else:
            lines.append(f"[{listed(call.writes)}] = as_outputs(r)[:{len(call.writes)}]")
        spent = [
            names[v]
            for v in dict.fromkeys((*call.reads, *call.writes))
            if v not in kept and last_use[v] is call
        ]
        lines.append(" = ".join(["r", *spent, "None"]))
        idle += spent
    body = "\n  ".join([*lines, f"return ({listed(outputs)})"])
    return _TEMPLATE.format(inputs=parameters, body=body)


def _watched(state: RunState, kernel: Kernel, name: str, op_type: str, *operands: Any) -> Any:
    state.check_cancelled()
    start = perf_counter()
    result = kernel(*operands)
    if state.events is not None and op_type:
        state.events.append(Event(name, op_type, start, perf_counter() - start))
    return result


def as_outputs(result: Any) -> list[Any]:
    """A kernel's result as a list of outputs, with NumPy's scalars turned back into arrays."""
    results = result if type(result) is tuple else (result,)
    return [np.asarray(item) if isinstance(item, np.generic) else item for item in results]


def run_error(where: str, error: Exception) -> Exception:
    """The session's exception for what a kernel raised."""
    if isinstance(error, MemoryError):
        return RuntimeException(f"{where} could not allocate memory: {error}")
    if isinstance(error, IndexError):
        return InvalidArgument(f"{where} failed: {error}")
    return Fail(f"{where} failed: {error}")

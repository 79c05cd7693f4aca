"""Running kernels one after another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np

from ort_core.errors import SESSION_ERRORS, Fail, InvalidArgument, RuntimeException
from ort_core.execution.run_state import Event, current_run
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


@dataclass(frozen=True, slots=True)
class _Step:
    kernel: Kernel
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    frees: tuple[int, ...]
    name: str
    op_type: str


class KernelSequence:
    """A program that makes the calls in order, and drops each value after its last use."""

    def __init__(
        self, inputs: Sequence[Value], outputs: Sequence[Value], calls: Sequence[Call]
    ) -> None:
        slots: dict[Value | None, int] = {value: index for index, value in enumerate(inputs)}
        last_use: dict[Value | None, Call] = {}
        for call in calls:
            last_use |= dict.fromkeys((*call.reads, *call.writes), call)
        for value in (*last_use, *outputs):
            slots.setdefault(value, len(slots))
        kept = set(outputs)
        self._preset = [value and value.constant for value in slots][len(inputs) :]
        self._outputs = [slots[value] for value in outputs]
        self._steps = [
            _Step(
                call.kernel,
                tuple(slots[value] for value in call.reads),
                tuple(slots[value] for value in call.writes),
                tuple(slots[v] for v in {*call.reads, *call.writes} - kept if last_use[v] is call),
                call.name,
                call.op_type,
            )
            for call in calls
        ]

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        values, run = [*inputs, *self._preset], current_run()
        with np.errstate(all="ignore"):
            for step in self._steps:
                if run is not None:
                    run.check_cancelled()
                    start = perf_counter()
                try:
                    results = as_outputs(step.kernel(*[values[slot] for slot in step.reads]))
                    for index, slot in enumerate(step.writes):
                        values[slot] = results[index]
                except SESSION_ERRORS:
                    raise
                except Exception as error:
                    where = f"node {step.name!r} ({step.op_type})" if step.op_type else step.name
                    raise run_error(where, error) from error
                for slot in step.frees:
                    values[slot] = None
                if run is not None and run.events is not None and step.op_type:
                    run.events.append(Event(step.name, step.op_type, start, perf_counter() - start))
        return tuple([values[slot] for slot in self._outputs])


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

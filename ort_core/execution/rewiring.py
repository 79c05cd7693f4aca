"""Calling a program as a graph that has other inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from ort_core.execution.sequence import Program
from ort_core.graph.nodes import Graph


class Rewired:
    """`program` computes `inner`. Like the body of a loop, `outer` may have idle inputs, and
    outputs that are inputs or constants.

    `inputs` has positions among the outer inputs. `outputs` has positions among the program's
    outputs, followed by the outer inputs and then the `constants`.
    """

    def __init__(self, program: Program, inner: Graph, outer: Graph) -> None:
        fixed = [value for value in outer.outputs if value.constant is not None]
        position = {v: n for n, v in enumerate((*inner.outputs, *outer.inputs, *fixed))}
        self.program, self.constants = program, tuple(value.constant for value in fixed)
        self.inputs = [position[value] - len(inner.outputs) for value in inner.inputs]
        self.outputs = [position[value] for value in outer.outputs]
        self._arguments, self._results = _picker(self.inputs), _picker(self.outputs)
        are_own = len(set(inner.outputs) & set(outer.outputs)) == len(outer.outputs)
        self.fresh_outputs = are_own and getattr(program, "fresh_outputs", False)
        self.device = getattr(program, "device", None) if are_own else None

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        return self._results((*self.program(*self._arguments(inputs)), *inputs, *self.constants))


def _picker(positions: Sequence[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))

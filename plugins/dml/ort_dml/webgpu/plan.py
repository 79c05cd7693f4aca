"""A lowered region, as data for a run and for the start-up cache."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from ort_core.provider import Array, DType
from ort_core.provider.shapes import DimFunction
from ort_dml.webgpu.weights import Weights

GRID_WIDTH = 32768  # workgroups along the first dimension, which takes at most 65,535
STATUS_BYTES = 32
"""A run's first failure, in words: its `Failure`, its node's number, an int64 and a size."""


class Failure(IntEnum):
    INDEX = 1
    EXPONENT = 2
    LENGTH = 3


@dataclass(frozen=True)
class Port:
    """An output may lie where the input with the number `overwrites` does."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    overwrites: int | None


@dataclass(frozen=True)
class Step:
    """A dispatch. `bound` are places among the slots, followed by the weights."""

    code: str
    bound: tuple[int, ...]
    written: tuple[bool, ...]
    uniform_offset: int
    uniform_size: int
    nodes: tuple[int, ...]


@dataclass(frozen=True)
class SizeCheck:
    message: str
    is_exact: bool
    slack: int
    shown: tuple[int, ...]


@dataclass(frozen=True)
class RegionPlan:
    """`table` takes the symbols' sizes, and a flag for each output that may overwrite an input.

    Shapes, checks, `uniforms`, `groups`, `iterations` and `sizes` are positions in its result. A
    slot holds buffers of the `sizes` from its start on. The first are for the status, the inputs
    and the outputs.
    """

    names: tuple[str, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    steps: tuple[Step, ...]
    weights: tuple[Weights, ...]
    uniforms: Array
    groups: Array
    iterations: Array
    invocations: Array
    sizes: Array
    slot_starts: Array
    largest_weight: int
    checks: tuple[SizeCheck, ...]
    table: DimFunction

    def __str__(self) -> str:
        shaders = {code: n for n, code in enumerate(dict.fromkeys(s.code for s in self.steps))}
        slots = len(self.slot_starts)

        def listed(step: Step, written: bool) -> str:
            places = (
                n for n, w in zip(step.bound, step.written, strict=True) if w == written and n
            )
            return ", ".join(f"%{n}" if n < slots else "const" for n in places)

        ports = [("input", port) for port in self.inputs] + [("output", p) for p in self.outputs]
        lines = [f"{role} %{n}: {p.dtype}  # {p.name!r}" for n, (role, p) in enumerate(ports, 1)]
        for step in self.steps:
            names = ", ".join(dict.fromkeys(repr(self.names[number]) for number in step.nodes))
            call = f"shader{shaders[step.code]}({listed(step, False)})"
            lines.append(f"{listed(step, True)} = {call}  # {names}")
        return "\n".join(lines)

    def source(self) -> str:
        shaders = dict.fromkeys(step.code for step in self.steps)
        return "\n".join(f"// shader{number}\n{code}" for number, code in enumerate(shaders))

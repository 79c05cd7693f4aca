"""Operators in running order, and the memory that they need."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from ort_dml.operators import Operator
from ort_dml.tensors import Buffer, Tensor

_SMALLEST_SLOT = 256


@dataclass(frozen=True)
class Slot:
    """A piece of device memory. All of a session's schedules share those that are equal."""

    size: int
    number: int


@dataclass(frozen=True)
class Schedule:
    """Inputs and outputs are row-major, each in a buffer of its own. Outputs are computed."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]

    def slots(self, size_of: Callable[[Buffer], int]) -> dict[Buffer, Slot]:
        """A slot for each buffer but the constants. It is used again after its last reader."""
        last_use = {t.buffer: op for op in self.operators for t in (*op.reads, *op.writes)}
        kept = {tensor.buffer for tensor in self.outputs}
        slots: dict[Buffer, Slot] = {}
        free: dict[int, list[Slot]] = defaultdict(list)
        made: Counter[int] = Counter()

        def place(buffer: Buffer) -> None:
            size = max(1 << (size_of(buffer) - 1).bit_length(), _SMALLEST_SLOT)
            if not free[size]:
                free[size].append(Slot(size, made[size]))
                made[size] += 1
            slots[buffer] = free[size].pop()

        for tensor in self.inputs:
            place(tensor.buffer)
        for operator in self.operators:
            for tensor in operator.writes:
                place(tensor.buffer)
            for buffer in dict.fromkeys(t.buffer for t in (*operator.reads, *operator.writes)):
                if last_use[buffer] is operator and buffer in slots and buffer not in kept:
                    free[slots[buffer].size].append(slots[buffer])
        return slots

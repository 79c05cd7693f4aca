"""Reading steps from the table. Short ones that do not depend on each other form a batch, whose
items are shared between threads as those of one step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ort_cpu.codegen.function import Function, Variable
from ort_cpu.codegen.values import I64, Index, Ptr, Val
from ort_cpu.runtime.layout import (
    ARGUMENT,
    EFFORT,
    MAX_PARTS,
    PART,
    STEP_HEADER,
    Argument,
    Cell,
    Effort,
    Job,
    Method,
    Part,
    StepHeader,
    TableHeader,
)

_Record = TypeVar("_Record", Argument, Cell, Effort, Job, Method, Part, StepHeader, TableHeader)


def load_record(record: type[_Record], start: Ptr) -> _Record:
    return record._make((start + word).load() for word in range(len(record._fields)))


class Batch:
    """Gathers steps from a position on, and writes their parts and arguments from `room` on."""

    def __init__(self, f: Function, room: Val, value_of: Callable[[Ptr], Val]) -> None:
        self._f, self._value_of, self._room = f, value_of, f.variable(room)
        self.items, self.cycles, self.last_part = (f.variable(0) for _ in range(3))
        self._count, self._first_step, self._last_step = (f.variable(0) for _ in range(3))

    def gather(self, table: Ptr, position: Variable, end: Val, most_cycles: Val) -> None:
        """If `most_cycles` is negative, it takes one step even if that is idle."""
        f = self._f
        with f.repeat() as again_if:
            header = load_record(StepHeader, step := table + position.get())
            given = step + STEP_HEADER
            effort = Effort._make(self._value_of(given + ARGUMENT * n) for n in range(EFFORT))
            is_first, is_idle = self._count.get().equals(0), effort.items <= 0
            with f.when(is_first | is_idle | self._admits(header, effort, most_cycles)):
                with f.when(~is_idle):
                    self._add(position.get(), header, effort, given + ARGUMENT * EFFORT)
                position.set(position.get() + STEP_HEADER + ARGUMENT * header.argument_count)
                again_if((position.get() < end) & (self.cycles.get() <= most_cycles))

    def _admits(self, header: StepHeader, effort: Effort, most_cycles: Val) -> Val:
        """Threads get equal numbers of items, so those must take about as long."""
        old, new = self.cycles.get() * effort.items, effort.cycles * self.items.get()
        is_alike: Val = (old <= 2 * new) & (new <= 2 * old)
        is_free: Val = (header.awaited < self._first_step.get()) & (
            self._last_step.get() < header.node_start
        )
        fits: Val = (effort.cycles <= most_cycles) & (self._count.get() < MAX_PARTS)
        return is_free & is_alike & fits

    def _add(self, position: Val, header: StepHeader, effort: Effort, given: Ptr) -> None:
        f, count = self._f, header.argument_count - EFFORT
        start = f.pointer(self._room.get(), I64)
        part = Part(header.kernel, self.items.get(), self.last_part.get(), position)
        for word, value in enumerate(part):
            (start + word).store(value)
        with f.loop(count) as number:
            (start + (PART + number)).store(self._value_of(given + ARGUMENT * number))
        self.last_part.set(start.address())
        self._room.set((start + (PART + count)).address())
        self._first_step.set(f.select(self._count.get() > 0, self._first_step.get(), position))
        self._last_step.set(position)
        self._count.set(self._count.get() + 1)
        self.items.set(self.items.get() + effort.items)
        self.cycles.set(self.cycles.get() + effort.cycles)


def run_item(f: Function, job: Job, item: Val, thread: Index) -> Val:
    """Gives 0, or the position of the item's step if it fails."""
    address = f.variable(job.part)
    with f.repeat() as again_if:
        part = load_record(Part, start := f.pointer(address.get(), I64))
        address.set(part.previous)
        again_if(item < part.first)
    scratch = job.scratch + thread * job.scratch_size
    status = f.run_at(part.kernel, start + PART, item - part.first, scratch)
    return f.select(status > 0, part.position, 0)

"""The generated code that walks a table of steps and shares their items between threads.

Each thread has a ticket: a range of items, as `end << 32 | next`, and a count of those that are not
finished. Whoever adds 1 to a ticket and finds `next < end` owns that item, and only then reads the
job. A worker that has finished its own range looks at a few other tickets, more in a long step. The
run's own thread looks at all, so it never waits for a worker that is asleep or gone.

No word is written by all threads, so a step costs a fixed number of transfers for each.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ort_cpu.codegen.function import Function, Variable, ceil_div
from ort_cpu.codegen.loader import YIELD
from ort_cpu.codegen.values import BOOL, I64, U8, Index, Ptr, Val
from ort_cpu.runtime.batching import Batch, load_record, run_item
from ort_cpu.runtime.layout import (
    ADDRESS,
    ARENA,
    BUSY,
    CELL,
    FIRST_OPERAND,
    HEADER,
    JOB,
    LEFT,
    LINE,
    LOOK_CYCLES,
    LOOKS,
    MAX_ARGUMENTS,
    NO_ARRAY,
    POOL,
    SHARED_CYCLES,
    SHARERS,
    SIZE,
    SLOTS,
    STATUS,
    TABLE,
    THREAD_CYCLES,
    TICKETS,
    Argument,
    Cell,
    Effort,
    Job,
    Method,
    Part,
    TableHeader,
)

_CYCLES_BETWEEN_SIGNALS = 200_000_000
_BATCHED_CYCLES = 100_000  # for each worker. A longer step keeps each thread on its own rows
_SPARE_CYCLES = 100_000  # of a step, for each thread that only evens out delays
_PAUSES_BETWEEN_YIELDS = 2048
_ITEMS_OFFSET = tuple.__basicsize__  # of a tuple's items, in CPython's memory
_DATA_OFFSET = object.__basicsize__  # of an ndarray's data pointer, which NumPy's ABI fixes


def _read(word: Ptr) -> Val:
    return word.f.value(f"load atomic i64, {word} acquire, align 8", I64)


def _write(word: Ptr, value: Index) -> None:
    word.f.line(f"store atomic {word.f.index(value)}, {word} release, align 8")


def _exchange(word: Ptr, operation: str, value: Index) -> Val:
    return word.f.value(
        f"atomicrmw {operation} {word}, {word.f.index(value)} acq_rel, align 8", I64
    )


def _pause(f: Function) -> None:
    if f.target.architecture == "x86_64":
        f.call("llvm.x86.sse2.pause", None)
    elif f.target.architecture == "aarch64":
        f.call("llvm.aarch64.isb", None, "i32 15")


def _yield_core(f: Function) -> None:
    """With more threads than cores, the one that is waited for may be waiting for this core."""
    f.call(YIELD, "i32")


def _has_items(ticket: Val) -> Val:
    return (ticket & 0xFFFFFFFF) < (ticket >> 32)


def _ticket(pool: Ptr, thread: Index) -> Ptr:
    return pool + (TICKETS + thread * LINE)


def sharing(items: Any, cycles: Any, threads: Any, least: Callable[..., Any]) -> tuple[Any, Any]:
    """How many threads a step gets, and at how many other tickets each worker looks."""
    sharers = least(least(items, threads), cycles // THREAD_CYCLES + 1)
    # A short step does without the threads that would not end it sooner.
    sharers = least(sharers, ceil_div(items, ceil_div(items, sharers)) + cycles // _SPARE_CYCLES)
    return sharers, least(cycles // (sharers * LOOK_CYCLES) + 1, sharers - 1)


@dataclass(frozen=True)
class _Drain:
    """Runs the items of one ticket, until it has none."""

    def write(self, f: Function) -> None:
        pool, ticket = f.pointer_parameter(I64), f.pointer_parameter(I64)
        thread, finished = f.integer_parameter(), f.variable(0)
        with f.repeat() as again_if:
            claim = _exchange(ticket, "add", 1)
            with f.when(_has_items(claim)):
                status = run_item(f, load_record(Job, ticket + JOB), claim & 0xFFFFFFFF, thread)
                with f.when(status > 0):
                    _exchange(pool + STATUS, "max", status)
                finished.set(finished.get() + 1)
                again_if(_has_items(claim + 1))
        with f.when(finished.get() > 0):
            _exchange(ticket + LEFT, "sub", finished.get())


def _help(f: Function, pool: Ptr, thread: Index, sharers: Val, looks: Val) -> None:
    """Drains the thread's own ticket, and then those after it. Stale counts only change which."""
    f.run(_Drain(), pool, _ticket(pool, thread), thread)
    with f.loop(1, looks + 1) as turn:
        other = turn + thread
        ticket = _ticket(pool, f.select(other < sharers, other, other - sharers))
        with f.when(_has_items(_read(ticket))):
            f.run(_Drain(), pool, ticket, thread)


def _await_all(f: Function, pool: Ptr, sharers: Val) -> None:
    """Each look takes in every count, so that when the last thread ends, only its own is left to
    fetch. No item is unclaimed by now, so looking takes no line from a thread that needs it.
    """
    waited = f.variable(0)
    with f.repeat() as again_if:
        left = f.variable(0)
        with f.loop(sharers) as thread:
            left.set(left.get() | _read(_ticket(pool, thread) + LEFT))
        with f.when(is_open := left.get() > 0):
            _pause(f)
            waited.set(waited.get() + 1)
            with f.when((waited.get() % _PAUSES_BETWEEN_YIELDS).equals(0)):
                _yield_core(f)
        again_if(is_open)


@dataclass(frozen=True)
class Worker:
    """Serves its ticket. It returns once no run has held the pool for `patience` pauses."""

    def write(self, f: Function) -> None:
        pool = f.pointer_parameter(I64)
        thread = f.integer_parameter()
        patience = f.integer_parameter()
        ticket, idle, waited = _ticket(pool, thread), f.variable(0), f.variable(0)
        with f.repeat() as again_if:
            with f.loop(64):
                with f.when(_has_items(_read(ticket))):
                    _help(f, pool, thread, _read(ticket + SHARERS), _read(ticket + LOOKS))
                    idle.set(0)
                    waited.set(0)
                _pause(f)
            idle.set(f.select(_read(pool + BUSY) > 0, 0, idle.get() + 64))
            waited.set(waited.get() + 64)
            with f.when((waited.get() % _PAUSES_BETWEEN_YIELDS).equals(0)):
                _yield_core(f)
            again_if(idle.get() <= patience)


@dataclass(frozen=True)
class Runner:
    """Runs steps from a position for some tens of milliseconds or, given its negative, one step.

    It returns 0 at the end, the position to go on from, or minus that of a step that failed.
    """

    def write(self, f: Function) -> None:
        arrays = (f.pointer_parameter(U8) + _ITEMS_OFFSET).cast(I64)
        start = f.integer_parameter()
        position = f.variable(f.max(start, -start))
        budget = f.variable(f.select(start < 0, -1, _CYCLES_BETWEEN_SIGNALS))

        def data(number: Index) -> Val:
            return f.pointer((arrays + number).load() + _DATA_OFFSET, I64).load()

        table, slots, pool = (f.pointer(data(number), I64) for number in (TABLE, SLOTS, POOL))
        end, scratch_slot = load_record(TableHeader, table)
        scratch, scratch_size = data(ARENA), (slots + scratch_slot).load()
        pool_size = (pool + SIZE).load()
        most_cycles = f.select(start < 0, -1, (pool_size - 1) * _BATCHED_CYCLES)

        def value_of(argument: Ptr) -> Val:
            array, slot, addend = load_record(Argument, argument)
            base = f.select(array.equals(NO_ARRAY), 0, data(f.max(array, 0)))
            value: Val = base + (slots + slot).load() + addend
            return value

        has_pool, status = f.variable(0), f.variable(0)
        with f.when(position.get() < end), f.repeat() as again_if:
            batch = Batch(f, scratch + pool_size * scratch_size, value_of)
            batch.gather(table, position, end, most_cycles)
            job = Job(batch.last_part.get(), scratch, scratch_size)
            effort = Effort(batch.items.get(), batch.cycles.get())
            status.set(self.run_step(f, pool, job, effort, has_pool))
            budget.set(budget.get() - effort.cycles)
            again_if(status.get().equals(0) & (position.get() < end) & (budget.get() >= 0))
        with f.when(has_pool.get() > 0):
            _write(pool + BUSY, 0)
        onward = f.select(position.get() < end, position.get(), 0)
        f.leave(f.select(status.get() > 0, -status.get(), onward))

    def run_step(self, f: Function, pool: Ptr, job: Job, effort: Effort, has_pool: Variable) -> Val:
        (items, cycles), size, status = effort, (pool + SIZE).load(), f.variable(0)
        is_shared = (items > 1) & (items < 2**31) & (cycles >= SHARED_CYCLES) & (size > 1)
        with f.when(is_shared & has_pool.get().equals(0)):  # another run may hold it
            has_pool.set(1 - _exchange(pool + BUSY, "xchg", 1))
        is_shared = is_shared & (has_pool.get() > 0)
        with f.when(is_shared):
            status.set(self._share(f, pool, job, items, *sharing(items, cycles, size, f.min)))
        with f.when(~is_shared), f.loop(items) as item:
            status.set(f.max(status.get(), run_item(f, job, item, 0)))
        return status.get()

    def _share(self, f: Function, pool: Ptr, job: Job, items: Val, sharers: Val, looks: Val) -> Val:
        end, part = f.variable(items), f.variable(job.part)
        with f.loop(sharers) as turn:
            thread = sharers - 1 - turn
            ticket, first = _ticket(pool, thread), ceil_div(items * thread, sharers)
            with f.repeat() as again_if:
                last = load_record(Part, f.pointer(address := part.get(), I64))
                part.set(f.select(is_beyond := last.first >= end.get(), last.previous, address))
                again_if(is_beyond)
            for word, value in enumerate(job._replace(part=address)):
                (ticket + (JOB + word)).store(value)
            for word, value in (LEFT, end.get() - first), (SHARERS, sharers), (LOOKS, looks):
                _write(ticket + word, value)
            _write(ticket, end.get() << 32 | first)
            end.set(first)
        _help(f, pool, 0, sharers, sharers - 1)
        _await_all(f, pool, sharers)
        status = _read(pool + STATUS)
        with f.when(status > 0):
            _write(pool + STATUS, 0)
        return status


@dataclass(frozen=True)
class Entry:
    """Takes the arguments of a `Runner` as Python objects, and calls it without the GIL."""

    def write(self, f: Function) -> None:
        own, arguments = f.integer_parameter(), f.pointer_parameter(I64)
        f.integer_parameter()  # their count
        method = load_record(Method, f.pointer(f.pointer(own + _DATA_OFFSET, I64).load(), I64))
        position = f.run_at(method.PyLong_AsLongLong, (arguments + 1).load())
        thread = f.run_at(method.PyEval_SaveThread)
        onward = f.run_at(method.runner, arguments.load(), position)
        f.run_at(method.PyEval_RestoreThread, thread)
        f.leave(f.run_at(method.PyLong_FromLongLong, onward))


@dataclass(frozen=True)
class LoopDriver:
    """Calls a `Runner` until a count reaches `stop`, or the bool at the cell `flag` is false.

    It returns 0 for the first, 1 for the second, and -1 if a step fails.
    """

    def write(self, f: Function) -> None:
        runner, cells, size = f.integer_parameter(), f.pointer_parameter(I64), f.integer_parameter()
        count, stop, flag = f.pointer_parameter(I64), f.integer_parameter(), f.integer_parameter()
        arrays = f.array(MAX_ARGUMENTS, I64)  # what the runner reads of a tuple of ndarrays
        with f.loop(size) as number:
            (arrays + number).store((cells + (CELL * number + ADDRESS)).address() - _DATA_OFFSET)
        with f.loop(count.load(), stop) as iteration:
            position = f.variable(HEADER)
            with f.repeat() as again_if:
                position.set(f.run_at(runner, arrays.address() - _ITEMS_OFFSET, position.get()))
                again_if(position.get() > 0)
            with f.when(position.get() < 0):
                f.leave(-1)
            count.store(iteration + 1)
            with f.when(flag >= 0):
                is_on = f.pointer((cells + (CELL * flag + ADDRESS)).load(), BOOL).load()
                with f.when(~is_on):
                    f.leave(1)
            with f.loop(FIRST_OPERAND, size) as number:
                cell = load_record(Cell, cells + CELL * number)
                before = (cells + (CELL * cell.source + ADDRESS)).load()
                (cells + (CELL * number + ADDRESS)).store(before + cell.stride ^ cell.toggle)

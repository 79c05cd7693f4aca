"""The generated code that walks a table of steps and shares their items between threads.

Each thread has a ticket: a range of items, as `end << 32 | next`. Whoever adds 1 to a ticket and
finds `next < end` owns that item, and only then reads the job. A thread that has finished its own
range takes from the others', so nobody waits for a worker that is asleep or gone.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

from ort_cpu.codegen.function import Function, ceil_div
from ort_cpu.codegen.loader import YIELD
from ort_cpu.codegen.values import BOOL, I64, U8, Index, Ptr, Val
from ort_cpu.runtime.layout import (
    ADDRESS,
    ARENA,
    ARGUMENT,
    BUSY,
    CELL,
    DONE,
    EFFORT,
    FIRST_OPERAND,
    HEADER,
    JOB,
    LINE,
    MAX_ARGUMENTS,
    NO_ARRAY,
    POOL,
    SHARED_CYCLES,
    SHARERS,
    SIZE,
    SLOTS,
    STATUS,
    STEP_HEADER,
    TABLE,
    TICKETS,
    Argument,
    Cell,
    Effort,
    Job,
    StepHeader,
    TableHeader,
)

_CYCLES_BETWEEN_SIGNALS = 200_000_000
_PAUSES_BETWEEN_YIELDS = 2048
_ITEMS_OFFSET = tuple.__basicsize__  # of a tuple's items, in CPython's memory
_DATA_OFFSET = object.__basicsize__  # of an ndarray's data pointer, which NumPy's ABI fixes
_Record = TypeVar("_Record", Argument, Cell, Effort, Job, StepHeader, TableHeader)


def _load(record: type[_Record], start: Ptr) -> _Record:
    return record._make((start + word).load() for word in range(len(record._fields)))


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


@dataclass(frozen=True)
class _Drain:
    """Runs items until no ticket has any."""

    def write(self, f: Function) -> None:
        pool, thread = f.pointer_parameter(I64), f.integer_parameter()
        finished = f.variable(0)
        # If this count is stale, that only changes which tickets are tried.
        threads = f.max(_read(pool + (TICKETS + SHARERS + thread * LINE)), thread + 1)
        with f.loop(threads) as turn:
            other = thread + turn
            ticket = pool + (TICKETS + f.select(other < threads, other, other - threads) * LINE)
            may_have_items = f.variable(f.constant(True, BOOL))
            with f.when(turn > 0):  # reading first would cost the owner a second transfer
                may_have_items.set(_has_items(_read(ticket)))
            with f.when(may_have_items.get()), f.repeat() as again_if:
                claim = _exchange(ticket, "add", 1)
                with f.when(_has_items(claim)):
                    kernel, arguments, scratch, size = _load(Job, ticket + JOB)
                    status = f.run_at(
                        kernel, arguments, claim & 0xFFFFFFFF, scratch + thread * size
                    )
                    with f.when(status > 0):
                        _write(pool + STATUS, status)
                    finished.set(finished.get() + 1)
                    again_if(_has_items(claim + 1))
        with f.when(finished.get() > 0):
            _exchange(pool + DONE, "add", finished.get())


@dataclass(frozen=True)
class Worker:
    """Serves its ticket. It returns once no run has held the pool for `patience` pauses."""

    def write(self, f: Function) -> None:
        pool = f.pointer_parameter(I64)
        thread = f.integer_parameter()
        patience = f.integer_parameter()
        idle, waited = f.variable(0), f.variable(0)
        with f.repeat() as again_if:
            with f.loop(64):
                with f.when(_has_items(_read(pool + (TICKETS + thread * LINE)))):
                    f.run(_Drain(), pool, thread)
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
        end, scratch_slot = _load(TableHeader, table)
        scratch, scratch_size = data(ARENA), (slots + scratch_slot).load()
        pool_size = (pool + SIZE).load()
        arguments = f.pointer(scratch + pool_size * scratch_size, I64)
        has_pool, status = f.variable(0), f.variable(0)
        with f.when(position.get() < end), f.repeat() as again_if:
            step = table + position.get()
            kernel, count = _load(StepHeader, step)
            given = step + STEP_HEADER
            first = _load(Argument, given)
            is_idle = ((slots + first.slot).load() + first.addend).equals(0)
            with f.loop(f.select(is_idle, EFFORT, count)) as number:
                array, slot, addend = _load(Argument, given + ARGUMENT * number)
                base = f.select(array.equals(NO_ARRAY), 0, data(f.max(array, 0)))
                (arguments + number).store(base + (slots + slot).load() + addend)
            items, cycles = _load(Effort, arguments)
            is_shared = (items > 1) & (items < 2**31) & (cycles >= SHARED_CYCLES) & (pool_size > 1)
            with f.when(is_shared & has_pool.get().equals(0)):  # another run may hold it
                has_pool.set(1 - _exchange(pool + BUSY, "xchg", 1))
            is_shared = is_shared & (has_pool.get() > 0)
            with f.when(is_shared):
                job = Job(kernel, (arguments + EFFORT).address(), scratch, scratch_size)
                status.set(self._share(f, pool, job, items, cycles))
            with f.when(~is_shared), f.loop(items) as item:
                status.set(status.get() | f.run_at(kernel, arguments + EFFORT, item, scratch))
            with f.when(status.get().equals(0)):
                position.set(position.get() + STEP_HEADER + ARGUMENT * count)
                budget.set(budget.get() - cycles)
                again_if((position.get() < end) & (budget.get() >= 0))
        with f.when(has_pool.get() > 0):
            _write(pool + BUSY, 0)
        onward = f.select(position.get() < end, position.get(), 0)
        f.leave(f.select(status.get() > 0, -position.get(), onward))

    def _share(self, f: Function, pool: Ptr, job: Job, items: Val, cycles: Val) -> Val:
        goal = _read(pool + DONE) + items  # it only ever grows, which spares a write
        threads = f.min(f.min(items, (pool + SIZE).load()), cycles // SHARED_CYCLES + 1)
        with f.loop(threads) as turn:
            thread = threads - 1 - turn
            ticket = pool + (TICKETS + thread * LINE)
            for word, value in enumerate(job):
                (ticket + (JOB + word)).store(value)
            _write(ticket + SHARERS, threads)
            first, last = (ceil_div(items * (thread + i), threads) for i in (0, 1))
            _write(ticket, last << 32 | first)
        f.run(_Drain(), pool, 0)
        waited = f.variable(0)
        with f.repeat() as again_if, f.when(_read(pool + DONE) < goal):
            _pause(f)
            waited.set(waited.get() + 1)
            with f.when((waited.get() % _PAUSES_BETWEEN_YIELDS).equals(0)):
                _yield_core(f)
            again_if(f.constant(True, BOOL))
        status = _read(pool + STATUS)
        with f.when(status > 0):
            _write(pool + STATUS, 0)
        return status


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
                cell = _load(Cell, cells + CELL * number)
                before = (cells + (CELL * cell.source + ADDRESS)).load()
                (cells + (CELL * number + ADDRESS)).store(before + cell.stride ^ cell.toggle)

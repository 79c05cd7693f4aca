"""A run of generated steps: plain data, and the kernel that runs it."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, call
from time import perf_counter
from typing import Any

import numpy as np

from ort_core.provider import Array, DType, Event, Fail, InvalidArgument, RunState, current_run
from ort_core.provider.shapes import DimFunction
from ort_cpu.codegen.loader import Library
from ort_cpu.runtime.builtin import builtin
from ort_cpu.runtime.layout import (
    ADDRESS,
    ARGUMENT,
    FIRST_OPERAND,
    HEADER,
    SLOTS,
    STEP_HEADER,
    Argument,
)
from ort_cpu.runtime.memory_pool import RECYCLED_FROM, MemoryPool
from ort_cpu.runtime.thread_pool import shared_pool

_REPEAT = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 7)
_MAX_FRAMES = 256
_SHRINK = "memory.enable_memory_arena_shrinkage"
_WORTH_WAKING = {True: 20_000, False: 200_000}  # cycles, by whether workers then stay awake
shape_of = attrgetter("shape")


@dataclass(frozen=True)
class Resources:
    """What a session gives its regions. No plan depends on any of it."""

    threads: int
    spinning: bool
    memory: MemoryPool
    perf_map: bool = False


@dataclass(frozen=True)
class StepLabel:
    """`failure` is what it means if the step's kernel fails, with slots for its `{}`."""

    name: str
    op_type: str
    failure: str = ""
    shown: tuple[int, ...] = ()
    writes: tuple[str, ...] = ()


@dataclass(frozen=True)
class SlotCheck:
    message: str
    exact: bool
    slack: int
    shown: tuple[int, ...]


@dataclass(frozen=True)
class Port:
    """An input or an output of a region. `shape` is a position among the plan's `shapes`."""

    name: str
    dtype: DType
    shape: int


@dataclass(frozen=True)
class RegionPlan:
    """All that a region needs, with no address in it.

    `slots` computes every number that depends on the symbols and the number of workers. `table` is
    as the scheduler reads it, except that the positions `kernels` have numbers of functions in
    `library`, as the last three fields are, and that the addresses of `weights` are to be added.
    """

    table: Array
    library: Library
    kernels: Array
    weights: Sequence[tuple[int, Array]]
    labels: dict[int, StepLabel]
    slots: DimFunction
    symbol_count: int
    checks: Sequence[SlotCheck]
    shapes: Sequence[tuple[int, ...]]  # of slots
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    overwrites: Sequence[int | None]  # for each output, an input in whose place it can be written
    arena_slot: int
    cycles_slot: int
    entry: int
    runner: int
    worker: int


@dataclass(slots=True)  # not frozen, which would triple the cost of making one
class Frame:
    """A region's numbers for one set of sizes."""

    slots: Array
    arena_bytes: int
    input_shapes: list[tuple[int, ...]]
    output_shapes: list[tuple[int, ...]]
    outputs: list[Callable[[], Array]]
    cycles: int
    wants_pool: bool


class Region:
    """A kernel that takes the values of its symbols and then its inputs."""

    fresh_outputs = never_warns = True

    def __init__(self, plan: RegionPlan, resources: Resources) -> None:
        self._plan, self._resources, self._memory = plan, resources, resources.memory
        self._memory.output_count += len(plan.outputs)
        self._pool = shared_pool(resources.threads, resources.spinning)
        self.dtypes = [port.dtype for port in plan.inputs]
        self._input_shapes = [port.shape for port in plan.inputs]
        kinds = {(port.shape, port.dtype): None for port in plan.outputs}
        numbers = {kind: number for number, kind in enumerate(kinds)}
        self._kinds = list(kinds)
        self._output_kinds = [numbers[port.shape, port.dtype] for port in plan.outputs]
        self._output_shapes = [port.shape for port in plan.outputs]
        self._frames: dict[tuple[int, ...], Frame] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _relocated, (self._plan, self._resources)

    def relocate(self) -> None:
        """To be called before any run, once the library is loaded."""
        plan = self._plan
        self._table = plan.table.copy()
        self._table[plan.kernels] = [
            *map(plan.library.address_of, plan.table[plan.kernels].tolist())
        ]
        for position, weights in plan.weights:
            self._table[position] += weights.ctypes.data
        self._runner = plan.library.address_of(plan.runner)
        self._run_steps = builtin(plan.library.address_of(plan.entry), self._runner)
        if self._resources.perf_map:
            from ort_cpu.codegen.perf_map import announce  # a warm start imports only what it needs

            announce(plan.library)

    def __call__(self, *operands: Any) -> tuple[Array, ...]:
        count = self._plan.symbol_count
        sizes, inputs = operands[:count], operands[count:]
        if (frame := self._frames.get(sizes)) is None:
            if len(self._frames) >= _MAX_FRAMES:
                self._frames.clear()
            frame = self._frames[sizes] = self.frame(sizes)
        if [*map(shape_of, inputs)] != frame.input_shapes:
            self.refuse_shapes(frame, inputs)
        return self.run(frame, inputs)

    def frame(self, sizes: Sequence[int]) -> Frame:
        plan, resources = self._plan, self._resources
        slots = plan.slots(*sizes, resources.threads - 1)
        verify(plan.checks, slots)
        if slots[plan.arena_slot] >= 2**56:
            raise MemoryError(f"its values would take {slots[plan.arena_slot]:,} bytes or more")
        if (largest := max(slots)) >= 2**63:
            raise Fail(f"a size would be {largest:,}, which overflows 64 bits")
        shapes = [(*map(slots.__getitem__, shape),) for shape in plan.shapes]
        allocators = [
            _allocator(shapes[n], dtype, math.prod(shapes[n]) * dtype.itemsize, self._memory)
            for n, dtype in self._kinds
        ]
        return Frame(
            np.fromiter(slots, np.int64, len(slots)),
            slots[plan.arena_slot],
            [*map(shapes.__getitem__, self._input_shapes)],
            [*map(shapes.__getitem__, self._output_shapes)],
            [*map(allocators.__getitem__, self._output_kinds)],
            slots[plan.cycles_slot],
            resources.threads > 1 and slots[plan.cycles_slot] >= _WORTH_WAKING[resources.spinning],
        )

    def refuse_shapes(self, frame: Frame, inputs: Sequence[Array]) -> None:
        """Generated code trusts the inferred shapes, so it must never see an input of another."""
        for port, array, wanted in zip(self._plan.inputs, inputs, frame.input_shapes, strict=True):
            if array.shape != wanted:
                raise Fail(f"{port.name!r} has shape {list(array.shape)}, not {list(wanted)}")

    def run(self, frame: Frame, inputs: Sequence[Array]) -> tuple[Array, ...]:
        pool, memory, state = self._pool, self._memory, current_run()
        if state is not None and state.overwritable:
            outputs = self._outputs_over(frame, inputs, state.overwritable)
        else:
            outputs = (*map(call, frame.outputs),)
        arena = memory.arena(frame.arena_bytes)
        dense = map(np.ascontiguousarray, inputs, self.dtypes)
        arrays = (self._table, frame.slots, arena, pool.state, *dense, *outputs)
        run_steps = self._run_steps if state is None else self._watched(state)
        progress = HEADER
        while progress > 0:
            if frame.wants_pool and pool.absent:
                pool.wake(self._plan.library, self._plan.worker)
            progress = run_steps(arrays, progress)
        if state is not None and state.config.get(_SHRINK):
            memory.clear()
        elif arena.size <= memory.largest_arena:
            memory.idle_arenas.append(arena)
        if progress < 0:
            label = self._plan.labels[-progress]
            failure = label.failure.format(*frame.slots[list(label.shown)])
            raise InvalidArgument(f"node {label.name!r} ({label.op_type}) failed: {failure}")
        return outputs

    def _outputs_over(
        self, frame: Frame, inputs: Sequence[Array], overwritable: Set[int]
    ) -> tuple[Array, ...]:
        choices = zip(self._plan.overwrites, frame.output_shapes, frame.outputs, strict=True)
        return tuple(
            [
                x
                if n is not None and id(x := inputs[n]) in overwritable and x.shape == shape
                else new()
                for n, shape, new in choices
            ]
        )

    def repeat(
        self, frame: Frame, driver: int, cells: Array, count: Array, stop: int, flag: int
    ) -> int:
        """Calls the `LoopDriver` at an address. The cells of the operands are filled in already."""
        arena = self._memory.arena(frame.arena_bytes)
        own = self._table, frame.slots, arena, self._pool.state
        cells[:FIRST_OPERAND, ADDRESS] = [array.ctypes.data for array in own]
        if frame.wants_pool:
            self._pool.wake(self._plan.library, self._plan.worker)
        status: int = _REPEAT(driver)(
            self._runner, cells.ctypes.data, len(cells), count.ctypes.data, stop, flag
        )
        if arena.size <= self._memory.largest_arena:
            self._memory.idle_arenas.append(arena)
        return status

    def _watched(self, state: RunState) -> Callable[[Any, int], int]:
        """Stops often enough to be cancelled or, in a profile, after every step."""

        def run_steps(arrays: Any, position: int) -> int:
            state.check_cancelled()
            start = perf_counter()
            onward: int = self._run_steps(arrays, position if state.events is None else -position)
            if state.events is not None and self._has_items(position, arrays[SLOTS]):
                label = self._plan.labels[position]
                seconds = perf_counter() - start
                state.events.append(Event(label.name, label.op_type, start, seconds, label.writes))
            return onward

        return run_steps

    def _has_items(self, position: int, slots: Array) -> bool:
        if position not in self._plan.labels:
            return False
        items = Argument._make(self._table[position + STEP_HEADER :][:ARGUMENT])
        return bool(slots[items.slot] + items.addend > 0)


def _relocated(plan: RegionPlan, resources: Resources) -> Region:
    region = Region(plan, resources)
    region.relocate()
    return region


def _allocator(
    shape: tuple[int, ...], dtype: DType, size: int, memory: MemoryPool
) -> Callable[[], Array]:
    if RECYCLED_FROM <= size <= memory.largest_output:
        return partial(memory.output, shape, dtype, size)
    return partial(np.empty, shape, dtype)


def verify(checks: Sequence[SlotCheck], slots: Sequence[int]) -> None:
    for entry in checks:
        if slots[entry.slack] < 0 or (entry.exact and slots[entry.slack]):
            raise Fail(entry.message.format(*(slots[slot] for slot in entry.shown)))

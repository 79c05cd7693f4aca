"""Lowering a region's nodes, and assembling the steps into a plan."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from ort_core.provider import Array, BuildContext, Graph, Node, Value
from ort_core.provider.loops import Instruction
from ort_core.provider.shapes import Check, Dim, DimFunction, max_dim, opaque, terms_of
from ort_cpu.codegen.jit import MachineCode, machine_code
from ort_cpu.codegen.linker import Linker
from ort_cpu.codegen.target import Target
from ort_cpu.kernels.base import Address, KernelRoutine
from ort_cpu.lowering.arena import aligned, in_place, offset_of, plan_arena
from ort_cpu.lowering.builder import THREADS, WORKERS, RegionBuilder, Step, lowerings
from ort_cpu.lowering.dependences import dependences
from ort_cpu.lowering.loops import copied
from ort_cpu.lowering.plan_text import format_plan
from ort_cpu.lowering.views import size_in_bytes
from ort_cpu.runtime import layout, scheduler
from ort_cpu.runtime.memory import SLACK, WeightStore
from ort_cpu.runtime.region import Port, RegionPlan, SlotCheck, StepLabel

_MAX_TERMS = 8  # of a running sum, so that adding to it takes constant time


class Slots:
    """The numbers that are computed for each set of sizes. Slot 0 is 0."""

    def __init__(self) -> None:
        self.dims: dict[Dim, int] = {0: 0}

    def __call__(self, dim: Dim) -> int:
        return self.dims.setdefault(dim, len(self.dims))

    def checks(self, nodes: Sequence[Node]) -> list[SlotCheck]:
        first: dict[tuple[Dim, bool], Check] = {}
        for check in (check for node in nodes for check in node.checks):
            first.setdefault((check.slack, check.exact), check)
        return [
            SlotCheck(check.message, check.exact, self(check.slack), tuple(map(self, check.shown)))
            for check in first.values()
        ]


def plan_region(
    graph: Graph,
    symbols: Sequence[Dim],
    op_types: Mapping[str, str],
    target: Target,
    store: WeightStore,
    linker: Linker,
    context: BuildContext,
) -> RegionPlan:
    region = RegionBuilder(graph, target, store)
    steps = list(_compiled(region, linker))
    uses = [
        [a.buffer for a in arguments if isinstance(a, Address) and a.buffer.in_arena]
        for _, _, arguments in steps
    ]
    scratch = aligned(reduce(max_dim, dict.fromkeys([0, *(s.work.scratch for s in region.steps)])))
    words = layout.PART + max((len(arguments) for _, _, arguments in steps), default=0)
    owners = in_place(uses, [step.node for step in region.steps], region.replaceable)
    places, arena_end = plan_arena(
        [[owners[buffer] for buffer in buffers] for buffers in uses],
        scratch * THREADS + aligned(8 * words * layout.MAX_PARTS),
    )
    offsets = {buffer: places[owner] for buffer, owner in owners.items()}
    slots, labels = Slots(), {}
    table, scratch_slot = [0] * layout.HEADER, slots(scratch)
    kernels: list[int] = []
    weights: list[tuple[int, Array]] = []
    cycles: Dim = 0
    seldom_read: list[tuple[int, Array]] = []  # they go last, so that a cache pages none of them in
    waits = dependences(region, [arguments for _, _, arguments in steps], offsets)
    for (step, code, arguments), (awaited, node_start) in zip(steps, waits, strict=True):
        name = step.node.name
        shown = tuple(map(slots, step.shown))
        writes = tuple(value.name for value in step.node.outputs)
        labels[len(table)] = StepLabel(name, op_types.get(name, ""), step.failure, shown, writes)
        kernels.append(len(table))
        table += layout.StepHeader(
            linker.add(code),
            layout.EFFORT + len(arguments),
            0 if awaited is None else kernels[awaited],
            kernels[node_start],
        )
        for argument in (*layout.Effort(step.work.items, step.work.cycles), *arguments):
            array, amount = layout.NO_ARRAY, argument
            if isinstance(amount, Address):
                buffer, amount = amount.buffer, amount.offset * amount.dtype.itemsize
                if buffer.in_arena:
                    array, amount = layout.ARENA, amount + offset_of(buffer, offsets[buffer])
                elif buffer.port is not None:
                    array = layout.FIRST_OPERAND + buffer.port
                else:
                    kept = seldom_read if buffer.is_seldom_read else weights
                    kept.append((len(table) + layout.ADDEND, buffer.data))
            number = amount if isinstance(amount, int) else terms_of(amount).get((), 0)
            table += layout.Argument(array, slots(amount - number), number)
        cycles += step.work.cycles
        if len(terms_of(cycles)) > _MAX_TERMS:
            cycles = opaque(cycles)
    table[: layout.HEADER] = layout.TableHeader(end=len(table), scratch_slot=scratch_slot)
    named = [(step, linker.name(code)) for step, code, _ in steps]
    context.dump("plan", lambda: format_plan(named, op_types, offsets))

    shapes = list(dict.fromkeys(value.shape for value in (*graph.inputs, *graph.outputs)))
    numbers = {shape: number for number, shape in enumerate(shapes)}

    def port(value: Value) -> Port:
        return Port(value.name, value.dtype, numbers[value.shape])

    return RegionPlan(
        table=np.array(table, np.int64),
        library=linker.library,
        kernels=np.array(kernels, np.int64),
        weights=weights + seldom_read,
        labels=labels,
        symbol_count=len(symbols),
        checks=slots.checks(graph.nodes),
        shapes=[tuple(map(slots, shape)) for shape in shapes],
        inputs=list(map(port, graph.inputs)),
        outputs=list(map(port, graph.outputs)),
        overwrites=[region.overwrites.get(value) for value in graph.outputs],
        arena_slot=slots(arena_end + SLACK),
        cycles_slot=slots(cycles),
        slots=DimFunction([*symbols, WORKERS], list(slots.dims)),
        entry=linker.add(machine_code(scheduler.Entry(), target)),
        runner=linker.add(machine_code(scheduler.Runner(), target)),
        worker=linker.add(machine_code(scheduler.Worker(), target)),
    )


def _compiled(
    region: RegionBuilder, linker: Linker
) -> Iterator[tuple[Step, MachineCode, list[Address | Dim]]]:
    """Each step, with its code and its arguments. LLVM starts on it while the next is lowered."""
    done = 0
    for _ in _lowering(region):
        for step in region.steps[done:]:
            routine, arguments = KernelRoutine.of(step.work.kernel)
            linker.add(code := machine_code(routine, region.target))
            yield step, code, arguments
        done = len(region.steps)


def _lowering(region: RegionBuilder) -> Iterator[None]:
    """Adds the region's steps, and yields whenever there may be new ones."""
    graph = region.graph
    for node in graph.nodes:
        assert isinstance(node, Instruction)
        region.node = node
        region.views[node.output] = lowerings[type(node.op)](region, node.op, *node.inputs)
        yield
    for port, value in enumerate(graph.outputs, len(graph.inputs)):
        view, region.node = region.view(value), graph.producer(value) or region.node
        buffer = view.buffer
        is_whole = (
            buffer and buffer.size == size_in_bytes(value.shape, value.dtype) and view.offset == 0
        )
        if (
            not (buffer and is_whole and buffer.in_arena and view.is_contiguous)
            or buffer.is_overread
        ):
            buffer = copied(region, view).buffer
        assert buffer is not None
        buffer.port = port
    yield

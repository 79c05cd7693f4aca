"""Lowering a region's instructions, and giving their buffers a place."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ort_core.provider import Array, Graph, Value
from ort_core.provider.loops import Instruction, typical
from ort_core.provider.shapes import Dim, DimFunction, product
from ort_dml.webgpu import kernels
from ort_dml.webgpu.dispatches import Dispatch, dispatches_of
from ort_dml.webgpu.lowering import RegionBuilder, Target, lowerings
from ort_dml.webgpu.plan import Port, RegionPlan, SizeCheck, Step
from ort_dml.webgpu.shader import STATUS, Kernel
from ort_dml.webgpu.storage import Buffer


def plan_region(graph: Graph, symbols: Sequence[Dim], target: Target) -> RegionPlan:
    region = RegionBuilder(graph, target)
    for region.number, region.node in enumerate(graph.nodes):
        node = region.node
        assert isinstance(node, Instruction)
        region.views[node.output] = lowerings[type(node.op)](region, node.op, *node.inputs)
    ports = [STATUS, *filter(None, (region.views[value].buffer for value in graph.inputs))]
    for value in graph.outputs:
        ports.append(_own_buffer(region, value, ports))
    dispatches = dispatches_of(_needed(region.kernels, ports), target.binding_count)
    slots = _slots(ports, dispatches)
    used = (binding.buffer for dispatch in dispatches for binding in dispatch.bindings)
    weights = {buffer: buffer.weights for buffer in used if buffer.weights}
    places = {buffer: number for number, slot in enumerate(slots) for buffer in slot}
    places |= {buffer: number for number, buffer in enumerate(weights, len(slots))}
    table: dict[Dim, int] = {0: 0}

    def number(dim: Dim) -> int:
        return table.setdefault(dim, len(table))

    def numbers(dims: Sequence[Dim]) -> Array:
        return np.array([*map(number, dims)], np.intp)

    def port(value: Value) -> Port:
        source = region.in_place[value][0] if value in region.in_place else None
        shape = tuple(map(number, value.shape))
        return Port(value.name, value.dtype, shape, graph.inputs.index(source) if source else None)

    steps: list[Step] = []
    uniforms: list[Dim] = []
    offsets: dict[tuple[str, tuple[Dim, ...]], int] = {}  # equal layers share their uniforms
    for dispatch in dispatches:
        bound = tuple(places[binding.buffer] for binding in dispatch.bindings)
        written = tuple(binding.is_written for binding in dispatch.bindings)
        block = [
            *dispatch.uniforms,
            *[0] * (-len(dispatch.uniforms) % (target.uniform_alignment // 4)),
        ]
        offset = offsets.setdefault((dispatch.code, dispatch.uniforms), 4 * len(uniforms))
        steps.append(Step(dispatch.code, bound, written, offset, 4 * len(block), dispatch.nodes))
        if offset == 4 * len(uniforms):
            uniforms += block
    checks = {(c.slack, c.exact): c for node in reversed(graph.nodes) for c in node.checks[::-1]}
    flags = [region.in_place[value][1] for value in graph.outputs if value in region.in_place]
    return RegionPlan(
        names=tuple(node.name for node in graph.nodes),
        inputs=tuple(map(port, graph.inputs)),
        outputs=tuple(map(port, graph.outputs)),
        steps=tuple(steps),
        weights=tuple(weights.values()),
        uniforms=numbers(uniforms),
        groups=numbers([dispatch.groups for dispatch in dispatches]),
        iterations=numbers([dispatch.iterations for dispatch in dispatches]),
        invocations=np.array([dispatch.size for dispatch in dispatches], np.int64),
        sizes=numbers([buffer.size for slot in slots for buffer in slot]),
        slot_starts=np.cumsum([0, *map(len, slots[:-1])]),
        largest_weight=max((int(typical(buffer.size)) for buffer in weights), default=0),
        checks=tuple(
            SizeCheck(check.message, check.exact, number(check.slack), (*map(number, check.shown),))
            for check in reversed(checks.values())
        ),
        table=DimFunction([*symbols, *flags], list(table)),
    )


def _needed(work: Sequence[Kernel], ports: Sequence[Buffer]) -> list[Kernel]:
    """Those whose results are read, and not recomputed."""
    wanted, kept = set(ports) - {STATUS}, []
    for kernel in reversed(work):
        if any(binding.is_written and binding.buffer in wanted for binding in kernel.bindings):
            wanted.update(binding.buffer for binding in kernel.bindings if not binding.is_written)
            kept.append(kernel)
    return kept[::-1]


def _own_buffer(region: RegionBuilder, value: Value, taken: Sequence[Buffer]) -> Buffer:
    """One that holds just the output, row-major and in its own type."""
    view = region.view(value)
    buffer = view.buffer
    is_whole = buffer and buffer.count == product(value.shape) and view.offset == 0
    is_own = buffer and is_whole and view.is_contiguous and buffer.dtype == value.dtype
    if not (buffer and is_own) or buffer.weights or buffer in taken:
        if value.dtype.itemsize < 4:
            return kernels.moves.packed(region, view)
        buffer = kernels.loops.copied(region, view).buffer
    assert buffer is not None
    return buffer


def _slots(ports: Sequence[Buffer], dispatches: Sequence[Dispatch]) -> list[list[Buffer]]:
    """Buffers that share memory. Another takes the nearest in size of those that are done with."""
    last_use: Mapping[Buffer, Dispatch] = {b.buffer: d for d in dispatches for b in d.bindings}
    slots, own = [[port] for port in ports], set(ports)
    placed: dict[Buffer, list[Buffer]] = {}
    free: list[list[Buffer]] = []

    def scale(buffer: Buffer) -> float:
        return math.log2(max(typical(buffer.size), 256))

    for dispatch in dispatches:
        buffers = dict.fromkeys(binding.buffer for binding in dispatch.bindings)
        temporaries = [buffer for buffer in buffers if not buffer.weights and buffer not in own]
        for buffer in (buffer for buffer in temporaries if buffer not in placed):
            wanted = scale(buffer)
            distances = [abs(scale(slot[0]) - wanted) for slot in free]
            if min(distances, default=math.inf) <= 2:
                placed[buffer] = free.pop(distances.index(min(distances)))
            else:
                slots.append(placed.setdefault(buffer, []))
            placed[buffer].append(buffer)
        free += (placed[buffer] for buffer in temporaries if last_use[buffer] is dispatch)
    return slots

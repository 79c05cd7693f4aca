"""Which earlier steps each step must wait for, by the memory that they share."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import groupby

from ort_core.provider.shapes import Dim
from ort_cpu.kernels.base import Address
from ort_cpu.lowering.builder import RegionBuilder
from ort_cpu.lowering.views import Buffer


def dependences(
    region: RegionBuilder,
    arguments: Sequence[Sequence[Address | Dim]],
    offsets: Mapping[Buffer, Dim],
) -> Iterator[tuple[int | None, int]]:
    """For each step: the last step of another node that it waits for, and its node's first step.

    A node may write whatever its steps are given, except for its operands.
    """
    graph = region.graph
    outputs = enumerate(graph.outputs, len(graph.inputs))
    ports = {port: region.overwrites.get(value, port) for port, value in outputs}

    def memory(buffer: Buffer) -> Hashable:
        if buffer.port is None:
            return offsets[buffer]
        return "port", ports.get(buffer.port, buffer.port)

    last_use: dict[Hashable, int] = {}
    last_write: dict[Hashable, int] = {}
    for node, group in groupby(range(len(arguments)), lambda number: region.steps[number].node):
        numbers = list(group)
        given = {a.buffer for n in numbers for a in arguments[n] if isinstance(a, Address)}
        buffers = {buffer for buffer in given if buffer.data is None}
        operands = {region.views[value].buffer for value in node.reads if value in region.views}
        operands.discard(region.views[node.output].buffer)
        used, written = set(map(memory, buffers)), set(map(memory, buffers - operands))
        earlier = [*map(last_write.get, used), *map(last_use.get, written)]
        awaited = max((number for number in earlier if number is not None), default=None)
        yield from [(awaited, numbers[0])] * len(numbers)
        last_use |= dict.fromkeys(used, numbers[-1])
        last_write |= dict.fromkeys(written, numbers[-1])

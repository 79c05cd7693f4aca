"""Laying buffers out in resources, and the working memory that a session's graphs share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from weakref import WeakSet

from ort_core.provider import Unsupported
from ort_dml.directml.d3d12 import Device, Heap, Region, Resource
from ort_dml.tensors import Buffer

MAX_BYTES = 1 << 32  # of a tensor, and of a view's offset in a resource


def bound_size(buffer: Buffer) -> int:
    """Bindings start at multiples of 16."""
    return (buffer.byte_count + 15) & ~15


@dataclass(frozen=True)
class Transfer:
    """Buffers side by side, in a resource of the device and in one that the host can map."""

    offsets: dict[Buffer, int]
    size: int
    on_device: Resource
    on_host: Resource

    def region(self, buffer: Buffer) -> Region:
        return Region(self.on_device, self.offsets[buffer], bound_size(buffer))


class WorkingMemory:
    """Runs take turns, so all graphs can use the same resources, if they are large enough."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._resources: defaultdict[tuple[str, Heap], WeakSet[Resource]] = defaultdict(WeakSet)

    def transfer(self, buffers: Iterable[Buffer], heap: Heap) -> Transfer:
        sizes = {buffer: bound_size(buffer) for buffer in buffers}
        *offsets, size = accumulate(sizes.values(), initial=0)
        if size >= MAX_BYTES:
            raise Unsupported(f"its inputs or outputs need {size} bytes, and the limit is 4 GiB")
        resources = (self._resource(heap.name, size, where) for where in (Heap.DEFAULT, heap))
        return Transfer(dict(zip(sizes, offsets, strict=True)), size, *resources)

    def temporary(self, size: int) -> Region | None:
        return Region(self._resource("temporary", size, Heap.DEFAULT), 0, size) if size else None

    def _resource(self, role: str, size: int, heap: Heap) -> Resource:
        """After the first, they have room to spare, for shapes that grow by small steps."""
        made = self._resources[role, heap]
        if fitting := [resource for resource in made if resource.size >= size]:
            return max(fitting, key=lambda resource: resource.size)
        resource = self._device.buffer(max(size + size // 4 * bool(made), 16), heap)
        made.add(resource)
        return resource

"""Putting constants on the device, each once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from weakref import WeakValueDictionary

import numpy as np

from ort_dml.directml.d3d12 import Device, Heap, Region, Resource
from ort_dml.directml.memory import bound_size
from ort_dml.tensors import Buffer, Content

PIECE_SIZE = 32 << 20


class Weights:
    """Small ones share a resource, which takes 64 KiB at least."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._regions: WeakValueDictionary[Content, Region] = WeakValueDictionary()

    def __contains__(self, content: Content) -> bool:
        return content in self._regions

    def staged(self, buffers: Iterable[Buffer]) -> dict[Content, Region]:
        """In the host's memory, from which an initializer takes what DirectML is to own."""
        regions: dict[Content, Region] = {}
        for pool in _pools(_sizes(buffers)):
            regions |= _regions(self._staging(pool), pool)
        return regions

    def pooled(self, buffers: Iterable[Buffer]) -> dict[Content, Region]:
        """In the device's memory, for as long as a graph uses them. One pool goes up at a time."""
        known = dict(self._regions.items())  # held, as another thread may drop their runner
        for pool in _pools({c: size for c, size in _sizes(buffers).items() if c not in known}):
            staging = self._staging(pool)
            resource, commands = self._device.buffer(staging.size), self._device.command_list()
            commands.copy(staging, resource, staging.size)
            commands.close()
            self._device.run(commands)
            known |= (regions := _regions(resource, pool))
            self._regions.update(regions)
        return known

    def _staging(self, pool: Mapping[Content, int]) -> Resource:
        staging = self._device.buffer(sum(pool.values()), Heap.UPLOAD)
        with np.errstate(all="ignore"):
            staging.write((r.offset, c.load()) for c, r in _regions(staging, pool).items())
        return staging


def _sizes(buffers: Iterable[Buffer]) -> dict[Content, int]:
    return {buffer.content: bound_size(buffer) for buffer in buffers if buffer.content}


def _regions(resource: Resource, pool: Mapping[Content, int]) -> dict[Content, Region]:
    offsets = accumulate(pool.values(), initial=0)
    return {c: Region(resource, at, pool[c]) for c, at in zip(pool, offsets, strict=False)}


def _pools(sizes: Mapping[Content, int]) -> Iterator[dict[Content, int]]:
    pool: dict[Content, int] = {}
    total = 0
    for content, size in sizes.items():
        if pool and total + size > PIECE_SIZE:
            yield pool
            pool, total = {}, 0
        pool[content], total = size, total + size
    if pool:
        yield pool

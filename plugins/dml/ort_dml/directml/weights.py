"""Putting constants on the device, each once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from weakref import WeakValueDictionary

import numpy as np

from ort_core.provider import Array
from ort_dml.directml.d3d12 import Device, Heap, Region, Resource
from ort_dml.tensors import Content

PIECE_SIZE = 32 << 20


class Weights:
    """Small ones share a resource, which takes 64 KiB at least. They go up a piece at a time."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._regions: WeakValueDictionary[Content, Region] = WeakValueDictionary()

    def uploaded(self, sizes: Mapping[Content, int]) -> dict[Content, Region]:
        """`sizes` are in bytes, and multiples of the alignment that a binding needs."""
        known = dict(self._regions.items())  # held, as another thread may drop their runner
        for pool in _pools({c: size for c, size in sizes.items() if c not in known}):
            data, offsets = np.zeros(sum(pool.values()), np.uint8), [0]
            for content, size in pool.items():
                elements = np.ascontiguousarray(content.load()).reshape(-1).view(np.uint8)
                data[offsets[-1] :][: elements.size] = elements
                offsets.append(offsets[-1] + size)
            resource = self._filled(data)
            for (content, size), offset in zip(pool.items(), offsets, strict=False):
                known[content] = self._regions[content] = Region(resource, offset, size)
        return known

    def _filled(self, data: Array) -> Resource:
        resource = self._device.buffer(data.size)
        staging = self._device.buffer(min(data.size, PIECE_SIZE), Heap.UPLOAD)
        for offset in range(0, data.size, PIECE_SIZE):
            staging.write(data[offset : offset + PIECE_SIZE])
            commands = self._device.command_list()
            commands.copy(staging, resource, offset)
            commands.close()
            self._device.run(commands)
        return resource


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

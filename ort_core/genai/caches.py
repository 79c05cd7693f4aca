"""Key-value caches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from ort_core.genai.search import SearchOptions
from ort_core.genai.signature import CachePort, Signature
from ort_core.graph.types import Array
from ort_core.session.inference_session import InferenceSession
from ort_core.session.ort_value import OrtValue

_LEAST_ROOM = 256  # tokens
_SLAB, _HUGE_PAGE, _LINE = 64 << 20, 2 << 20, 128  # bytes


class Cache(Protocol):
    capacity: int

    def reserve(self, held: int, tokens: int) -> None:
        """Makes room for `tokens`, keeping the first `held`."""

    def run(self, feeds: dict[str, Array], held: int) -> Array:
        """Runs the model on the first `held` tokens and the feeds, and gives its logits."""


class GrowingCache:
    """For a model whose presents are as long as its pasts and the new tokens together."""

    def __init__(
        self, session: InferenceSession, signature: Signature, logits: str, search: SearchOptions
    ) -> None:
        self._session, self._pasts = session, [port.past for port in signature.caches]
        self._outputs = [logits, *(port.present for port in signature.caches)]
        self._arrays = [port.zeros(search.batch_size, 0) for port in signature.caches]
        self.capacity = 0

    def reserve(self, held: int, tokens: int) -> None:
        """Each run makes the arrays anew."""
        self.capacity = tokens

    def run(self, feeds: dict[str, Array], held: int) -> Array:
        pasts = {n: x[:, :, :held] for n, x in zip(self._pasts, self._arrays, strict=True)}
        logits, *self._arrays = self._session.run(self._outputs, feeds | pasts)
        return np.asarray(logits)


class SharedCache:
    """Each past and its present are one buffer. Its capacity grows by half when it is full.

    If one device runs the whole model, the buffers are there, and visit the host only to grow.
    """

    def __init__(
        self, session: InferenceSession, signature: Signature, logits: str, search: SearchOptions
    ) -> None:
        self._session, self._search = session, search
        self._values = {p: OrtValue(p.zeros(search.batch_size, 0)) for p in signature.caches}
        self._binding, self.capacity = session.io_binding(), 0
        self._binding.bind_output(logits)

    def reserve(self, held: int, tokens: int) -> None:
        if tokens <= self.capacity:
            return
        capacity = min(tokens + max(tokens // 2, _LEAST_ROOM), self._search.max_length)
        self.capacity = 0  # so that this is done again if it is interrupted
        for port, array in _buffers([*self._values], self._search.batch_size, capacity):
            array[:, :, :held] = self._values[port].numpy()[:, :, :held]
            value = OrtValue.ortvalue_from_numpy(array, *self._session.values_device or ("cpu", 0))
            self._values[port] = value
            self._binding.bind_ortvalue_input(port.past, value)
            self._binding.bind_ortvalue_output(port.present, value)
        self.capacity = capacity

    def run(self, feeds: dict[str, Array], held: int) -> Array:
        for name, feed in feeds.items():
            self._binding.bind_cpu_input(name, feed)
        self._session.run_with_iobinding(self._binding)
        return self._binding.get_outputs()[0].numpy()


def _buffers(
    ports: Sequence[CachePort], batch: int, tokens: int
) -> Iterator[tuple[CachePort, Array]]:
    """Aligned parts of slabs. A slab is large enough for huge pages, and small enough that a cache
    that grows is not held twice.
    """
    shapes = [(batch, port.heads, tokens, port.size) for port in ports]
    sizes = [math.prod(s) * port.dtype.itemsize for s, port in zip(shapes, ports, strict=True)]
    sizes, free = [size + -size % _LINE for size in sizes], np.empty(0, np.uint8)
    for number, (port, shape, size) in enumerate(zip(ports, shapes, sizes, strict=True)):
        if size > free.size:
            wanted = max(min(sum(sizes[number:]), _SLAB), size)
            slab = np.zeros(wanted + _HUGE_PAGE, np.uint8)
            free = slab[-slab.ctypes.data % _HUGE_PAGE :][:wanted]
        yield port, np.ndarray(shape, port.dtype, free)
        free = free[size:]

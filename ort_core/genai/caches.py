"""Key-value caches in the host's memory."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from ort_core.genai.search import SearchOptions
from ort_core.genai.signature import Signature
from ort_core.graph.types import Array
from ort_core.session.inference_session import InferenceSession
from ort_core.session.ort_value import OrtValue

_LEAST_ROOM = 256  # tokens


class Cache(Protocol):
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

    def reserve(self, held: int, tokens: int) -> None:
        """Each run makes the arrays anew."""

    def run(self, feeds: dict[str, Array], held: int) -> Array:
        pasts = {n: x[:, :, :held] for n, x in zip(self._pasts, self._arrays, strict=True)}
        logits, *self._arrays = self._session.run(self._outputs, feeds | pasts)
        return np.asarray(logits)


class SharedCache:
    """Each past and its present are one buffer. Its capacity grows by half when it is full."""

    def __init__(
        self, session: InferenceSession, signature: Signature, logits: str, search: SearchOptions
    ) -> None:
        self._session, self._search = session, search
        self._arrays = {port: port.zeros(search.batch_size, 0) for port in signature.caches}
        self._binding, self._capacity = session.io_binding(), 0
        self._binding.bind_output(logits)

    def reserve(self, held: int, tokens: int) -> None:
        if tokens <= self._capacity:
            return
        capacity = min(tokens + max(tokens // 2, _LEAST_ROOM), self._search.max_length)
        self._capacity = 0  # so that this is done again if it is interrupted
        for port in self._arrays:
            array = port.zeros(self._search.batch_size, capacity)
            array[:, :, :held] = self._arrays[port][:, :, :held]
            self._arrays[port] = array
            self._binding.bind_cpu_input(port.past, array)
            self._binding.bind_ortvalue_output(port.present, OrtValue(array))
        self._capacity = capacity

    def run(self, feeds: dict[str, Array], held: int) -> Array:
        for name, feed in feeds.items():
            self._binding.bind_cpu_input(name, feed)
        self._session.run_with_iobinding(self._binding)
        return self._binding.get_outputs()[0].numpy()

"""Key-value caches in the host's memory."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from ort_core.genai.signature import Signature
from ort_core.graph.types import Array
from ort_core.session.inference_session import InferenceSession


class Cache(Protocol):
    def reserve(self, held: int, tokens: int) -> None:
        """Makes room for `tokens`, keeping the first `held`."""

    def run(self, feeds: dict[str, Array], held: int) -> Array:
        """Runs the model on the first `held` tokens and the feeds, and gives its logits."""


class GrowingCache:
    """For a model whose presents are as long as its pasts and the new tokens together."""

    def __init__(
        self, session: InferenceSession, signature: Signature, logits: str, batch: int
    ) -> None:
        self._session, self._pasts = session, [port.past for port in signature.caches]
        self._outputs = [logits, *(port.present for port in signature.caches)]
        self._arrays = [port.zeros(batch, 0) for port in signature.caches]

    def reserve(self, held: int, tokens: int) -> None:
        """Each run makes the arrays anew."""

    def run(self, feeds: dict[str, Array], held: int) -> Array:
        pasts = {n: x[:, :, :held] for n, x in zip(self._pasts, self._arrays, strict=True)}
        logits, *self._arrays = self._session.run(self._outputs, feeds | pasts)
        return np.asarray(logits)

"""What the generator needs of whatever runs a model and holds its key-value cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from ort_core.genai.search import SearchOptions
from ort_core.graph.types import Array
from ort_core.partitioning.explanation import Explanation


class Decoder(Protocol):
    """The cache of one batch of sequences. It never gets more than `max_length` tokens a row."""

    def append(self, rows: Sequence[Array]) -> Array:
        """Adds tokens to each row, and gives float32 logits [batch, vocabulary] for the next one.

        No row is empty, and they differ in length only while the cache is empty. If this raises,
        the cache is as it was.
        """

    def rewind(self, length: int) -> None:
        """Keeps the first `length` tokens. In a batch of several rows, that is always 0."""


class Engine(Protocol):
    """A loaded model. Its decoders are independent, and may be used from different threads."""

    @property
    def context_length(self) -> int:
        """The most tokens that a row can hold."""

    def decoder(self, search: SearchOptions) -> Decoder:
        """An empty cache, for the options' `batch_size`, `max_length` and `chunk_size`."""

    def explain(self) -> Explanation:
        """Where the nodes run that compute one token."""

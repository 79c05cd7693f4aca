"""Decoding with one session, which takes any number of tokens."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ort_core.cache.writer import finish_writes
from ort_core.genai.caches import Cache, GrowingCache, SharedCache
from ort_core.genai.search import SearchOptions
from ort_core.genai.signature import Signature
from ort_core.genai.spec import ModelSpec
from ort_core.graph.types import Array
from ort_core.partitioning.explanation import Explanation
from ort_core.session.inference_session import InferenceSession
from ort_core.session.settings import DECODER_LOGITS

_CHUNK = 512  # tokens of all rows together


def new_session(spec: ModelSpec, entries: Mapping[str, str]) -> InferenceSession:
    """`entries` are more config entries."""
    options = replace(spec.session, config_entries={**spec.session.config_entries, **entries})
    providers = [(name, dict(given)) for name, given in spec.providers.items()]
    session = InferenceSession(spec.file, options, providers, enable_fallback=False)
    finish_writes()  # the cache's entry would take a core from the first tokens
    return session


def open_session(spec: ModelSpec, logits: str) -> tuple[InferenceSession, Signature]:
    """The output `logits`, if there is one of that name, is for the last token alone."""
    session = new_session(spec, {DECODER_LOGITS: logits})
    return session, Signature(spec, session.get_inputs(), session.get_outputs())


class SessionEngine:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self.context_length = spec, spec.context_length
        self._session, self._signature = open_session(spec, spec.names.logits)

    def decoder(self, search: SearchOptions) -> SessionDecoder:
        session, signature, logits = self._session, self._signature, self._spec.names.logits
        kind = SharedCache if signature.has_capacity else GrowingCache
        cache = kind(session, signature, logits, search)
        return SessionDecoder(cache, signature, search, self._spec.short_context)

    def explain(self) -> Explanation:
        return self._session.explain()


class SessionDecoder:
    """Rows of unequal length are padded at their end, up to their last tokens.

    No real token sees that padding while it is run, since attention is causal. Afterwards the mask
    hides it. GroupQueryAttention only counts the mask's ones, and so writes over the padding.
    """

    def __init__(
        self, cache: Cache, signature: Signature, search: SearchOptions, short_context: int
    ) -> None:
        self._cache, self._signature, self._short_context = cache, signature, short_context
        self._chunk = search.chunk_size or max(_CHUNK // search.batch_size, 1)
        self._held = 0
        self._is_real = np.ones((search.batch_size, 0), bool)  # for the columns of a ragged prompt

    def append(self, rows: Sequence[Array]) -> Array:
        held, width = self._held, max(map(len, rows))
        self._cache.reserve(held, held + width)
        if not held:
            self._is_real = self._is_real[:, :0]
        if width == 1:
            logits = self._run(np.array(rows), held)
        elif min(map(len, rows)) == width:
            logits = self._run_chunks(np.array(rows), held)
        else:
            is_real = np.arange(1, width) < np.array([[len(row)] for row in rows])
            padded = np.zeros(is_real.shape, np.int64)
            padded[is_real] = np.concatenate([row[:-1] for row in rows])
            self._run_chunks(padded, 0)
            self._is_real = is_real
            logits = self._run(np.array([row[-1:] for row in rows]), width - 1)
        self._held += width
        return logits

    def rewind(self, length: int) -> None:
        self._held = length

    def _run_chunks(self, tokens: Array, held: int) -> Array:
        count, start = tokens.shape[1], 0
        chunks = -(-count // self._chunk)
        stops = [count * (number + 1) // chunks for number in range(chunks)]
        if not held and count > self._short_context:  # each run must take the long positions
            stops = [stop for stop in stops if stop > self._short_context]
        for stop in stops:
            logits, start = self._run(tokens[:, start:stop], held + start), stop
        return logits

    def _run(self, tokens: Array, held: int) -> Array:
        batch, count = tokens.shape
        width = held + count
        if count == 1 and self._signature.only_counts_mask:
            width = self._cache.capacity
        mask, positions = np.zeros((batch, width), np.int64), None
        mask[:, : held + count] = 1
        if self._is_real.size:
            mask[:, : self._is_real.shape[1]] = self._is_real
        if self._signature.takes_positions:
            positions = mask[:, :held].sum(1, keepdims=True) + np.arange(count)
        logits = self._cache.run(self._signature.feeds(tokens, mask, positions), held)
        return np.asarray(logits[:, -1] if logits.ndim == 3 else logits, np.float32)

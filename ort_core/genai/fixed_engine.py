"""Decoding with two sessions of fixed shapes: one for a chunk of the prompt, and one for a token.

They take the cache padded at its start, and give the new tokens' keys and values. The chunk has no
logits, so a prompt's last token is always run alone.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ort_core.genai.errors import BadValue
from ort_core.genai.search import SearchOptions
from ort_core.genai.session_engine import new_session
from ort_core.genai.signature import CACHE_FLAG, KEPT_LOGITS, CachePort, Signature
from ort_core.genai.spec import ModelSpec
from ort_core.graph.description import NodeArg
from ort_core.graph.dims import symbol
from ort_core.graph.types import Array, TensorType
from ort_core.partitioning.explanation import Explanation
from ort_core.per_shape.declaration import FixedShapes
from ort_core.plugins.discovery import full_name, load_hooks
from ort_core.plugins.started import StartedProvider
from ort_core.session.fixed_step import FIXED_STEP, FixedStep
from ort_core.session.inference_session import InferenceSession
from ort_core.session.provider_choice import named_providers
from ort_core.session.settings import session_settings


def needs_fixed_shapes(spec: ModelSpec) -> bool:
    """Whether the first provider declares them, which may depend on its options."""
    for name, options in named_providers([*spec.providers.items()][:1]).items():
        if load_hooks(full_name(name)).ort_fixed_shapes.get_hookimpls():
            settings = session_settings(spec.session, spec.file)
            declared = StartedProvider(name, options, settings).fixed_shapes
            return type(declared) is FixedShapes  # a subclass may compile for any shapes
    return False


def step_session(spec: ModelSpec, tokens: int, entries: Mapping[str, str]) -> InferenceSession:
    """The model as its exporter wrote it, for so many tokens. `entries` are more config entries."""
    names, constants = spec.names, {CACHE_FLAG: 1, KEPT_LOGITS: tokens}
    ports = names.input_ids, names.attention_mask, names.position_ids, names.logits
    step = FixedStep(*ports, constants, tokens, spec.fixed.capacity, spec.key_heads, spec.head_size)
    return new_session(spec, {FIXED_STEP: step.text(), **entries})


class FixedEngine:
    def __init__(self, spec: ModelSpec) -> None:
        self.context_length, chunk = spec.fixed.capacity, spec.fixed.chunk_size
        if spec.fixed.chunk_file:
            files = spec.file, spec.fixed.chunk_file
            shared = {"ep.share_ep_contexts": "1"}
            sessions = [new_session(replace(spec, file=file), shared) for file in files]
        else:
            sessions = [step_session(spec, tokens, {}) for tokens in dict.fromkeys((1, chunk))]
        self._token, self._chunk = _Step(spec, sessions[0], 1), _Step(spec, sessions[-1], chunk)
        inputs = [*map(_with_free_length, sessions[0].get_inputs())]
        self._signature = Signature(spec, inputs, sessions[0].get_outputs())

    def decoder(self, search: SearchOptions) -> FixedDecoder:
        return FixedDecoder(self._token, self._chunk, self._signature, search.batch_size)

    def explain(self) -> Explanation:
        return self._token.session.explain()


def _with_free_length(arg: NodeArg) -> NodeArg:
    kind = arg.value_type
    if not (isinstance(kind, TensorType) and kind.shape and len(kind.shape) == 4):
        return arg
    return NodeArg(arg.name, TensorType(kind.dtype, (*kind.shape[:2], symbol("n"), kind.shape[3])))


class _Step:
    def __init__(self, spec: ModelSpec, session: InferenceSession, tokens: int) -> None:
        self.session, self.tokens, self.capacity = session, tokens, spec.fixed.capacity
        self._logits = [spec.names.logits] if tokens == 1 else []
        shapes = {arg.name: arg.shape for arg in session.get_inputs()}
        found = [shapes.get(name) for name in (spec.names.input_ids, spec.names.attention_mask)]
        if found != [[1, tokens], [1, self.capacity]]:
            raise BadValue(
                f"{spec.folder} was compiled for tokens and a mask of the shapes {found}, so its "
                f"capacity cannot be {self.capacity} with {tokens} in a step: compile it again"
            )

    def run(
        self, signature: Signature, caches: Sequence[_Window], tokens: Array, held: int
    ) -> list[Array]:
        """The logits, if it has them. Too few tokens are padded at their end, which none sees."""
        ids, mask = np.zeros((1, self.tokens), np.int64), np.zeros((1, self.capacity), np.int64)
        ids[0, : len(tokens)], mask[0, -held - self.tokens :] = tokens, 1
        feeds = signature.feeds(ids, mask, np.arange(held, held + self.tokens)[None])
        feeds |= {cache.port.past: cache.at(held)[:, :, self.tokens - 1 :] for cache in caches}
        outputs = self.session.run([cache.port.present for cache in caches] + self._logits, feeds)
        for cache, new in zip(caches, outputs, strict=False):
            cache.write(held, new[0, :, : len(tokens)])
        return outputs[len(caches) :]


class _Window:
    """A cache whose last token is always in its last slot, and that never moves.

    Token t of head h is in row (h + 1) * slots + t of one buffer, and the window starts at the row
    of that number. A head's padding is therefore the room that the head before has not used yet.
    """

    def __init__(self, port: CachePort, slots: int) -> None:
        self.port, self._slots = port, slots
        self._rows = np.zeros(((port.heads + 1) * slots, port.size), port.dtype)
        self._heads = self._rows.reshape(-1, slots, port.size)[1:]

    def at(self, held: int) -> Array:
        rows = self._rows[held : held + self.port.heads * self._slots]
        return rows.reshape(1, self.port.heads, self._slots, self.port.size)

    def write(self, held: int, new: Array) -> None:
        """The token that fills the capacity is dropped, since none can follow it."""
        self._heads[:, held : held + new.shape[1]] = new[:, : self._slots - held]

    def clear(self, start: int, stop: int) -> None:
        """A mask would not hide a NaN."""
        self._heads[:, start:stop] = 0


class FixedDecoder:
    """The rows of a batch are run one after another."""

    def __init__(self, token: _Step, chunk: _Step, signature: Signature, batch: int) -> None:
        self._token, self._chunk, self._signature = token, chunk, signature
        ports, self._held = signature.caches, [0] * batch
        self._caches = [[_Window(port, token.capacity - 1) for port in ports] for _ in range(batch)]

    def append(self, rows: Sequence[Array]) -> Array:
        ends = [held + len(row) for held, row in zip(self._held, rows, strict=True)]
        try:
            logits = [*map(self._run, self._caches, rows, self._held)]
        except BaseException:
            self._clear(self._held, ends)
            raise
        self._held = ends
        return np.array(logits, np.float32)

    def rewind(self, length: int) -> None:
        ends, self._held = self._held, [length] * len(self._held)
        self._clear(self._held, ends)

    def _clear(self, starts: Sequence[int], stops: Sequence[int]) -> None:
        for caches, start, stop in zip(self._caches, starts, stops, strict=True):
            for cache in caches:
                cache.clear(start, stop)

    def _run(self, caches: Sequence[_Window], tokens: Array, held: int) -> Array:
        chunk = self._chunk
        while len(tokens) > 1:
            step = (
                chunk if len(tokens) > 2 and held + chunk.tokens <= chunk.capacity else self._token
            )
            count = min(step.tokens, len(tokens) - 1)
            step.run(self._signature, caches, tokens[:count], held)
            tokens, held = tokens[count:], held + count
        return self._token.run(self._signature, caches, tokens, held)[0].reshape(-1)

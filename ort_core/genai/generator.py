"""Generating tokens, one step at a time."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ort_core.genai.errors import BadValue, ContextFull
from ort_core.genai.fields import Fields
from ort_core.genai.model import Model
from ort_core.genai.sampling import Sampler
from ort_core.graph.types import Array

_CAPACITY_REMEDY = ", which model.decoder.fixed_shapes.capacity sets for this provider"


class GeneratorParams:
    """It starts with the search options of the model's config."""

    def __init__(self, model: Model) -> None:
        search, most = model.spec.search, model.engine.context_length
        self.search = replace(search, max_length=min(search.max_length or most, most))

    def set_search_options(self, **options: Any) -> None:
        self.search = self.search.updated(Fields(options, "set_search_options"))

    def get_search_options(self) -> dict[str, Any]:
        return asdict(self.search)


class Generator:
    """A batch of sequences and their cache. A stop token that ends the last row is not stored."""

    def __init__(self, model: Model, params: GeneratorParams) -> None:
        search, spec, most = params.search, model.spec, model.engine.context_length
        if not 0 < search.max_length <= most:
            raise BadValue(
                f"max_length is {search.max_length}, and must be from 1 to the model's "
                f"context length of {most}" + _CAPACITY_REMEDY * (most < spec.context_length)
            )
        self._model, self._spec, self._search = model, spec, search
        self._stop_tokens = {*spec.eos_tokens, *search.stop_tokens}
        self._sampler = Sampler(search, [t for t in self._stop_tokens if 0 <= t < spec.vocab_size])
        self._decoder = model.engine.decoder(search)
        self._sequences = np.zeros((search.batch_size, 0), np.int32)
        self._is_real = np.ones((search.batch_size, 0), bool)  # for the columns of a first append
        self._length = 0
        self._decoded = 0  # how many columns the decoder has been given
        self._last_run = 0  # the column at which its last run started
        self._logits: Array | None = None
        self._next = [0] * search.batch_size
        self._has_stopped = [False] * search.batch_size

    def append_tokens(self, tokens: ArrayLike) -> None:
        """Runs the model on them. In a batch, pad tokens at either end of a row are not seen."""
        rows, start = self._checked(np.asarray(tokens)), self._length
        if len(rows) > 1:
            if start:
                raise BadValue("a batch takes tokens only once: call rewind_to(0) first")
            self._is_real = _unpadded(rows, self._spec.pad_token)
        self._store(rows)
        try:
            self._decode()
        except BaseException:
            self._length, self._logits = start, None
            raise
        self._next, self._has_stopped = rows[:, -1].tolist(), [False] * len(rows)

    def generate_next_token(self) -> None:
        if self._length >= self._search.max_length:
            raise ContextFull(f"the sequence has reached its max_length of {self._length} tokens")
        if all(self._has_stopped):
            return
        logits, has_stopped, chosen = self._current_logits(), self._has_stopped, []
        for row, was_stopped in enumerate(has_stopped):
            if was_stopped:
                chosen.append(self._spec.pad_token)
            else:
                chosen.append(self._sampler.choose(logits[row], self._row(row, 0), self._length))
                has_stopped[row] = chosen[-1] in self._stop_tokens
        self._next = chosen
        if not all(has_stopped):
            self._store(np.array(chosen)[:, None])

    def is_done(self) -> bool:
        return all(self._has_stopped) or self._length >= self._search.max_length

    def rewind_to(self, length: int) -> None:
        if not 0 <= length <= self._length:
            raise BadValue(f"cannot rewind to {length} tokens, since there are {self._length}")
        if length and length != self._length and self._search.batch_size > 1:
            raise BadValue("a batch of several rows can only be rewound to 0")
        self._has_stopped = [False] * self._search.batch_size
        if length < self._length:
            self._length, self._logits = length, None
            self._forget_from(length)

    def token_count(self) -> int:
        return self._length

    def get_next_tokens(self) -> Array:
        return np.array(self._next, np.int32)

    def get_sequence(self, index: int) -> Array:
        if not 0 <= index < len(self._sequences):
            raise BadValue(f"there is no row {index} in a batch of {len(self._sequences)}")
        return self._sequences[index, : self._length].copy()

    def get_logits(self) -> Array:
        """[batch, 1, vocabulary], for the next token."""
        return self._current_logits()[:, None].copy()

    def set_logits(self, logits: ArrayLike) -> None:
        """The next token is chosen from these instead."""
        given, batch = np.array(logits, np.float32), self._search.batch_size
        shape = self._current_logits().shape if self._length else (batch, self._spec.vocab_size)
        if given.size != shape[0] * shape[1]:
            raise BadValue(f"the logits have the shape {list(given.shape)}, not {list(shape)}")
        self._logits = given.reshape(shape)

    def get_output(self, name: str) -> Array:
        """An output of the model's last run. This computes it anew, from the first token on."""
        if not self._decoded:
            raise BadValue("the model has not run yet: call append_tokens first")
        tokens = self._sequences[:, : self._decoded]
        mask = np.ones(tokens.shape, np.int64)
        mask[:, : self._is_real.shape[1]] = self._is_real
        output = self._model.output_for(name, tokens, mask)
        return output[:, self._last_run :] if output.ndim == 3 else output

    def _checked(self, tokens: Array) -> Array:
        batch, vocabulary = self._search.batch_size, self._spec.vocab_size
        if not tokens.size or tokens.size % batch or (tokens.ndim > 1 and len(tokens) != batch):
            raise BadValue(
                f"the tokens have the shape {list(tokens.shape)}, and must be {batch} "
                "(the batch_size) rows of one token or more"
            )
        if tokens.dtype.kind not in "iu":
            raise BadValue(f"the tokens are {tokens.dtype}, and must be whole numbers")
        if (is_bad := (tokens < 0) | (tokens >= vocabulary)).any():
            raise BadValue(
                f"the token {tokens[is_bad][0]} is outside the vocabulary of {vocabulary}"
            )
        if self._length + (count := tokens.size // batch) > self._search.max_length:
            raise ContextFull(
                f"the context is full: it holds {self._length:,} tokens, and {count:,} more "
                f"exceed its max_length of {self._search.max_length:,}"
            )
        return tokens.reshape(batch, count)

    def _store(self, rows: Array) -> None:
        start, stop = self._length, self._length + rows.shape[1]
        if stop > self._sequences.shape[1]:
            self._sequences = np.pad(self._sequences[:, :start], ((0, 0), (0, 2 * stop - start)))
        self._sequences[:, start:stop] = rows
        self._length, self._logits = stop, None

    def _row(self, row: int, start: int) -> Array:
        """Its tokens from a column on, without padding."""
        tokens, width = self._sequences[row, start : self._length], self._is_real.shape[1]
        if start >= width:
            return tokens
        return np.concatenate([tokens[:width][self._is_real[row]], tokens[width:]])

    def _current_logits(self) -> Array:
        if self._logits is None and not self._length:
            raise BadValue("there are no tokens yet: call append_tokens first")
        return self._decode() if self._logits is None else self._logits

    def _decode(self) -> Array:
        self._forget_from(self._length - 1)  # after a rewind, the last token is run again
        if self._decoded <= self._spec.short_context < self._length:
            self._forget_from(0)
        rows = [self._row(row, self._decoded) for row in range(self._search.batch_size)]
        self._logits = self._decoder.append(rows)
        self._last_run, self._decoded = self._decoded, self._length
        return self._logits

    def _forget_from(self, length: int) -> None:
        if length < self._decoded:
            self._decoded = 0 if length <= self._spec.short_context < self._decoded else length
            self._decoder.rewind(self._decoded)


def _unpadded(rows: Array, pad: int) -> Array:
    """Which tokens are real. Inside a row they all are, since the pad often ends a turn too."""
    is_text = rows != pad
    is_text[~is_text.any(1), 0] = True
    is_real: Array = (is_text.cumsum(1) > 0) & (is_text[:, ::-1].cumsum(1)[:, ::-1] > 0)
    return is_real

"""From a list of messages to a stream of text."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np

from ort_core.genai.config import Config
from ort_core.genai.errors import BadValue, ContextFull
from ort_core.genai.generator import Generator, GeneratorParams
from ort_core.genai.model import Model
from ort_core.genai.tokenizer import Messages, Tokenizer
from ort_core.graph.types import Array

ModelSource: TypeAlias = Model | Config | str | os.PathLike[str]
_SAMPLING = ("temperature", "top_k", "top_p")


@dataclass
class Usage:
    """The work for one answer. The prompt's `cached_tokens` were not run again."""

    cached_tokens: int = 0
    prompt_tokens: int = 0
    prompt_seconds: float = 0
    new_tokens: int = 0
    new_seconds: float = 0


class Chat:
    """Answers one conversation after another, and keeps the cache of the start that they share.

    It takes search options. It is greedy unless they have a temperature, top_k, top_p or do_sample.
    """

    def __init__(self, model: ModelSource, **search: Any) -> None:
        self.model = model if isinstance(model, Model) else Model(model)
        self.tokenizer, self.usage = Tokenizer(self.model), Usage()
        params, samples = GeneratorParams(self.model), any(name in search for name in _SAMPLING)
        params.set_search_options(**{"do_sample": samples, "batch_size": 1, **search})
        self._generator, self._max_length = Generator(self.model, params), params.search.max_length

    def stream(
        self,
        messages: Messages,
        *,
        max_new_tokens: int | None = None,
        stop: str | Sequence[str] = (),
        **template: Any,
    ) -> Iterator[str]:
        """The answer in pieces, up to a stop token or just before a text in `stop`.

        `template` goes to `apply_chat_template`. It raises `ContextFull` when there is no room.
        """
        if max_new_tokens is not None and max_new_tokens < 0:
            raise BadValue(f"max_new_tokens is {max_new_tokens}, and must be at least 0")
        prompt = self.tokenizer.encode_chat(messages, **template)
        if len(prompt) >= self._max_length:
            raise ContextFull(
                f"the context is full: the conversation has {len(prompt):,} tokens, "
                f"and there is room for {self._max_length:,} with the answer"
            )
        stops = [stop] if isinstance(stop, str) else stop
        return until(self._pieces(prompt, max_new_tokens), [text for text in stops if text])

    def _pieces(self, prompt: Array, most: int | None) -> Iterator[str]:
        generator, stream, start = self._generator, self.tokenizer.create_stream(), perf_counter()
        held = generator.get_sequence(0)[: len(prompt) - 1]
        shared = int(np.append(held != prompt[: len(held)], True).argmax())
        usage = self.usage = Usage(shared)
        generator.rewind_to(shared)
        generator.append_tokens(prompt[shared:])
        usage.prompt_tokens, usage.prompt_seconds = len(prompt) - shared, perf_counter() - start
        while usage.new_tokens != most:
            if self.usage is not usage:
                raise BadValue("this answer cannot go on, since its Chat has begun another")
            if (length := generator.token_count()) == self._max_length:
                raise ContextFull(f"the context is full: the answer was cut at {length:,} tokens")
            start = perf_counter()
            generator.generate_next_token()
            usage.new_seconds += perf_counter() - start
            usage.new_tokens += 1
            if generator.token_count() == length:  # a stop token
                return
            if text := stream.decode(generator.get_next_tokens()[0]):
                yield text


def until(pieces: Iterable[str], stops: Sequence[str]) -> Iterator[str]:
    """The text before the first stop. An end that may be the start of one is held back."""
    held = ""
    for piece in pieces:
        held += piece
        if found := [held.index(stop) for stop in stops if stop in held]:
            held = held[: min(found)]
            break
        starts = (n for n in range(len(held)) if any(s.startswith(held[n:]) for s in stops))
        if safe := next(starts, len(held)):
            yield held[:safe]
            held = held[safe:]
    if held:
        yield held


def chat(
    model: ModelSource,
    messages: Messages,
    *,
    max_new_tokens: int | None = None,
    stop: str | Sequence[str] = (),
    **search: Any,
) -> Iterator[str]:
    """The model's answer to `messages`, in pieces of text as they come. See `Chat`."""
    return Chat(model, **search).stream(messages, max_new_tokens=max_new_tokens, stop=stop)

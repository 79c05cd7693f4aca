"""Between text and tokens, with the `tokenizers` library."""

from __future__ import annotations

import json
import os
import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ort_core.genai.config import Config
from ort_core.genai.errors import BadValue, import_extra
from ort_core.genai.fields import Fields, parse_json, read_bytes
from ort_core.genai.model import Model
from ort_core.genai.tensor import Tensor
from ort_core.genai.tokenizer_file import load_tokenizer
from ort_core.graph.types import Array

Messages: TypeAlias = Sequence[Mapping[str, Any]]


class TokenizerStream:
    """Decodes token by token. A token that ends inside a character gives ""."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def decode(self, token: int) -> str:
        return self._stream.step(int(token)) or ""


class Tokenizer:
    def __init__(self, source: Model | Config | str | os.PathLike[str]) -> None:
        if isinstance(source, Model):
            spec = source.spec
        else:
            spec = (source if isinstance(source, Config) else Config(source)).spec()
        self.bos_token_id, self.pad_token_id = spec.bos_token, spec.pad_token
        self.eos_token_ids = np.array(spec.eos_tokens, np.int32)
        self._folder, self._tokenizer = spec.folder, load_tokenizer(spec.folder / "tokenizer.json")
        self._config = Fields.read(spec.folder / "tokenizer_config.json", optional=True)
        self._options = {"add_special_tokens": False, "skip_special_tokens": True}

    def update_options(self, **options: str | bool) -> None:
        """`add_special_tokens` and `skip_special_tokens`, as bools or "true" and "false"."""
        for name, value in options.items():
            if name not in self._options:
                raise BadValue(f"{name} is unknown. The options are {', '.join(self._options)}")
            if (text := str(value).lower()) not in ("true", "false", "1", "0"):
                raise BadValue(f"{name} is {value!r}, and must be true or false")
            self._options[name] = text in ("true", "1")

    def encode(self, text: str) -> Array:
        return self._encode(text, add_special_tokens=self._options["add_special_tokens"])

    def _encode(self, text: str, **options: bool) -> Array:
        ids = self._tokenizer.encode(text, padding=None, truncation=None, **options).ids
        return np.array(ids, np.int32)

    def encode_batch(self, texts: Sequence[str]) -> Tensor:
        """Rows are padded at their end."""
        rows = [self.encode(text) for text in texts]
        padded = np.full((len(rows), max(map(len, rows), default=0)), self.pad_token_id, np.int32)
        for line, row in zip(padded, rows, strict=True):
            line[: len(row)] = row
        return Tensor(padded)

    def decode(self, tokens: ArrayLike) -> str:
        ids = np.asarray(tokens, np.int64).ravel().tolist()
        text: str = self._tokenizer.decode(ids, self._options["skip_special_tokens"])
        return text

    def decode_batch(self, tokens: ArrayLike) -> list[str]:
        return [self.decode(row) for row in np.asarray(tokens)]

    def create_stream(self) -> TokenizerStream:
        skips = self._options["skip_special_tokens"]
        return TokenizerStream(self._tokenizer.decode_stream(skip_special_tokens=skips))

    def to_token_id(self, token: str) -> int:
        """-1 if the vocabulary lacks it."""
        found: int | None = self._tokenizer.token_to_id(token)
        return -1 if found is None else found

    def apply_chat_template(
        self,
        messages: str | Messages,
        *,
        template_str: str | None = None,
        tools: str | Sequence[Any] | None = None,
        add_generation_prompt: bool = True,
        **variables: Any,
    ) -> str:
        """`messages` and `tools` are lists, or those as JSON. The template gets `variables` too."""
        import_extra("jinja2")
        from ort_core.genai.templates import render

        tools = parse_json(tools, "tools") if tools and isinstance(tools, str) else tools or None
        named = {k: _text(v) for k, v in self._config.values.items() if k.endswith("_token")}
        given = {"messages": _checked(messages), "tools": tools, "documents": None}
        return render(
            template_str or self._template(bool(tools)),
            {name: text for name, text in named.items() if isinstance(text, str)}
            | {**given, "add_generation_prompt": add_generation_prompt, **variables},
        )

    def encode_chat(self, messages: str | Messages, **options: Any) -> Array:
        """The tokens of `apply_chat_template`. What a message spells like a special token stays
        text, so that it cannot end its turn or speak as another role.
        """
        specials = [t.content for t in self._tokenizer.added_tokens.values() if t.special]
        pattern, mark = (
            re.compile("|".join(map(re.escape, specials)) or "(?!)"),
            secrets.token_hex(),
        )

        def marked(part: Any) -> Any:
            if isinstance(part, str):
                return pattern.sub(lambda found: f"{mark}{specials.index(found[0])}{mark}", part)
            if isinstance(part, Mapping):
                return {key: marked(value) for key, value in part.items()}
            return list(map(marked, part)) if isinstance(part, list | tuple) else part

        pieces = self.apply_chat_template(marked(_checked(messages)), **options).split(mark)
        pieces[1::2] = [specials[int(number)] for number in pieces[1::2]]
        return np.concatenate(
            [
                self._encode(piece, add_special_tokens=False, encode_special_tokens=bool(n % 2))
                for n, piece in enumerate(pieces)
            ]
        )

    def _template(self, has_tools: bool) -> str:
        if (file := self._folder / "chat_template.jinja").exists():
            try:
                return (content := read_bytes(file)).decode(json.detect_encoding(content))
            except UnicodeDecodeError as error:
                raise BadValue(f"{file} must be saved as UTF-8: {error}") from None
        if "chat_template" not in self._config:
            raise BadValue(
                f"{self._folder} has no chat template, so it may not be a chat model: "
                "add a chat_template.jinja"
            )
        if isinstance(entries := self._config.values["chat_template"], list):
            named = {str(e.get("name")): e.get("template") for e in entries if isinstance(e, dict)}
            choices = Fields(named, self._config.origin, "chat_template.")
            return choices.get(
                "tool_use" if has_tools and "tool_use" in choices else "default", str
            )
        return self._config.get("chat_template", str)


def _text(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token


def _checked(messages: str | Messages) -> Messages:
    parsed = parse_json(messages, "messages") if isinstance(messages, str) else messages
    if not isinstance(parsed, list | tuple) or not all(
        isinstance(message, Mapping) and "role" in message for message in parsed
    ):
        raise BadValue('messages must be a list such as [{"role": "user", "content": "Hello"}]')
    return parsed

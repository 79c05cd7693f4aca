"""Loading tokenizer.json, with version 1 of `tokenizers` or the one that transformers pins."""

from __future__ import annotations

import json
import threading
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ort_core.genai.errors import BadValue, import_extra
from ort_core.genai.fields import read_bytes


def load_tokenizer(path: Path) -> Any:
    """A `tokenizers.CompiledTokenizer`, or its like."""
    library, content = import_extra("tokenizers"), read_bytes(path)
    try:
        tokenizer = library.Tokenizer.from_str(content.decode(json.detect_encoding(content)))
        return _Older(library, tokenizer) if hasattr(tokenizer, "encode") else tokenizer.compile()
    except Exception as error:  # the library raises a plain Exception
        raise BadValue(f"{path} is not a valid tokenizer in UTF-8: {error}") from error


class _Older:
    """It never pads or truncates."""

    def __init__(self, library: Any, tokenizer: Any) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self._library, self._tokenizer, self._lock = library, tokenizer, threading.Lock()
        self.decode, self.token_to_id = tokenizer.decode, tokenizer.token_to_id
        self.added_tokens = tokenizer.get_added_tokens_decoder()

    def encode(
        self, text: str, add_special_tokens: bool, encode_special_tokens: bool = False, **_: None
    ) -> Any:
        with self._lock:
            self._tokenizer.encode_special_tokens = encode_special_tokens
            return self._tokenizer.encode(text, add_special_tokens=add_special_tokens)

    def decode_stream(self, skip_special_tokens: bool) -> Any:
        stream = self._library.decoders.DecodeStream(skip_special_tokens=skip_special_tokens)
        return SimpleNamespace(step=partial(stream.step, self._tokenizer))

"""A model's configuration, which can be changed before the model is loaded."""

from __future__ import annotations

import copy
import os
import re
from typing import Any

from ort_core.genai.exports import genai_form
from ort_core.genai.fields import Fields
from ort_core.genai.folders import EXPORT_CONFIG, GENAI_CONFIG, locate
from ort_core.genai.spec import ModelSpec, read_providers, read_spec

_NAMES_A_FILE = re.compile("path|dir|file|lib|package|dump", re.IGNORECASE)


class Config:
    """`source` is a folder, an ONNX file in one, or OWNER/NAME[/PATH] on the Hugging Face hub."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self._folder, file = locate(source)
        if (self._folder / GENAI_CONFIG).exists():
            self._fields = Fields.read(self._folder / GENAI_CONFIG)
            if file:
                self._decoder().values["filename"] = file.relative_to(self._folder).as_posix()
        else:
            self._fields = Fields(genai_form(self._folder, file), str(self._folder / EXPORT_CONFIG))
        self._drop_untrusted()

    def _drop_untrusted(self) -> None:
        """A model is data, so its folder cannot have a library loaded or a file written."""
        given = self._session()
        threads = given.get("intra_op_num_threads", int, 0)
        self._decoder().values["session_options"] = {"intra_op_num_threads": threads}
        self._set_providers(
            {
                name: {key: text for key, text in options.items() if not _NAMES_A_FILE.search(key)}
                for name, options in read_providers(given).items()
            }
        )

    def spec(self) -> ModelSpec:
        return read_spec(self._fields, self._folder)

    def values(self) -> dict[str, Any]:
        """A copy, in the form of genai_config.json."""
        return copy.deepcopy(self._fields.values)

    def overlay(self, json: str) -> None:
        """Merges a part of a genai_config.json into this one."""
        _merge(self._fields.values, Fields.parse(json, "the overlay").values)

    def clear_providers(self) -> None:
        self._set_providers({})

    def append_provider(self, provider: str) -> None:
        providers = read_providers(self._session())
        providers.setdefault(provider, {})
        self._set_providers(providers)

    def set_provider_option(self, provider: str, key: str, value: str) -> None:
        providers = read_providers(self._session())
        providers.setdefault(provider, {})[key] = value
        self._set_providers(providers)

    def _decoder(self) -> Fields:
        return self._fields.section("model").section("decoder")

    def _session(self) -> Fields:
        return self._decoder().section("session_options", optional=True)

    def _set_providers(self, providers: dict[str, dict[str, str]]) -> None:
        entries = [{name: options} for name, options in providers.items()]
        _merge(self._decoder().values, {"session_options": {"provider_options": entries}})


def _merge(target: dict[str, Any], changes: dict[str, Any]) -> None:
    for name, value in changes.items():
        if isinstance(value, dict) and isinstance(target.get(name), dict):
            _merge(target[name], value)
        else:
            target[name] = value

"""The provider that a model is quantized for: its rules, and trials of drafts on it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ort_core.errors import SESSION_ERRORS, Fail, InvalidArgument
from ort_core.loading.overrides import NO_OVERRIDES
from ort_core.plugins.discovery import CPU, full_name
from ort_core.plugins.started import StartedProvider
from ort_core.quantize.encodings import activation_types
from ort_core.session.compilation import Compilation, compile_model
from ort_core.session.options import SessionOptions
from ort_core.session.settings import session_settings


class Target:
    def __init__(self, name: str, options: Mapping[str, str], allow_fallback: bool) -> None:
        self.name, self._allow_fallback = full_name(name), allow_fallback
        config = {"session.disable_cpu_ep_fallback": str(int(not allow_fallback))}
        self._settings = session_settings(SessionOptions(config_entries=config), None)
        self._providers = [
            StartedProvider(each, options if each == self.name else {}, self._settings)
            for each in dict.fromkeys((self.name, CPU))
        ]
        if (rules := self._providers[0].quantization_rules()) is None:
            raise InvalidArgument(
                f"{self.name} has no ort_quantization hook, to say what it runs on integers"
            )
        self.rules = rules

    def check_widths(self, activations: int, weights: int) -> None:
        offers = ("activations", activations, activation_types(self.rules), (8, 16))
        for kind, bits, offered, known in (
            offers,
            ("weights", weights, self.rules.weight_bits, (4, 8)),
        ):
            if bits not in (widths := [each for each in known if each in offered]):
                listed = " or ".join(map(str, widths))
                raise InvalidArgument(f"{self.name} takes {kind} of {listed} bits, not {bits}")

    def compile(self, draft: Path) -> Compilation:
        """A draft is used once, so it is kept out of the start-up cache."""
        try:
            return compile_model(draft, self._providers, self._settings, NO_OVERRIDES)
        except SESSION_ERRORS as error:
            if self._allow_fallback:
                raise
            raise Fail(
                f"it would not stay on {self.name}: {error}. "
                "With --allow-fallback, what is refused runs on the cpu provider"
            ) from error

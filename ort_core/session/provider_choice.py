"""Which providers a session is asked to use, and starting those that it can."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ort_core.errors import EPFail
from ort_core.plugins.discovery import CPU, NotInstalled, PluginWarning, full_name
from ort_core.plugins.records import Settings
from ort_core.plugins.started import StartedProvider
from ort_core.session.options import SessionOptions

ProviderList: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions: TypeAlias = dict[str, dict[str, str]]
"""Each provider's options, in order of priority."""


class ProviderChoice(NamedTuple):
    """With `may_skip`, several providers are an order of fallback, and one of them is enough."""

    named: ProviderOptions
    may_skip: bool = False

    def with_cpu(self) -> ProviderOptions:
        """The cpu provider is last unless it is named."""
        return self.named | {CPU: self.named.get(CPU, {})}

    def start(self, settings: Settings) -> tuple[list[StartedProvider], dict[str, str]]:
        """The providers that have started, and why any others were skipped."""
        is_strict = not (settings.cpu_fallback and self.may_skip)
        started, failures = [], dict[str, Exception]()
        for name, given in self.with_cpu().items():
            options = _options_in_config(name, settings.config) | given
            try:
                started.append(StartedProvider(full_name(name), options, settings))
            except (NotInstalled, EPFail) as error:
                if is_strict or name == CPU or (options and _starts_by_default(name, settings)):
                    raise
                failures[name] = error
                if len(failures) == len(self.named):
                    raise type(error)("\n".join(map(str, failures.values()))) from error.__cause__
        skipped = {name: str(error) for name, error in failures.items()}
        if skipped:
            reasons = "".join(f"\n  {reason}" for reason in skipped.values())
            message = f"{started[0].name} is used, and not {' or '.join(skipped)}:{reasons}"
            warnings.warn(message, PluginWarning, stacklevel=5)
        return started, skipped


def named_providers(
    providers: ProviderList | None, provider_options: Sequence[Mapping[str, Any]] | None = None
) -> ProviderOptions:
    """Reads those two arguments of a session. A provider need not be installed."""
    entries = [providers] if isinstance(providers, str) else list(providers or ())
    if provider_options and len(provider_options) != len(entries):
        raise ValueError("providers and provider_options must have the same length")
    named: ProviderOptions = {}
    for index, entry in enumerate(entries):
        match entry:
            case str():
                name, options = entry, provider_options[index] if provider_options else {}
            case (str() as name, Mapping() as options):
                pass
            case _:
                raise ValueError(f"a provider is a name or a (name, options) pair, not {entry!r}")
        texts = {key: str(int(v) if isinstance(v, bool) else v) for key, v in options.items()}
        try:
            named.setdefault(full_name(name), texts)
        except NotInstalled:
            named.setdefault(name, texts)
    return named


def providers_in_options(options: SessionOptions, source: Path | bytes) -> ProviderOptions:
    """Those that were added to the options, or else those that their policy selects."""
    if options.providers or options.provider_policy is None:
        return named_providers(options.providers)
    from ort_core.compat.devices import selected_providers

    return named_providers(selected_providers(options.provider_policy, source))


def _options_in_config(name: str, config: Mapping[str, str]) -> dict[str, str]:
    """onnxruntime also takes options as entries such as ep.qnnexecutionprovider.soc_model."""
    prefix = f"ep.{name.lower()}."
    return {key.removeprefix(prefix): v for key, v in config.items() if key.startswith(prefix)}


def _starts_by_default(name: str, settings: Settings) -> bool:
    """If so, a failure to start it was the fault of an option, and not of the machine."""
    try:
        StartedProvider(full_name(name), {}, settings)
    except (NotInstalled, EPFail):
        return False
    return True

"""Reading the `providers` and `provider_options` arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ort_core.plugins.discovery import CPU, full_name

ProviderList: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]


def chosen_providers(
    providers: ProviderList | None, provider_options: Sequence[Mapping[str, Any]] | None
) -> dict[str, dict[str, str]]:
    """Each provider's options, in order of priority. The cpu provider is last unless named."""
    entries = [providers] if isinstance(providers, str) else list(providers or ())
    if provider_options and len(provider_options) != len(entries):
        raise ValueError("providers and provider_options must have the same length")
    chosen: dict[str, dict[str, str]] = {}
    for index, entry in enumerate(entries):
        match entry:
            case str():
                name, options = entry, provider_options[index] if provider_options else {}
            case (str() as name, Mapping() as options):
                pass
            case _:
                raise ValueError(f"a provider is a name or a (name, options) pair, not {entry!r}")
        texts = {key: str(int(v) if isinstance(v, bool) else v) for key, v in options.items()}
        chosen.setdefault(full_name(name), texts)
    chosen.setdefault(full_name(CPU), {})
    return chosen

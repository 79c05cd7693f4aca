"""All that a session's programs depend on, but for the model."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

from ort_core.cache.digests import digest
from ort_core.cache.folder import CacheFolder
from ort_core.cache.software import software_digest
from ort_core.loading.files import FOLDER_KEY
from ort_core.plugins.records import Settings
from ort_core.plugins.started import StartedProvider

PREPARE = "session.prepare_cache"
CACHE_BYTES = "session.cache_model_bytes"
_NOT_OF_PROGRAMS = {PREPARE, CACHE_BYTES, FOLDER_KEY}
_OF_RESOURCES = {
    "session.profile",
    "session.intra_op.allow_spinning",
    "session.inter_op.allow_spinning",
}


def session_keys(
    providers: Sequence[StartedProvider], settings: Settings, choices: object, folder: CacheFolder
) -> list[str]:
    """The session's own key, and then those for lesser targets that this machine can run too."""
    software = software_digest([plugin for p in providers for plugin in p.plugins], folder)
    left_out, resources = _NOT_OF_PROGRAMS, [settings.threads, settings.keeps_memory]
    if all(map(_ignores_resources, providers)):
        left_out, resources = left_out | _OF_RESOURCES, []
    config = sorted(item for item in settings.config.items() if item[0] not in left_out)
    shared = digest(software, resources, config, choices)
    return [digest(shared, identities) for identities in product(*map(_identities, providers))]


def targets_of(provider: StartedProvider) -> Sequence[str]:
    return provider.hooks.ort_cache_targets(provider=provider.state) or ()


def _ignores_resources(provider: StartedProvider) -> bool:
    """Each extension must say so too."""
    answers = provider.hooks.ort_cache_ignores_resources()
    return len(answers) == len(provider.plugins) and all(answers)


def _identities(provider: StartedProvider) -> list[object]:
    keys = provider.hooks.ort_cache_key(provider=provider.state)
    variants = [provider.options | {"target": target} for target in targets_of(provider)] or [
        provider.options
    ]
    plugins = [plugin.value for plugin in provider.plugins]
    return [(provider.name, plugins, sorted(options.items()), keys) for options in variants]

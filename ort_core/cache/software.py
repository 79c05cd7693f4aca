"""Which software compiles a model: the source of the core and the plugins, and their libraries."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.metadata import EntryPoint
from pathlib import Path

from ort_core.cache.digests import WORTH_A_NOTE, content_of, digest
from ort_core.cache.folder import CacheFolder

FROZEN = Path(__file__).with_name("frozen.json")
"""A frozen app has no source. It has this file instead, with each plugin's digest by its module."""
_STARTED = time.time() - 0.5  # about when this process began to import the core


def software_digest(plugins: Sequence[EntryPoint], folder: CacheFolder) -> str:
    if FROZEN.exists():
        recorded = json.loads(FROZEN.read_bytes())
        digests = [recorded[plugin.module] for plugin in plugins]
    else:
        digests = [plugin_digest(plugin, folder) for plugin in plugins]
    # Only Python's ABI counts, since a serverless platform patches Python under a prepared cache.
    machine = "" if sys.platform == "win32" else os.uname().machine  # there, the ABI names it
    return digest(EXTENSION_SUFFIXES[0], sys.platform, machine, digests)


def plugin_digest(plugin: EntryPoint, folder: CacheFolder) -> str:
    """An editable install changes without a new version, so the files themselves count."""
    sources = [
        (small, [content_of(path, folder).digest for path in large])
        for small, large in map(_source_digest, _packages([plugin]))
    ]
    return digest(sources, _libraries(plugin))


def is_edited(plugins: Sequence[EntryPoint]) -> bool:
    """Whether source has changed under this process, whose code is then neither old nor new."""
    files = (file for package in _packages(plugins) for file in _files(package))
    times = (os.stat(file).st_mtime for file in files)
    return not FROZEN.exists() and any(_STARTED < moment <= time.time() for moment in times)


def _packages(plugins: Sequence[EntryPoint]) -> list[str]:
    return sorted({"ort_core", *(plugin.module.partition(".")[0] for plugin in plugins)})


def _files(package: str) -> Iterator[str]:
    module = sys.modules[package]
    if not hasattr(module, "__path__"):
        yield str(module.__file__)
    for root in getattr(module, "__path__", ()):
        if not os.path.isdir(root):
            raise NotADirectoryError(f"the source of {package} is not in a folder")
        for folder, folders, names in os.walk(root):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            yield from (os.path.join(folder, name) for name in sorted(names) if name[0] != ".")


@cache
def _source_digest(package: str) -> tuple[str, list[Path]]:
    """That of the small files, and the large ones, such as a vendor's libraries."""
    found, large = hashlib.sha256(), []
    for file in _files(package):
        found.update(os.fsencode(os.path.basename(file)))
        if not file.endswith(".py") and os.path.getsize(file) >= WORTH_A_NOTE:
            large.append(Path(file))
        else:
            with open(file, "rb", buffering=0) as stream:
                found.update(stream.read())
    return found.hexdigest(), large


@cache
def _libraries(plugin: EntryPoint) -> list[str]:
    """The names and versions of the plugin's distribution and of those that it requires."""
    return list(dict.fromkeys(_installed(distributions_of(plugin))))


def distributions_of(plugin: EntryPoint) -> set[str]:
    """The plugin's own, and those that it requires."""
    assert plugin.dist is not None
    metadata = plugin.dist.metadata
    required = (line for line in metadata.get_all("Requires-Dist") or () if "extra ==" not in line)
    return {_normal(re.split(r"[^\w.-]", line)[0]) for line in (metadata["Name"], *required)}


def _installed(names: Collection[str]) -> Iterator[str]:
    """A version is in its metadata folder's name, which is far quicker to read than the files."""
    for place in sys.path:
        with suppress(OSError):
            folders = (name for name in os.listdir(place or ".") if name.endswith("-info"))
            yield from sorted(name for name in folders if _normal(name.split("-")[0]) in names)


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()

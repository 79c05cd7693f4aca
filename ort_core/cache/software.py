"""Which software compiles a model: the source of the core and the plugins, and their libraries."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint

from ort_core.cache.digests import digest

_STARTED = time.time() - 0.5  # about when this process began to import the core


def software_digest(plugins: Sequence[EntryPoint]) -> str:
    sources = [_source_digest(package) for package in _packages(plugins)]
    libraries = [_libraries(plugin) for plugin in plugins]
    return digest(sys.version, sys.platform, platform.machine(), sources, libraries)


def is_edited(plugins: Sequence[EntryPoint]) -> bool:
    """Whether source has changed under this process, whose code is then neither old nor new."""
    files = (file for package in _packages(plugins) for file in _files(package))
    return any(_STARTED < file.st_mtime <= time.time() for file in map(os.stat, files))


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
def _source_digest(package: str) -> str:
    """An editable install changes without a new version, so the files themselves count."""
    found = hashlib.sha256()
    for file in _files(package):
        found.update(os.fsencode(os.path.basename(file)))
        if file.endswith(".py"):
            with open(file, "rb", buffering=0) as stream:
                found.update(stream.read())
        else:
            status = os.stat(file)
            found.update(b"%d %d" % (status.st_size, status.st_mtime_ns))
    return found.hexdigest()


@cache
def _libraries(plugin: EntryPoint) -> list[str]:
    """The names and versions of the plugin's distribution and of those that it requires."""
    assert plugin.dist is not None
    metadata = plugin.dist.metadata
    required = (line for line in metadata.get_all("Requires-Dist") or () if "extra ==" not in line)
    names = {_normal(re.split(r"[^\w.-]", line)[0]) for line in (metadata["Name"], *required)}
    return list(dict.fromkeys(_installed(names)))


def _installed(names: Collection[str]) -> Iterator[str]:
    """A version is in its metadata folder's name, which is far quicker to read than the files."""
    for place in sys.path:
        with suppress(OSError):
            folders = (name for name in os.listdir(place or ".") if name.endswith("-info"))
            yield from sorted(name for name in folders if _normal(name.split("-")[0]) in names)


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()

"""Puts the core and every installed plugin in a frozen app, with their digests for the cache."""

from __future__ import annotations

import json
import logging
from importlib import import_module
from pathlib import Path
from typing import Any

from PyInstaller.config import CONF
from PyInstaller.utils.hooks import collect_all, copy_metadata

from ort_core.cache.folder import CacheFolder
from ort_core.cache.software import FROZEN, plugin_digest
from ort_core.plugins.discovery import installed_plugins

_FOR_DEVELOPERS = {"freezing", "testing", "tests", "__main__", "__pyinstaller"}


def hook(api: Any) -> None:
    digests, packages = {}, {"ort_core"}
    for plugin in installed_plugins():
        try:
            import_module(plugin.module)
        except Exception as error:
            logging.getLogger(__name__).warning(
                "%s is broken, and left out: %r", plugin.name, error
            )
            continue
        assert plugin.dist is not None
        api.add_datas(copy_metadata(plugin.dist.name))
        api.add_imports(plugin.module)
        packages.add(plugin.module.partition(".")[0])
        digests[plugin.module] = plugin_digest(plugin, CacheFolder(Path(), is_writable=False))
    for package in sorted(packages):
        files, libraries, modules = collect_all(package, False, _is_for_users, on_error="ignore")
        api.add_datas(files)
        api.add_binaries(libraries)
        api.add_imports(*modules)
    (record := Path(CONF["workpath"], FROZEN.name)).write_text(json.dumps(digests))
    api.add_datas([(str(record), "ort_core/cache")])


def _is_for_users(module: str) -> bool:
    return _FOR_DEVELOPERS.isdisjoint(module.split("."))

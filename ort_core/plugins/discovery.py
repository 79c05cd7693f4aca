"""Finding providers by entry point. A provider is imported only when it is asked for."""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib import metadata

import pluggy

from ort_core.errors import EPFail, InvalidArgument
from ort_core.plugins import defaults, hookspecs
from ort_core.plugins.records import Device

CPU = "CPUExecutionProvider"
_PACKAGES = {
    "QNNExecutionProvider": "ort-qnn-plugin",
    "DmlExecutionProvider": "ort-dml-plugin",
    "WebGpuExecutionProvider": "ort-dml-plugin",
}
_SUFFIX = "ExecutionProvider"
# The providers of onnxruntime, by which a name is told from a misspelling of it.
_PUBLISHED = [
    name + _SUFFIX
    for names in (
        "ACL ArmNN Azure CANN CoreML CUDA Dml Dnnl Js MIGraphX Nnapi NvTensorRTRTX OpenVINO QNN",
        "Rknpu ROCM SNPE Tensorrt Tvm VitisAI VSINPU WebGpu WebNN Xnnpack",
    )
    for name in names.split()
]

_registered: dict[str, Sequence[object]] = {}
aliases: dict[str, str] = {}
"""Providers, by the names under which a program has registered onnxruntime's libraries."""


class PluginWarning(UserWarning):
    """A plugin is broken, missing or without a device, and was passed over."""


class NotInstalled(InvalidArgument):
    """A provider's name is well spelt, but no package here has it."""


def register_provider(name: str, plugin: object, *extensions: object) -> None:
    """Add a provider that is not an installed package: any module or object that has hooks."""
    _registered[name] = (plugin, *extensions)


def unregister_provider(name: str) -> None:
    del _registered[name]


def short_name(name: str) -> str:
    return name.lower().removesuffix("executionprovider")


def installed_providers() -> list[str]:
    """The name of every provider, usable or not, with the CPU last. Nothing is imported."""
    names = {*_registered, *_entry_points("ort.providers").names}
    return sorted(names, key=lambda name: (name == CPU, name))


def full_name(name: str) -> str:
    """The installed provider that `name` means: "qnn" stands for "QNNExecutionProvider"."""
    installed, name = installed_providers(), aliases.get(name, name)
    spellings = {short_name(known): known for known in (*_PUBLISHED, *installed)}
    meant = name if name in installed else spellings.get(name.lower(), name)
    if meant in installed:
        return meant
    import difflib

    stem = re.sub("exec.*", "", name.lower())  # the suffix may be misspelt too
    close = difflib.get_close_matches(stem, spellings, n=1, cutoff=0.66)
    nearest = spellings[close[0]] if close else name
    is_well_spelt = meant == nearest and meant.endswith(_SUFFIX)
    if nearest in _PACKAGES and nearest not in installed:
        remedy = f"For {nearest}, install the package {_PACKAGES[nearest]}."
    elif close and not is_well_spelt:
        remedy = f"Did you mean {nearest}?"
    else:
        remedy = "Install the package that provides it for ort-core, if there is one."
    raise (NotInstalled if is_well_spelt else InvalidArgument)(
        f"there is no provider {name!r}. {remedy} Installed: {', '.join(installed)}"
    )


def load_hooks(name: str) -> pluggy.HookRelay:
    return load_provider(name)[0]


def load_provider(name: str) -> tuple[pluggy.HookRelay, list[metadata.EntryPoint]]:
    """Import a provider and its extensions into a plugin manager of their own.

    Also returns their entry points, or none if the provider is not an installed package.
    """
    manager = pluggy.PluginManager("ort")
    manager.add_hookspecs(hookspecs)
    manager.register(defaults)
    try:
        for plugin in _registered.get(name) or [_entry_points("ort.providers")[name].load()]:
            manager.register(plugin)
        manager.check_pending()
    except (Exception, SystemExit) as error:
        raise EPFail(f"the plugin for {name} is broken: {_told(error)}. Reinstall it") from error
    loaded = list(_entry_points("ort.providers").select(name=name))
    for entry in sorted(_entry_points(f"ort.extensions.{short_name(name)}"), key=lambda e: e.name):
        try:
            manager.register(entry.load(), entry.value)
            manager.check_pending()
            loaded.append(entry)
        except (Exception, SystemExit) as error:
            if manager.has_plugin(entry.value):
                manager.unregister(name=entry.value)
            message = f"the extension {entry.name!r} of {name} is broken: {_told(error)}"
            warnings.warn(message, PluginWarning, stacklevel=2)
    return manager.hook, [] if name in _registered else loaded


@dataclass(frozen=True)
class ProviderStatus:
    """`problem` says why the provider has no device. It `is_broken` if it cannot be imported."""

    name: str
    devices: tuple[Device, ...] = ()
    problem: str = ""
    is_broken: bool = False

    @property
    def is_available(self) -> bool:
        return any(not device.emulated for device in self.devices)


def provider_status(name: str) -> ProviderStatus:
    try:
        hooks = load_hooks(name)
    except EPFail as error:
        return ProviderStatus(name, problem=str(error), is_broken=True)
    try:
        devices = tuple(hooks.ort_devices())
    except Exception as error:
        return ProviderStatus(name, problem=str(error))
    return ProviderStatus(name, devices, "" if devices else "it found no device")


def get_available_providers() -> list[str]:
    """The providers that have a real, usable device, with the CPU last."""
    statuses = [provider_status(name) for name in installed_providers()]
    for status in statuses:
        if status.is_broken:
            warnings.warn(status.problem, PluginWarning, stacklevel=2)
    return [status.name for status in statuses if status.is_available]


def _told(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def installed_plugins() -> metadata.EntryPoints:
    """Those of all providers and extensions."""
    return _all_entry_points(tuple(sys.path))


def _entry_points(group: str) -> metadata.EntryPoints:
    return installed_plugins().select(group=group)


@lru_cache(maxsize=1)
def _all_entry_points(_search_path: tuple[str, ...]) -> metadata.EntryPoints:
    found = (entry for package in metadata.distributions() for entry in package.entry_points)
    ours = {(e.group, e.name): e for e in reversed(list(found)) if e.group.startswith("ort.")}
    return metadata.EntryPoints(ours.values())

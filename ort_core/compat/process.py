"""onnxruntime's functions that describe its build and the process."""

from __future__ import annotations

from typing import Any

from ort_core import __version__
from ort_core.plugins.discovery import installed_providers, provider_status

package_name, version, cuda_version = "ort-core", __version__, ""


def get_all_providers() -> list[str]:
    """Every installed provider, whether or not it has a device."""
    return installed_providers()


def get_device() -> str:
    """Either "GPU", if a provider has a real one, or "CPU"."""
    devices = (device for name in installed_providers() for device in provider_status(name).devices)
    return "GPU" if any(d.kind == "gpu" and not d.emulated for d in devices) else "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"ort-core {__version__}"


def print_debug_info() -> None:
    print(get_build_info())
    for status in map(provider_status, installed_providers()):
        print(f"{status.name}: {status.problem or ', '.join(d.name for d in status.devices)}")


def has_collective_ops() -> bool:
    return False


def _nothing_to_do(*_arguments: Any, **_keywords: Any) -> None:
    """Accepted for onnxruntime's sake: ort-core reports no usage and needs no CUDA library."""


disable_telemetry_events = enable_telemetry_events = _nothing_to_do
preload_dlls = set_default_logger_verbosity = _nothing_to_do

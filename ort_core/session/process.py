"""onnxruntime's functions that concern the whole process."""

from __future__ import annotations

from typing import Any

from ort_core import __version__
from ort_core.plugins.discovery import installed_providers, provider_status

package_name, version, cuda_version = "ort-core", __version__, ""


class _Defaults:
    severity = 2
    threads = 0
    seed: int | None = None


defaults = _Defaults()
"""What these functions have set for later sessions."""


def set_default_logger_severity(severity: int) -> None:
    """How much the providers of later sessions log: from 0, verbose, to 4, fatal errors only."""
    if severity not in range(5):
        raise ValueError(f"a severity lies between 0 and 4, not {severity!r}")
    defaults.severity = severity


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """The thread count of later sessions whose `use_per_session_threads` is off."""
    defaults.threads = max(intra_op_num_threads, 0)


def set_seed(seed: int) -> None:
    """For the random ops of later sessions, where they have no seed of their own."""
    defaults.seed = int(seed)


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

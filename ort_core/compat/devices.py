"""onnxruntime's way to find and choose devices, over the installed plugins."""

from __future__ import annotations

import enum
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path, PureWindowsPath
from typing import NoReturn, TypeAlias

from ort_core import __version__
from ort_core.compat.absent import OrtSyncStream
from ort_core.compat.memory import OrtDeviceMemoryType, OrtDeviceVendorId
from ort_core.errors import Fail, InvalidArgument
from ort_core.plugins.discovery import CPU, aliases, full_name, installed_providers, provider_status
from ort_core.plugins.records import Device

_MAX_SELECTIONS = 8


class OrtHardwareDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtExecutionProviderDevicePolicy(enum.IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


_PREFERRED_KINDS = {
    OrtExecutionProviderDevicePolicy.PREFER_NPU: OrtHardwareDeviceType.NPU,
    OrtExecutionProviderDevicePolicy.MAX_EFFICIENCY: OrtHardwareDeviceType.NPU,
    OrtExecutionProviderDevicePolicy.MIN_OVERALL_POWER: OrtHardwareDeviceType.NPU,
    OrtExecutionProviderDevicePolicy.PREFER_GPU: OrtHardwareDeviceType.GPU,
    OrtExecutionProviderDevicePolicy.MAX_PERFORMANCE: OrtHardwareDeviceType.GPU,
}


@dataclass(frozen=True)
class OrtHardwareDevice:
    """`device_id` is a position among the devices of one provider."""

    type: OrtHardwareDeviceType
    vendor: str
    vendor_id: int
    device_id: int
    metadata: dict[str, str] = field(hash=False)


@dataclass(frozen=True)
class OrtEpDevice:
    """A provider and one of its devices. `ep_options` make the provider use that one."""

    ep_name: str
    ep_vendor: str
    ep_metadata: dict[str, str] = field(hash=False)
    ep_options: dict[str, str] = field(hash=False)
    device: OrtHardwareDevice

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> None:
        """No provider offers its device's memory to the caller."""

    def create_sync_stream(self) -> NoReturn:
        raise OrtSyncStream.refusal()


ProviderPolicy: TypeAlias = int | Callable[..., Sequence[OrtEpDevice]]


def register_execution_provider_library(name: str, path: str | os.PathLike[str]) -> None:
    """Make `name` stand for the plugin that does that library's work. The file is not loaded."""
    known = re.search(r"onnxruntime_providers_([a-z]+)", PureWindowsPath(path).name.lower())
    try:
        aliases[name] = full_name(known[1] if known else name)
    except InvalidArgument as error:
        raise InvalidArgument(
            f"{os.fspath(path)!r} is built for onnxruntime's C API, so a plugin of ort-core "
            f"must take its place, but {error}"
        ) from None


def unregister_execution_provider_library(name: str) -> None:
    if aliases.pop(name, None) is None:
        raise Fail(f"no library is registered as {name!r}")


def get_ep_devices() -> list[OrtEpDevice]:
    """The real devices, with the CPU first.

    A provider whose library is registered has that name, and also shows its emulator, as a CPU.
    """
    found = []
    for provider in sorted(installed_providers(), key=lambda name: name != CPU):
        registered = [alias for alias, meant in aliases.items() if meant == provider]
        for name in registered or [provider]:
            found += devices_of(provider, name, with_emulated=bool(registered))
    return found


def devices_of(provider: str, name: str, with_emulated: bool = False) -> list[OrtEpDevice]:
    numbered = enumerate(provider_status(provider).devices)
    return [_described(name, *pair) for pair in numbered if with_emulated or not pair[1].emulated]


def _described(name: str, number: int, device: Device) -> OrtEpDevice:
    hardware = OrtHardwareDevice(
        type=OrtHardwareDeviceType["CPU" if device.emulated else device.kind.upper()],
        vendor=device.vendor,
        vendor_id=OrtDeviceVendorId.__members__.get(device.vendor.upper(), 0),
        device_id=number,
        metadata={"Description": device.name, **device.details},
    )
    return OrtEpDevice(
        name, device.vendor, {"version": __version__}, dict(device.options), hardware
    )


def selected_providers(
    policy: ProviderPolicy, source: Path | bytes
) -> list[tuple[str, dict[str, str]]]:
    """An order of fallback, as the `providers` of a session."""
    if callable(policy):
        selected = policy(get_ep_devices(), _model_metadata(source), {}, _MAX_SELECTIONS)
        if not selected:
            raise Fail("the provider selection delegate selected no device")
        return [(device.ep_name, device.ep_options) for device in selected]
    if (kind := _PREFERRED_KINDS.get(OrtExecutionProviderDevicePolicy(policy))) is None:
        return []
    fitting = [device for device in get_ep_devices() if device.device.type == kind]
    # These reach every vendor's device, and the vendor's own provider is the better way.
    general = {"DmlExecutionProvider": 1, "WebGpuExecutionProvider": 2}
    fitting.sort(key=lambda device: general.get(device.ep_name, 0))
    return [*((device.ep_name, device.ep_options) for device in fitting[:1]), (CPU, {})]


def _model_metadata(source: Path | bytes) -> dict[str, str]:
    from ort_core.loading.model import load_metadata  # imports onnx

    fields = asdict(load_metadata(source))
    custom = fields.pop("custom_metadata_map")
    return {key: str(value) for key, value in (fields | custom).items()}

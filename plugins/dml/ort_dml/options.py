"""The provider's options."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields

from ort_core.provider import InvalidArgument

_FLAG = {"0": False, "1": True, "false": False, "true": True}


@dataclass(frozen=True)
class DmlOptions:
    backend: str = "directml" if sys.platform == "win32" else "webgpu"
    device_id: int | None = None
    performance_preference: str = "default"
    device_filter: str = "gpu"
    allow_software_adapter: bool = False
    disable_metacommands: bool = False
    library_path: str = ""
    allow_half_precision_sums: bool = False
    disable_passes: str = ""

    @staticmethod
    def parse(given: Mapping[str, str]) -> DmlOptions:
        known = [field.name for field in fields(DmlOptions)]
        if unknown := [name for name in given if name not in known]:
            raise InvalidArgument(f"{unknown[0]!r} is not one of its options: {', '.join(known)}")

        def choice(name: str, *allowed: str) -> str:
            text = given.get(name, str(getattr(DmlOptions, name)))
            if text.lower() not in allowed:
                raise InvalidArgument(f"the option {name} is {text!r}, not {' or '.join(allowed)}")
            return text.lower()

        device_id = given.get("device_id")
        if device_id is not None and not device_id.isdecimal():
            raise InvalidArgument(f"the option device_id is {device_id!r}, not a number from 0")
        return DmlOptions(
            choice("backend", "directml", "webgpu"),
            None if device_id is None else int(device_id),
            choice("performance_preference", "default", "high_performance", "minimum_power"),
            choice("device_filter", "gpu", "npu", "any"),
            _FLAG[choice("allow_software_adapter", *_FLAG)],
            _FLAG[choice("disable_metacommands", *_FLAG)],
            given.get("library_path", ""),
            _FLAG[choice("allow_half_precision_sums", *_FLAG)],
            given.get("disable_passes", ""),
        )

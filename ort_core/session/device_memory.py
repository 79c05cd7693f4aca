"""Finding the provider that holds values on a device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from ort_core.errors import EPFail, InvalidArgument
from ort_core.execution.device_array import DeviceArray
from ort_core.graph.types import DType
from ort_core.plugins.discovery import installed_providers, load_hooks

Allocator = Callable[[int, tuple[int, ...], DType], DeviceArray]


def device_zeros(
    device_type: str, device_id: int, shape: Sequence[int], dtype: DType
) -> DeviceArray:
    if dtype.hasobject or min(shape, default=0) < 0:
        raise InvalidArgument(f"no device can hold {dtype} in the shape {list(shape)}")
    return allocator_for(device_type)(device_id, tuple(map(int, shape)), dtype)


def allocator_for(device_type: str) -> Allocator:
    for name in installed_providers():
        if allocator := _allocator(name, device_type):
            return allocator
    raise InvalidArgument(
        f"values cannot be placed on the device {device_type!r}: use 'cpu', "
        "and each provider moves them to its own device"
    )


@cache
def _allocator(provider: str, device_type: str) -> Allocator | None:
    try:
        hooks = load_hooks(provider)
    except EPFail:
        return None
    allocator: Allocator | None = hooks.ort_allocator(device_type=device_type)
    return allocator

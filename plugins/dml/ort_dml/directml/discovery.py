"""The adapters that can compute, from DXCore."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import suppress
from ctypes import c_bool, c_size_t, c_uint32

from ort_core.provider import EPFail
from ort_dml.adapters import Adapter, AdapterKind
from ort_dml.directml import com
from ort_dml.directml import interfaces as api

_CORE_COMPUTE = "248e2800-a793-4724-abaa-23a6de1be090"
_GENERIC_ML = "b71b0d41-1088-422f-a27c-0250b7d3a988"
_GRAPHICS = "0c9ece4d-2f6e-4f01-8c96-e89e331b47b1"
_DRIVER_VERSION, _DRIVER_DESCRIPTION, _IS_HARDWARE, _IS_INTEGRATED = 1, 2, 11, 12


def adapters() -> list[Adapter]:
    """Those that run compute shaders, then the NPUs that run only their drivers' own operators."""
    make = com.load_library("dxcore.dll").DXCoreCreateAdapterFactory
    factory = com.ComObject.made_by(make, "DXCoreCreateAdapterFactory", api.ADAPTER_FACTORY)
    found = list(_listed(factory, _CORE_COMPUTE))
    with suppress(EPFail):  # an older Windows does not know the attribute
        found += [a for a in _listed(factory, _GENERIC_ML) if not _has(a.handle, _CORE_COMPUTE)]
    return found


def _listed(factory: com.ComObject, attribute: str) -> Iterator[Adapter]:
    """An adapter that cannot be opened is left out."""
    found = factory.create(
        api.IDXCoreAdapterFactory.CreateAdapterList, api.ADAPTER_LIST, 1, com.guid(attribute)
    )
    for index in range(found.call(api.IDXCoreAdapterList.GetAdapterCount, returns=c_uint32)):
        with suppress(EPFail):
            yield _described(found.create(api.IDXCoreAdapterList.GetAdapter, api.ADAPTER, index))


def _described(handle: com.ComObject) -> Adapter:
    kind: AdapterKind
    if _property(handle, _IS_HARDWARE) == b"\0":
        kind = "software"
    elif not _has(handle, _GRAPHICS):
        kind = "npu"
    else:
        kind = "integrated" if any(_property(handle, _IS_INTEGRATED)) else "discrete"
    name = _property(handle, _DRIVER_DESCRIPTION).rstrip(b"\0").decode(errors="replace")
    version = memoryview(_property(handle, _DRIVER_VERSION)).cast("H")[::-1]
    return Adapter(name or "unnamed", kind, ".".join(map(str, version)), handle)


def _has(handle: com.ComObject, attribute: str) -> bool:
    method = api.IDXCoreAdapter.IsAttributeSupported
    return bool(handle.call(method, com.guid(attribute), returns=c_bool))


def _property(handle: com.ComObject, which: int) -> bytes:
    """Empty if the driver does not have it."""
    size = c_size_t()
    try:
        handle.checked(api.IDXCoreAdapter.GetPropertySize, which, com.pointer_to(size))
        data = ctypes.create_string_buffer(size.value)
        handle.checked(api.IDXCoreAdapter.GetProperty, which, size, data)
    except EPFail:
        return b""
    return data.raw

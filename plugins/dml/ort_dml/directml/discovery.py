"""The adapters that can compute, from DXCore."""

from __future__ import annotations

import ctypes
from ctypes import c_bool, c_size_t, c_uint32

from ort_dml.adapters import Adapter, AdapterKind
from ort_dml.directml import com
from ort_dml.directml import interfaces as api

_CORE_COMPUTE = "248e2800-a793-4724-abaa-23a6de1be090"
_GRAPHICS = "0c9ece4d-2f6e-4f01-8c96-e89e331b47b1"
_DRIVER_VERSION, _DRIVER_DESCRIPTION, _IS_HARDWARE, _IS_INTEGRATED = 1, 2, 11, 12


def adapters() -> list[Adapter]:
    make = com.load_library("dxcore.dll").DXCoreCreateAdapterFactory
    factory = com.ComObject.made_by(make, "DXCoreCreateAdapterFactory", api.ADAPTER_FACTORY)
    found = factory.create(
        api.IDXCoreAdapterFactory.CreateAdapterList, api.ADAPTER_LIST, 1, com.guid(_CORE_COMPUTE)
    )
    count = found.call(api.IDXCoreAdapterList.GetAdapterCount, returns=c_uint32)
    return [
        _described(found.create(api.IDXCoreAdapterList.GetAdapter, api.ADAPTER, index))
        for index in range(count)
    ]


def _described(handle: com.ComObject) -> Adapter:
    kind: AdapterKind
    if not any(_property(handle, _IS_HARDWARE)):
        kind = "software"
    elif not handle.call(
        api.IDXCoreAdapter.IsAttributeSupported, com.guid(_GRAPHICS), returns=c_bool
    ):
        kind = "npu"
    else:
        kind = "integrated" if any(_property(handle, _IS_INTEGRATED)) else "discrete"
    name = _property(handle, _DRIVER_DESCRIPTION).rstrip(b"\0").decode(errors="replace")
    version = memoryview(_property(handle, _DRIVER_VERSION)).cast("H")[::-1]
    return Adapter(name, kind, ".".join(map(str, version)), handle)


def _property(handle: com.ComObject, which: int) -> bytes:
    size = c_size_t()
    handle.checked(api.IDXCoreAdapter.GetPropertySize, which, com.pointer_to(size))
    data = ctypes.create_string_buffer(size.value)
    handle.checked(api.IDXCoreAdapter.GetProperty, which, size, data)
    return data.raw

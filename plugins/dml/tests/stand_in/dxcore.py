"""DXCore: the list of adapters."""

import ctypes

import numpy as np

from plugins.dml.tests.stand_in.com import (
    DEVICE_REMOVED,
    INVALID_ARGUMENT,
    UNSUPPORTED,
    Unknown,
    guid_at,
    slot,
    write,
)

CORE_COMPUTE, GENERIC_ML, GRAPHICS = "248e2800", "b71b0d41", "0c9ece4d"


class Factory(Unknown):
    interface = "78ee5945"

    @slot(3, "IPPP")
    def CreateAdapterList(self, count, attributes, *result):
        wanted = guid_at(attributes)[:8]
        assert count == 1 and wanted in (CORE_COMPUTE, GENERIC_ML)
        if wanted == GENERIC_ML and not self.windows.knows_generic_ml:
            return INVALID_ARGUMENT
        listed = [entry for entry in self.windows.adapters if wanted in _attributes(entry[1])]
        return self.make(AdapterList, *result, listed=listed)


def _attributes(kind):
    lacking = {"npu": {GRAPHICS}, "generic-npu": {GRAPHICS, CORE_COMPUTE}, "terse": {GENERIC_ML}}
    return {CORE_COMPUTE, GENERIC_ML, GRAPHICS} - lacking.get(kind, set())


class AdapterList(Unknown):
    interface = "526c7776"

    @slot(3, "IPP")
    def GetAdapter(self, index, *result):
        name, kind = self.listed[index]
        if kind == "broken":
            return DEVICE_REMOVED
        properties = {
            1: np.array([4, 3, 2, 1], "u2").tobytes(),
            2: name.encode() + b"\0",
            11: bytes([kind != "software"]),
            12: bytes([kind == "integrated"]),
        }
        if kind == "terse":
            del properties[1], properties[12]
        return self.make(Adapter, *result, name=name, kind=kind, properties=properties)

    @slot(4)
    def GetAdapterCount(self):
        return len(self.listed)


class Adapter(Unknown):
    interface = "f0db4c7f"

    @slot(4, "P")
    def IsAttributeSupported(self, attribute):
        return guid_at(attribute)[:8] in _attributes(self.kind)

    @slot(6, "IQP")
    def GetProperty(self, which, size, data):
        ctypes.memmove(data, self.properties[which], size)

    @slot(7, "IP")
    def GetPropertySize(self, which, size):
        if which not in self.properties:
            return UNSUPPORTED
        return write(size, "u8", len(self.properties[which]))

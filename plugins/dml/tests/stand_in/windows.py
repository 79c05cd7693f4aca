"""The libraries that the plugin loads, and a record of its calls."""

import contextlib
import ctypes
import gc
import traceback
from types import SimpleNamespace

import pytest

from ort_dml.directml import com
from plugins.dml.tests.stand_in.com import DEVICE_REMOVED, UNSUPPORTED, guid_at, write
from plugins.dml.tests.stand_in.d3d12 import Device
from plugins.dml.tests.stand_in.directml import DmlDevice
from plugins.dml.tests.stand_in.dxcore import Factory

_TYPES = {"I": ctypes.c_uint32, "Q": ctypes.c_uint64, "P": ctypes.c_void_p}


def directml(**options):
    """The `providers` argument."""
    return [("DmlExecutionProvider", {"backend": "directml", **options})]


@contextlib.contextmanager
def standing_in(**options):
    """It also checks that each COM object is released, once."""
    system = Windows(**options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(com, "load_library", system.load_library)
        yield system
    if system.live:
        gc.collect()
    assert not system.faults, system.faults[0]
    assert not system.live


class Windows:
    """`faults` has what went wrong inside a callback, where no exception can pass.

    Besides the usual kinds, an adapter may be "generic-npu" (no shaders), "terse" (no optional
    properties) or "broken". `level` is DirectML's feature level, and `operators` are the nodes of
    all `graphs` that were compiled. `removed_by` names a method at which the device is removed.
    """

    def __init__(self, adapters=(("Stand-in GPU", "discrete"),), refused=(), level=0x6400):
        self.adapters, self.refused, self.level, self.is_removed = adapters, refused, level, False
        self.knows_generic_ml, self.removed_by, self.is_busy = True, None, False
        self.calls, self.faults, self.loaded, self.operators = [], [], [], []
        self.graphs = []
        self.live, self._tables, self._ever_made = {}, {}, []

    def alive(self, kind):
        return [item for item in self.live.values() if type(item) is kind]

    def load_library(self, name, path=""):
        self.loaded.append(path or name)
        return SimpleNamespace(
            DXCoreCreateAdapterFactory=lambda *result: self._exported(Factory, *result),
            D3D12CreateDevice=self._create_device,
            DMLCreateDevice1=lambda device, flags, level, *result: self._exported(
                DmlDevice, *result
            ),
        )

    def _create_device(self, adapter, level, *result):
        adapter = self.live[adapter.value]
        if level.value > {"npu": 0x1000, "generic-npu": 0x100}.get(adapter.kind, 0xC000):
            return UNSUPPORTED
        return self._exported(Device, *result, adapter=adapter, level=level.value)

    def _exported(self, kind, interface, result, /, **state):
        self.make(kind, interface.value, result.value, **state)
        return 0

    def make(self, kind, interface, result, /, **state):
        assert guid_at(interface).startswith(kind.interface), kind
        made = kind(self, **state)
        made.header = ctypes.c_void_p(ctypes.addressof(self._table(kind)[0]))
        self.live[ctypes.addressof(made.header)] = made
        self._ever_made.append(made.header)  # so that no address comes twice
        write(result, "u8", ctypes.addressof(made.header))

    def _table(self, kind):
        if kind not in self._tables:
            methods = [m for m in (getattr(kind, n) for n in dir(kind)) if hasattr(m, "slot")]
            callbacks = {method.slot[0]: self._callback(method) for method in methods}
            table = (ctypes.c_void_p * 40)()
            for position, callback in callbacks.items():
                table[position] = ctypes.cast(callback, ctypes.c_void_p)
            self._tables[kind] = table, callbacks
        return self._tables[kind]

    def _callback(self, method):
        def call(address, *arguments):
            self.calls.append(method.__name__)
            if method.__name__ == self.removed_by:
                self.is_removed = True
                return DEVICE_REMOVED
            try:
                return method(self.live[address], *arguments) or 0
            except Exception:
                self.faults.append(traceback.format_exc())
                return 0x80004005

        parameters = (_TYPES[letter] for letter in "P" + method.slot[1])
        return ctypes.CFUNCTYPE(ctypes.c_uint32, *parameters)(call)

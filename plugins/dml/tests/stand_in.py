"""A recording stand-in for DXCore, Direct3D 12 and DirectML, behind real COM tables.

It keeps buffers in host memory, checks states and bindings, and computes a few operators. A
method's `slot` gives its table position and its parameters: I for a UINT, Q for 64 bits, P for a
pointer.
"""

import ctypes
import traceback
import uuid
from types import SimpleNamespace

import numpy as np

from plugins.dml.tests.published import OperatorDesc, read

INVALID_ARGUMENT, DEVICE_REMOVED = 0x80070057, 0x887A0005
UNSUPPORTED = 0x887A0004
CORE_COMPUTE, GENERIC_ML, GRAPHICS = "248e2800", "b71b0d41", "0c9ece4d"
UAV, COPY_DEST, COPY_SOURCE = 0x8, 0x400, 0x800
_TYPES = {"I": ctypes.c_uint32, "Q": ctypes.c_uint64, "P": ctypes.c_void_p}
_INCREMENT = 32
_FUNCTIONS = {
    "ELEMENT_WISE_IDENTITY": np.copy,
    "ELEMENT_WISE_ADD": np.add,
    "ELEMENT_WISE_ADD1": np.add,
    "ELEMENT_WISE_MULTIPLY": np.multiply,
    "ACTIVATION_RELU": lambda x: np.maximum(x, 0),
    "GEMM": lambda a, b, c: a @ b + (0 if c is None else c),
}


def slot(position, parameters=""):
    def mark(method):
        method.slot = position, parameters
        return method

    return mark


def write(address, dtype, *values):
    data = np.array(values, dtype).tobytes()
    ctypes.memmove(address, data, len(data))


def guid_at(address):
    return str(uuid.UUID(bytes_le=ctypes.string_at(address, 16)))


class Windows:
    """`faults` has what went wrong inside a callback, where no exception can pass.

    Besides the usual kinds, an adapter may be "generic-npu" (no shaders), "terse" (no optional
    properties) or "broken". `removed_by` names a method at which the device is removed.
    """

    def __init__(self, adapters=(("Stand-in GPU", "discrete"),), refused=()):
        self.adapters, self.refused, self.is_removed = adapters, refused, False
        self.knows_generic_ml, self.removed_by, self.is_busy = True, None, False
        self.calls, self.faults, self.loaded, self.operators = [], [], [], []
        self.live, self._tables, self._ever_made = {}, {}, []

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


class Unknown:
    def __init__(self, windows, **state):
        self.windows, self.live, self.make = windows, windows.live, windows.make
        vars(self).update(state)

    @slot(2)
    def Release(self):
        del self.live[ctypes.addressof(self.header)]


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


class Device(Unknown):
    interface = "189819f1"

    @slot(8, "PPP")
    def CreateCommandQueue(self, description, *result):
        kind, _, flags, _ = read(description, "IiII")
        self.make(Queue, *result, kind=kind, flags=flags)

    @slot(9, "IPP")
    def CreateCommandAllocator(self, kind, *result):
        self.make(Allocator, *result, kind=kind)

    @slot(12, "IIPPPP")
    def CreateCommandList(self, nodes, kind, allocator, state, *result):
        assert self.live[allocator].kind == kind and not state
        self.make(CommandList, *result, kind=kind, commands=[], is_closed=False)

    @slot(14, "PPP")
    def CreateDescriptorHeap(self, description, *result):
        kind, count, flags, _ = read(description, "IIII")
        assert (kind, flags) == (0, 1)
        self.make(DescriptorHeap, *result, count=count, start=len(self.windows.calls) << 32)

    @slot(15, "I")
    def GetDescriptorHandleIncrementSize(self, kind):
        return _INCREMENT

    @slot(27, "PIPIPPP")
    def CreateCommittedResource(self, heap, heap_flags, description, state, clear, *result):
        heap = read(heap, "5I")[0]
        dimension, _, size, *fixed, flags = read(description, "IQQIHHIIIII")
        assert (dimension, *fixed) == (1, 1, 1, 1, 0, 1, 0, 1)
        assert (state, flags) == {1: (0, 4), 2: (0xAC3, 0), 3: (COPY_DEST, 0)}[heap]
        self.make(Resource, *result, heap=heap, memory=np.full(size, 0xEE, np.uint8))

    @slot(36, "QIPP")
    def CreateFence(self, value, flags, *result):
        self.make(Fence, *result, value=value)

    @slot(37)
    def GetDeviceRemovedReason(self):
        return DEVICE_REMOVED * self.windows.is_removed


class Allocator(Unknown):
    interface = "6102dee4"


class Fence(Unknown):
    interface = "0a753dcf"

    @slot(9, "QP")
    def SetEventOnCompletion(self, value, event):
        assert value == self.value and not event
        self.windows.is_busy = False


class Resource(Unknown):
    interface = "696442be"

    @slot(8, "IPP")
    def Map(self, subresource, read_range, data):
        assert self.heap != 1 and not self.windows.is_busy
        write(data, "u8", self.memory.ctypes.data)

    @slot(9, "IP")
    def Unmap(self, subresource, written_range):
        pass


class DescriptorHeap(Unknown):
    interface = "8efb471d"

    @slot(9, "P")
    def GetCPUDescriptorHandleForHeapStart(self, result):
        write(result, "u8", self.start)

    @slot(10, "P")
    def GetGPUDescriptorHandleForHeapStart(self, result):
        write(result, "u8", self.start + (1 << 31))


class Queue(Unknown):
    interface = "0ec870a6"

    @slot(10, "IP")
    def ExecuteCommandLists(self, count, lists):
        (commands,) = (self.live[address] for address in read(lists, f"{count}P"))
        assert commands.is_closed and commands.kind == self.kind
        commands.states, commands.is_writing, self.windows.is_busy = {}, False, True
        for command in commands.commands:
            command()

    @slot(14, "PQ")
    def Signal(self, fence, value):
        assert value > self.live[fence].value
        self.live[fence].value = value


class CommandList(Unknown):
    """Commands look their objects up as they run, and so fail on one that was released."""

    interface = "5b160d0f"

    def memory(self, address, state):
        """A buffer in the common state is promoted by its first use."""
        assert self.states.setdefault(address, state) == state
        return self.live[address].memory

    @slot(9)
    def Close(self):
        self.is_closed = True

    @slot(15, "PQPQQ")
    def CopyBufferRegion(self, target, target_offset, source, source_offset, size):
        def copy():
            data = self.memory(source, COPY_SOURCE)[source_offset:][:size]
            self.memory(target, COPY_DEST)[target_offset:][:size] = data.reshape(size)

        self.commands.append(copy)

    @slot(26, "IP")
    def ResourceBarrier(self, count, barriers):
        kind, _, resource, _, before, after = read(barriers, "IIPIII")

        def barrier():
            if kind == 0:
                assert self.states[resource] == before
                self.states[resource] = after
            else:
                assert (kind, resource) == (2, 0)
                self.is_writing = False

        self.commands.append(barrier)

    @slot(28, "IP")
    def SetDescriptorHeaps(self, count, heaps):
        (self.heap,) = read(heaps, f"{count}P")
        self.used_descriptors = set()


class DmlDevice(Unknown):
    interface = "6dbd6437"

    @slot(8, "PPP")
    def CreateOperator(self, description, *result):
        desc = OperatorDesc.at(description)
        if desc.name in self.windows.refused:
            return INVALID_ARGUMENT
        return self.make(Operator, *result, desc=desc)

    @slot(9, "PIPP")
    def CompileOperator(self, operator, flags, *result):
        desc = self.live[operator].desc
        self.windows.operators.append(desc)
        needs = (len(desc.inputs) + 1, 512, 256) if desc.name == "GEMM" else (3, 0, 0)
        self.make(Compiled, *result, desc=desc, flags=flags, needs=needs, is_initialized=False)

    @slot(10, "IPPP")
    def CreateOperatorInitializer(self, count, operators, *result):
        targets = [self.live[address] for address in read(operators, f"{count}P")]
        self.make(Initializer, *result, targets=targets, needs=(0, 64, 0))

    @slot(11, "PP")
    def CreateCommandRecorder(self, *result):
        self.make(Recorder, *result)

    @slot(12, "PPP")
    def CreateBindingTable(self, description, *result):
        target, cpu, gpu, count = read(description, "PQQI")
        assert count >= max(self.live[target].needs[0], 1) and gpu - cpu == 1 << 31
        handles = set(range(cpu, cpu + count * _INCREMENT, _INCREMENT))
        self.make(BindingTable, *result, target=target, handles=handles, bound={})

    @slot(15)
    def GetDeviceRemovedReason(self):
        return DEVICE_REMOVED * self.windows.is_removed


class Operator(Unknown):
    interface = "26caae7a"


class Dispatchable(Unknown):
    @slot(8, "P")
    def GetBindingProperties(self, result):
        write(result, "u8", *self.needs)


class Initializer(Dispatchable):
    interface = "427c1113"

    def run(self, bound):
        for target, persistent in zip(self.targets, bound["outputs"], strict=True):
            assert (0 if persistent is None else persistent.size) >= target.needs[2]
            target.is_initialized, target.persistent = True, persistent


class Compiled(Dispatchable):
    interface = "6b15e56a"

    def run(self, bound):
        assert self.is_initialized
        assert self.persistent is None or np.shares_memory(bound["persistent"][0], self.persistent)
        for descs, memories in (
            (self.desc.inputs, bound["inputs"]),
            (self.desc.outputs, bound["outputs"]),
        ):
            for desc, memory in zip(descs, memories, strict=True):
                assert memory is None if desc is None else memory.size >= desc.total_bytes
        assert not any(np.shares_memory(memory, bound["outputs"][0]) for memory in bound["inputs"])
        if function := _FUNCTIONS.get(self.desc.name):
            pairs = zip(self.desc.inputs, bound["inputs"], strict=True)
            with np.errstate(all="ignore"):
                result = function(*(desc and desc.view(memory) for desc, memory in pairs))
                if activation := self.desc.fields.get("FusedActivation"):
                    result = _FUNCTIONS.get(activation.name, np.copy)(result)
                self.desc.outputs[0].view(bound["outputs"][0])[...] = result


class BindingTable(Unknown):
    interface = "29c687dc"

    def _bind(self, role, count, bindings):
        self.bound[role] = []
        for kind, binding in (read(bindings + 16 * index, "IP") for index in range(count)):
            resource, offset, size = read(binding, "PQQ") if kind == 1 else (None, 0, 0)
            assert kind == 0 or (
                offset % 16 == 0 and offset + size <= self.live[resource].memory.size
            )
            self.bound[role].append(resource and (resource, slice(offset, offset + size)))

    @slot(8, "IP")
    def BindInputs(self, count, bindings):
        self._bind("inputs", count, bindings)

    @slot(9, "IP")
    def BindOutputs(self, count, bindings):
        self._bind("outputs", count, bindings)

    @slot(10, "P")
    def BindTemporaryResource(self, binding):
        self._bind("temporary", 1, binding)

    @slot(11, "P")
    def BindPersistentResource(self, binding):
        self._bind("persistent", 1, binding)


class Recorder(Unknown):
    interface = "e6857a76"

    @slot(8, "PPP")
    def RecordDispatch(self, commands, target, table):
        commands, table = self.live[commands], self.live[table]
        heap = self.live[commands.heap]
        assert table.target == target and table.handles.isdisjoint(commands.used_descriptors)
        assert all(0 <= handle - heap.start < heap.count * _INCREMENT for handle in table.handles)
        commands.used_descriptors |= table.handles

        def dispatch():
            assert commands.heap in self.live and not commands.is_writing
            commands.is_writing = True
            bound = {
                role: [part and commands.memory(part[0], UAV)[part[1]] for part in parts]
                for role, parts in table.bound.items()
            }
            if size := self.live[target].needs[1]:
                assert bound["temporary"][0].size >= size
            self.live[target].run(bound)

        commands.commands.append(dispatch)

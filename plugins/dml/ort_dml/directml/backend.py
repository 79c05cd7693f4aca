"""Running schedules on DirectML: each is recorded once as a command list, and runs replay it."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from ctypes import c_uint32
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

from ort_core.provider import Array, DType, EPFail, Unsupported
from ort_dml.adapters import Adapter
from ort_dml.directml import com, structs
from ort_dml.directml import interfaces as api
from ort_dml.directml.com import ComObject, c_array, pointer_to
from ort_dml.directml.d3d12 import CommandList, Device, Heap, Region, Resource, State
from ort_dml.directml.marshal import operator_desc, signature
from ort_dml.directml.weights import Weights
from ort_dml.listing import format_schedule
from ort_dml.operators import Operator
from ort_dml.options import DmlOptions
from ort_dml.schedule import Schedule, Slot
from ort_dml.tensors import Buffer, Tensor

_MINIMUM_FEATURE_LEVEL = 0x5000
_DISABLE_META_COMMANDS = 2
_NO_BINDING, _BUFFER_BINDING = 0, 1
_MAX_BYTES = 1 << 32


@dataclass(frozen=True)
class _Dispatchable:
    """A compiled operator or an initializer, and what it needs in order to run."""

    handle: ComObject
    descriptor_count: int
    temporary_size: int
    persistent_size: int
    persistent: Region | None = None

    @staticmethod
    def of(handle: ComObject) -> _Dispatchable:
        needs = structs.BindingProperties()
        handle.struct_from(api.IDMLDispatchable.GetBindingProperties, needs)
        return _Dispatchable(
            handle, max(needs.descriptor_count, 1), needs.temporary_size, needs.persistent_size
        )


@dataclass(frozen=True)
class _Work:
    dispatchable: _Dispatchable
    inputs: Sequence[Region | None]
    outputs: Sequence[Region | None]


class DirectMlBackend:
    prefers_channels_last = False
    divides_exactly = False
    rounds_halves = True

    def __init__(self, adapter: Adapter, options: DmlOptions) -> None:
        self.adapter, self._device = adapter, Device(adapter)
        make = com.load_library("DirectML.dll", options.library_path).DMLCreateDevice1
        arguments = self._device.handle.pointer, c_uint32(0), c_uint32(_MINIMUM_FEATURE_LEVEL)
        name = "DMLCreateDevice1, for feature level 5.0,"
        self._dml = ComObject.made_by(make, name, api.DML_DEVICE, *arguments)
        self._recorder = self._dml.create(
            api.IDMLDevice.CreateCommandRecorder, api.DML_COMMAND_RECORDER
        )
        self._flags = _DISABLE_META_COMMANDS * options.disable_metacommands
        self._lock = threading.Lock()
        self._weights = Weights(self._device)
        self._operators: WeakValueDictionary[Hashable, _Dispatchable] = WeakValueDictionary()
        self._slots: WeakValueDictionary[Slot, Resource] = WeakValueDictionary()

    def check_size(self, dtype: DType, count: int, computed: bool) -> None:
        if count * dtype.itemsize >= _MAX_BYTES:
            raise Unsupported(
                f"a tensor needs {count * dtype.itemsize} bytes, and the limit is 4 GiB"
            )

    def refusal(self, operator: Operator) -> str | None:
        """DirectML itself knows which operators, types and ranks its feature level has."""
        try:
            self._created(operator)
        except Unsupported as refusal:
            return str(refusal)
        return None

    def plan(self, schedule: Schedule) -> Schedule:
        return schedule  # DirectML cannot save a compiled operator

    def source(self, schedule: Schedule) -> str:
        return format_schedule(schedule)

    def load(self, schedule: Schedule) -> DirectMlRunner:
        read = [tensor.buffer for operator in schedule.operators for tensor in operator.reads]
        with self._lock:
            prepared = self._prepared(schedule.operators)
            memory = {b: self._slot(slot) for b, slot in schedule.slots(_size_of).items()}
            weights = self._weights.uploaded({b.content: _size_of(b) for b in read if b.content})
            regions = {buffer: _whole(resource) for buffer, resource in memory.items()}
            regions |= {buffer: weights[buffer.content] for buffer in read if buffer.content}
            work = [
                _Work(
                    dispatchable,
                    [regions[tensor.buffer] if tensor else None for tensor in operator.inputs],
                    [regions[tensor.buffer] if tensor else None for tensor in operator.outputs],
                )
                for operator, dispatchable in zip(schedule.operators, prepared, strict=True)
            ]
            uploads = [
                self._device.buffer(_size_of(t.buffer), Heap.UPLOAD) for t in schedule.inputs
            ]
            readbacks = [
                self._device.buffer(_size_of(t.buffer), Heap.READBACK) for t in schedule.outputs
            ]
            commands = self._device.command_list()
            for tensor, upload in zip(schedule.inputs, uploads, strict=True):
                commands.copy(upload, memory[tensor.buffer])
                commands.transition(memory[tensor.buffer], State.COPY_DEST, State.UNORDERED_ACCESS)
            recorded = self._record(commands, work)
            for tensor, readback in zip(schedule.outputs, readbacks, strict=True):
                commands.transition(
                    memory[tensor.buffer], State.UNORDERED_ACCESS, State.COPY_SOURCE
                )
                commands.copy(memory[tensor.buffer], readback)
            commands.close()
        outputs = tuple(zip(schedule.outputs, readbacks, strict=True))
        kept = (self._dml, work, recorded, memory)
        return DirectMlRunner(self._device, self._lock, commands, tuple(uploads), outputs, kept)

    def _created(self, operator: Operator) -> ComObject:
        try:
            return self._dml.create(
                api.IDMLDevice.CreateOperator, api.DML_OPERATOR, operator_desc(operator)
            )
        except EPFail as error:
            self._check_not_removed()
            raise Unsupported(f"DirectML refuses {operator}: {error}") from None

    def _compiled(self, operator: Operator) -> _Dispatchable:
        arguments = api.DML_COMPILED_OPERATOR, self._created(operator), self._flags
        try:
            return _Dispatchable.of(self._dml.create(api.IDMLDevice.CompileOperator, *arguments))
        except EPFail as error:
            self._check_not_removed()
            raise Unsupported(f"DirectML cannot compile {operator}: {error}") from None

    def _check_not_removed(self) -> None:
        """Either device can be removed without the other."""
        self._device.handle.checked(api.ID3D12Device.GetDeviceRemovedReason)
        self._dml.checked(api.IDMLDevice.GetDeviceRemovedReason)

    def _prepared(self, operators: Sequence[Operator]) -> list[_Dispatchable]:
        """Each signature is compiled once, since that can take half a second."""
        keys = [signature(operator) for operator in operators]
        known = dict(self._operators.items())  # held, as another thread may drop their runner
        if new := {k: op for k, op in zip(keys, operators, strict=True) if k not in known}:
            made = self._initialized([self._compiled(operator) for operator in new.values()])
            known.update(zip(new, made, strict=True))
            self._operators.update(known)
        return [known[key] for key in keys]

    def _slot(self, slot: Slot) -> Resource:
        if (resource := self._slots.get(slot)) is None:
            resource = self._slots[slot] = self._device.buffer(slot.size)
        return resource

    def _initialized(self, compiled: list[_Dispatchable]) -> list[_Dispatchable]:
        """With their persistent resources. An operator must be initialized even without one."""
        handles = c_array([operator.handle.pointer for operator in compiled])
        method, interface = api.IDMLDevice.CreateOperatorInitializer, api.DML_OPERATOR_INITIALIZER
        initializer = _Dispatchable.of(self._dml.create(method, interface, len(compiled), handles))
        persistent = [self._scratch(operator.persistent_size) for operator in compiled]
        commands = self._device.command_list()
        recorded = self._record(commands, [_Work(initializer, [], persistent)])
        commands.close()
        self._device.run(commands)
        del recorded
        return [replace(c, persistent=p) for c, p in zip(compiled, persistent, strict=True)]

    def _scratch(self, size: int) -> Region | None:
        return _whole(self._device.buffer(size)) if size else None

    def _record(self, commands: CommandList, work: Sequence[_Work]) -> list[object]:
        """Record the dispatches in order. Returns what must outlive the list's last run."""
        descriptors = self._device.descriptors(sum(w.dispatchable.descriptor_count for w in work))
        temporary = self._scratch(max(w.dispatchable.temporary_size for w in work))
        kept: list[object] = [descriptors, temporary]
        commands.use(descriptors)
        offset = 0
        for item in work:
            needs = item.dispatchable
            description = structs.BindingTableDesc(
                dispatchable=needs.handle.pointer,
                cpu_handle=descriptors.cpu_start + offset,
                gpu_handle=descriptors.gpu_start + offset,
                descriptor_count=needs.descriptor_count,
            )
            table = self._dml.create(
                api.IDMLDevice.CreateBindingTable, api.DML_BINDING_TABLE, description
            )
            if item.inputs:
                table.call(
                    api.IDMLBindingTable.BindInputs, len(item.inputs), _bindings(item.inputs)
                )
            table.call(api.IDMLBindingTable.BindOutputs, len(item.outputs), _bindings(item.outputs))
            if needs.temporary_size:
                table.call(api.IDMLBindingTable.BindTemporaryResource, _bindings([temporary]))
            if needs.persistent:
                table.call(
                    api.IDMLBindingTable.BindPersistentResource, _bindings([needs.persistent])
                )
            self._recorder.call(
                api.IDMLCommandRecorder.RecordDispatch, commands.handle, needs.handle, table
            )
            commands.wait_for_writes()
            kept.append(table)
            offset += needs.descriptor_count * descriptors.increment
        self._check_not_removed()  # how a bad binding is reported
        return kept


@dataclass(frozen=True)
class DirectMlRunner:
    """`kept` is all that `commands` use."""

    device: Device
    lock: threading.Lock
    commands: CommandList
    uploads: tuple[Resource, ...]
    outputs: tuple[tuple[Tensor, Resource], ...]
    kept: object

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        with self.lock:
            for upload, array in zip(self.uploads, arrays, strict=True):
                upload.write(array)
            self.device.run(self.commands)
            return [readback.read(tensor.dtype, tensor.sizes) for tensor, readback in self.outputs]


def _size_of(buffer: Buffer) -> int:
    return (buffer.count * buffer.dtype.itemsize + 15) & ~15


def _whole(resource: Resource) -> Region:
    return Region(resource, 0, resource.size)


def _bindings(regions: Sequence[Region | None]) -> Any:
    """An array of DML_BINDING_DESC."""

    def binding(region: Region | None) -> Any:
        if region is None:
            return structs.TypedDesc(type=_NO_BINDING)
        buffer = structs.BufferBinding(
            buffer=region.resource.handle.pointer, offset=region.offset, size=region.size
        )
        return structs.TypedDesc(type=_BUFFER_BINDING, desc=pointer_to(buffer))

    return c_array([binding(region) for region in regions])

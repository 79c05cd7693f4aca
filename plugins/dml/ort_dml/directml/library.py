"""DirectML's device: compiling a graph, initializing it, and recording its dispatch."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import c_uint32, sizeof
from dataclasses import dataclass, replace
from typing import Any

from ort_core.provider import EPFail, Unsupported
from ort_dml.directml import com, structs
from ort_dml.directml import interfaces as api
from ort_dml.directml.com import ComObject, c_array, pointer_to
from ort_dml.directml.d3d12 import CommandList, Device, Region
from ort_dml.directml.graphs import Graph
from ort_dml.directml.marshal import operator_desc
from ort_dml.operators import Operator

ALLOW_HALF_PRECISION_COMPUTATION, DISABLE_META_COMMANDS = 1, 2

_FEATURE_LEVELS = 1
_LEVELS = 0x5000, 0x5100, 0x5200, 0x6000, 0x6100, 0x6200, 0x6300, 0x6400
_NO_BINDING, _BUFFER_BINDING, _BUFFER_ARRAY_BINDING = 0, 1, 2

Regions = Sequence[Region | None]


@dataclass(frozen=True)
class Dispatchable:
    """A compiled graph or an initializer, and what it needs in order to run."""

    handle: ComObject
    descriptor_count: int
    temporary_size: int
    persistent_size: int
    persistent: Region | None = None

    @staticmethod
    def of(handle: ComObject) -> Dispatchable:
        needs = structs.BindingProperties()
        handle.struct_from(api.IDMLDispatchable.GetBindingProperties, needs)
        return Dispatchable(
            handle, max(needs.descriptor_count, 1), needs.temporary_size, needs.persistent_size
        )


class Library:
    """`level` is its DML_FEATURE_LEVEL."""

    def __init__(self, device: Device, path: str) -> None:
        self._device = device
        make = com.load_library("DirectML.dll", path).DMLCreateDevice1
        arguments = device.handle.pointer, c_uint32(0), c_uint32(_LEVELS[0])
        name = "DMLCreateDevice1, for feature level 5.0,"
        made = ComObject.made_by(make, name, api.DML_DEVICE, *arguments)
        self._dml = made.create(api.IUnknown.QueryInterface, api.DML_DEVICE1)
        self._recorder = self._dml.create(
            api.IDMLDevice.CreateCommandRecorder, api.DML_COMMAND_RECORDER
        )
        levels, found = c_array(list(map(c_uint32, _LEVELS))), c_array([c_uint32()])
        query = structs.CountedArray(count=len(levels), items=pointer_to(levels))
        method = api.IDMLDevice.CheckFeatureSupport
        self._dml.checked(method, _FEATURE_LEVELS, sizeof(query), query, sizeof(found), found)
        self.level: int = found[0]

    def created(self, operator: Operator, owns_constants: bool = False) -> ComObject:
        if operator.level > self.level:
            raise Unsupported(
                f"{operator} needs DirectML's feature level {_named(operator.level)}, "
                f"and this library has {_named(self.level)}"
            )
        description = operator_desc(operator, owns_constants)
        try:
            return self._dml.create(api.IDMLDevice.CreateOperator, api.DML_OPERATOR, description)
        except EPFail as error:
            self._check_not_removed()
            raise Unsupported(f"DirectML refuses {operator}: {error}") from None

    def compiled(self, graph: Graph, flags: int, owns_constants: bool) -> Dispatchable:
        operators = [self.created(node, owns_constants) for node in graph.nodes]
        arguments = api.DML_COMPILED_OPERATOR, graph.description(operators), flags
        try:
            return Dispatchable.of(self._dml.create(api.IDMLDevice.CompileGraph, *arguments))
        except EPFail as error:
            self._check_not_removed()
            raise Unsupported(f"DirectML cannot compile its graph: {error}") from None

    def initialized(self, compiled: Dispatchable, owned: Regions) -> Dispatchable:
        """With its persistent resource. `owned` has an entry for each of its inputs."""
        method, interface = api.IDMLDevice.CreateOperatorInitializer, api.DML_OPERATOR_INITIALIZER
        handles = c_array([compiled.handle.pointer])
        initializer = Dispatchable.of(self._dml.create(method, interface, 1, handles))
        persistent, temporary = (
            Region(self._device.buffer(size), 0, size) if size else None
            for size in (compiled.persistent_size, initializer.temporary_size)
        )
        inputs = [_buffer_array(owned)] if any(owned) else []
        commands = self._device.command_list()
        kept = self._record(commands, initializer, inputs, [_binding(persistent)], temporary)
        commands.close()
        self._device.run(commands)
        del kept
        return replace(compiled, persistent=persistent)

    def record(
        self,
        commands: CommandList,
        compiled: Dispatchable,
        inputs: Regions,
        outputs: Regions,
        temporary: Region | None,
    ) -> object:
        """Returns what must outlive the list's last run."""
        bindings = list(map(_binding, inputs)), list(map(_binding, outputs))
        kept = self._record(commands, compiled, *bindings, temporary)
        return self, compiled, inputs, outputs, temporary, kept

    def _record(
        self,
        commands: CommandList,
        target: Dispatchable,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        temporary: Region | None,
    ) -> object:
        descriptors = self._device.descriptors(target.descriptor_count)
        description = structs.BindingTableDesc(
            dispatchable=target.handle.pointer,
            cpu_handle=descriptors.cpu_start,
            gpu_handle=descriptors.gpu_start,
            descriptor_count=target.descriptor_count,
        )
        table = self._dml.create(
            api.IDMLDevice.CreateBindingTable, api.DML_BINDING_TABLE, description
        )
        if inputs:
            table.call(api.IDMLBindingTable.BindInputs, len(inputs), c_array(inputs))
        table.call(api.IDMLBindingTable.BindOutputs, len(outputs), c_array(outputs))
        if temporary:
            table.call(api.IDMLBindingTable.BindTemporaryResource, _binding(temporary))
        if target.persistent:
            table.call(api.IDMLBindingTable.BindPersistentResource, _binding(target.persistent))
        commands.use(descriptors)
        self._recorder.call(
            api.IDMLCommandRecorder.RecordDispatch, commands.handle, target.handle, table
        )
        self._check_not_removed()  # how a bad binding is reported
        return descriptors, table

    def _check_not_removed(self) -> None:
        """Either device can be removed without the other."""
        self._device.handle.checked(api.ID3D12Device.GetDeviceRemovedReason)
        self._dml.checked(api.IDMLDevice.GetDeviceRemovedReason)


def _named(level: int) -> str:
    return f"{level >> 12}.{level >> 8 & 15}"


def _buffer(region: Region | None) -> Any:
    if region is None:
        return structs.BufferBinding()
    pointer = region.resource.handle.pointer
    return structs.BufferBinding(buffer=pointer, offset=region.offset, size=region.size)


def _binding(region: Region | None) -> Any:
    if region is None:
        return structs.TypedDesc(type=_NO_BINDING)
    return structs.TypedDesc(type=_BUFFER_BINDING, desc=pointer_to(_buffer(region)))


def _buffer_array(regions: Regions) -> Any:
    buffers = c_array(list(map(_buffer, regions)))
    array = structs.CountedArray(count=len(buffers), items=pointer_to(buffers))
    return structs.TypedDesc(type=_BUFFER_ARRAY_BINDING, desc=pointer_to(array))

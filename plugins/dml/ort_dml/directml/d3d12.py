"""The little of Direct3D 12 that DirectML needs: buffers, command lists and a queue.

Buffers rest in the common state. A command list promotes them on first use, and they decay when it
ends, so the only transitions are those within one list.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from ctypes import c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from ort_core.provider import Array, DType, EPFail
from ort_dml.adapters import Adapter
from ort_dml.directml import com, structs
from ort_dml.directml import interfaces as api
from ort_dml.directml.com import NULL, ComObject, c_array, pointer_to

_LEVEL_11_0, _LEVEL_1_0_CORE, _LEVEL_1_0_GENERIC = 0xB000, 0x1000, 0x100
_DISABLE_GPU_TIMEOUT = 1
_DIRECT_LIST, _COMPUTE_LIST = 0, 2
_TRANSITION_BARRIER, _ALL_SUBRESOURCES = 0, 0xFFFFFFFF
_BUFFER_DIMENSION, _ROW_MAJOR, _ALLOW_UNORDERED_ACCESS = 1, 1, 4
_VIEW_DESCRIPTORS, _SHADER_VISIBLE = 0, 1


class Heap(IntEnum):
    DEFAULT = 1
    UPLOAD = 2
    READBACK = 3


class State(IntEnum):
    COMMON = 0
    UNORDERED_ACCESS = 0x8
    COPY_DEST = 0x400
    COPY_SOURCE = 0x800
    GENERIC_READ = 0xAC3


_FIRST_STATES = {
    Heap.DEFAULT: State.COMMON,
    Heap.UPLOAD: State.GENERIC_READ,
    Heap.READBACK: State.COPY_DEST,
}


@dataclass(frozen=True, eq=False)
class Resource:
    handle: ComObject
    size: int

    def write(self, arrays: Iterable[tuple[int, Array]]) -> None:
        """Each at its offset."""
        with self._mapped() as memory:
            for offset, array in arrays:
                np.ndarray(array.shape, array.dtype, memory, offset)[...] = array

    def read(self, arrays: Iterable[tuple[int, DType, tuple[int, ...]]]) -> list[Array]:
        """Each from its offset."""
        with self._mapped() as memory:
            return [np.ndarray(shape, dtype, memory, at).copy() for at, dtype, shape in arrays]

    @contextmanager
    def _mapped(self) -> Iterator[Any]:
        address = c_void_p()
        self.handle.checked(api.ID3D12Resource.Map, 0, NULL, pointer_to(address))
        try:
            yield (ctypes.c_ubyte * self.size).from_address(address.value or 0)
        finally:
            self.handle.call(api.ID3D12Resource.Unmap, 0, NULL)


@dataclass(frozen=True, eq=False)
class Region:
    """What a binding names."""

    resource: Resource
    offset: int
    size: int


@dataclass(frozen=True)
class Descriptors:
    """A heap of descriptors that shaders can see, with the handles of its first."""

    handle: ComObject
    cpu_start: int
    gpu_start: int


@dataclass(frozen=True)
class CommandList:
    """It holds no reference to what its commands use: whoever runs it must."""

    handle: ComObject
    allocator: ComObject

    def copy(self, source: Resource, target: Resource, size: int) -> None:
        method, start = api.ID3D12GraphicsCommandList.CopyBufferRegion, c_uint64(0)
        self.handle.call(method, target.handle, start, source.handle, start, c_uint64(size))

    def transition(self, resource: Resource, before: State, after: State) -> None:
        barrier = structs.ResourceBarrier(
            type=_TRANSITION_BARRIER,
            resource=resource.handle.pointer,
            subresource=_ALL_SUBRESOURCES,
            before=before,
            after=after,
        )
        self.handle.call(api.ID3D12GraphicsCommandList.ResourceBarrier, 1, barrier)

    def use(self, descriptors: Descriptors) -> None:
        heaps = c_array([descriptors.handle.pointer])
        self.handle.call(api.ID3D12GraphicsCommandList.SetDescriptorHeaps, 1, heaps)

    def close(self) -> None:
        self.handle.checked(api.ID3D12GraphicsCommandList.Close)


class Device:
    """A device with one queue. Only one thread at a time may `run`."""

    def __init__(self, adapter: Adapter) -> None:
        self.handle = _created(adapter)
        self._list_type = _COMPUTE_LIST if adapter.kind == "npu" else _DIRECT_LIST
        queue = structs.CommandQueueDesc(type=self._list_type, flags=_DISABLE_GPU_TIMEOUT)
        self._queue = self.handle.create(
            api.ID3D12Device.CreateCommandQueue, api.COMMAND_QUEUE, queue
        )
        self._fence = self.handle.create(api.ID3D12Device.CreateFence, api.FENCE, c_uint64(0), 0)
        self._submissions = 0

    def buffer(self, size: int, heap: Heap = Heap.DEFAULT) -> Resource:
        properties = structs.HeapProperties(type=heap, creation_node_mask=1, visible_node_mask=1)
        description = structs.ResourceDesc(
            dimension=_BUFFER_DIMENSION,
            width=size,
            height=1,
            depth=1,
            mip_levels=1,
            sample_count=1,
            layout=_ROW_MAJOR,
            flags=_ALLOW_UNORDERED_ACCESS if heap == Heap.DEFAULT else 0,
        )
        arguments = properties, 0, description, _FIRST_STATES[heap], NULL
        method = api.ID3D12Device.CreateCommittedResource
        return Resource(self.handle.create(method, api.RESOURCE, *arguments), size)

    def descriptors(self, count: int) -> Descriptors:
        description = structs.DescriptorHeapDesc(
            type=_VIEW_DESCRIPTORS, count=count, flags=_SHADER_VISIBLE
        )
        heap = self.handle.create(
            api.ID3D12Device.CreateDescriptorHeap, api.DESCRIPTOR_HEAP, description
        )
        cpu, gpu = (
            heap.struct_from(method, c_array([c_uint64()]))[0]
            for method in (
                api.ID3D12DescriptorHeap.GetCPUDescriptorHandleForHeapStart,
                api.ID3D12DescriptorHeap.GetGPUDescriptorHandleForHeapStart,
            )
        )
        return Descriptors(heap, cpu, gpu)

    def command_list(self) -> CommandList:
        create, kind = self.handle.create, self._list_type
        allocator = create(api.ID3D12Device.CreateCommandAllocator, api.COMMAND_ALLOCATOR, kind)
        handle = create(
            api.ID3D12Device.CreateCommandList, api.COMMAND_LIST, 0, kind, allocator, NULL
        )
        return CommandList(handle, allocator)

    def run(self, commands: CommandList) -> None:
        """Execute a closed list, and wait for it."""
        lists = c_array([commands.handle.pointer])
        try:
            self._queue.call(api.ID3D12CommandQueue.ExecuteCommandLists, 1, lists)
            self._wait()
        except BaseException:
            # After Ctrl-C the list is still in flight, and its memory must not be reused or freed.
            with suppress(EPFail):
                self._wait()
            raise

    def _wait(self) -> None:
        self._submissions += 1
        done = c_uint64(self._submissions)
        self._queue.checked(api.ID3D12CommandQueue.Signal, self._fence, done)
        self._fence.checked(api.ID3D12Fence.SetEventOnCompletion, done, NULL)  # no event: it blocks
        self.handle.checked(api.ID3D12Device.GetDeviceRemovedReason)


def _created(adapter: Adapter) -> ComObject:
    make = com.load_library("d3d12.dll").D3D12CreateDevice

    def at(level: int) -> ComObject:
        arguments = adapter.handle.pointer, c_uint32(level)
        return ComObject.made_by(make, "D3D12CreateDevice", api.DEVICE, *arguments)

    if adapter.kind != "npu":
        return at(_LEVEL_11_0)
    try:
        return at(_LEVEL_1_0_CORE)  # first, since older runtimes do not know the lower level
    except EPFail:
        return at(_LEVEL_1_0_GENERIC)

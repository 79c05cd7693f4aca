"""Direct3D 12, with buffers in host memory. It checks their states."""

import numpy as np

from plugins.dml.tests.stand_in.com import DEVICE_REMOVED, Unknown, slot, write
from plugins.dml.tests.stand_in.published import read

UAV, COPY_DEST, COPY_SOURCE = 0x8, 0x400, 0x800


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
        commands.states, self.windows.is_busy = {}, True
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
            assert kind == 0 and self.states[resource] == before
            self.states[resource] = after

        self.commands.append(barrier)

    @slot(28, "IP")
    def SetDescriptorHeaps(self, count, heaps):
        (self.heap,) = read(heaps, f"{count}P")

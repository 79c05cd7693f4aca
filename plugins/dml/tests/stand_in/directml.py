"""DirectML's device. It checks bindings, and computes what is dispatched."""

from itertools import accumulate, pairwise

import numpy as np

from plugins.dml.tests.stand_in.com import DEVICE_REMOVED, INVALID_ARGUMENT, Unknown, slot, write
from plugins.dml.tests.stand_in.d3d12 import UAV
from plugins.dml.tests.stand_in.graphs import Graph
from plugins.dml.tests.stand_in.published import OperatorDesc, read
from plugins.dml.tests.stand_in.validation import least_level

_DEFAULT_HEAP, _UPLOAD_HEAP, _GENERIC_READ = 1, 2, 0xAC3


class DmlDevice(Unknown):
    interface = "6dbd6437"

    @slot(0, "PP")
    def QueryInterface(self, *result):
        self.make(DmlDevice1, *result)

    @slot(7, "IIPIP")
    def CheckFeatureSupport(self, feature, query_size, query, size, found):
        assert (feature, query_size, size) == (1, 16, 4)
        count, levels = read(query, "IP")
        write(found, "u4", max(n for n in read(levels, f"{count}I") if n <= self.windows.level))

    @slot(8, "PPP")
    def CreateOperator(self, description, *result):
        desc = OperatorDesc.at(description)
        if desc.name in self.windows.refused or least_level(desc) > self.windows.level:
            return INVALID_ARGUMENT
        return self.make(Operator, *result, desc=desc)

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
        self.make(BindingTable, *result, target=target, start=cpu, count=count, bound={})

    @slot(15)
    def GetDeviceRemovedReason(self):
        return DEVICE_REMOVED * self.windows.is_removed


class DmlDevice1(DmlDevice):
    interface = "a0884f9a"

    @slot(17, "PIPP")
    def CompileGraph(self, description, flags, *result):
        graph = Graph(description, flags, self.live)
        self.windows.graphs.append(graph)
        self.windows.operators += graph.nodes
        *offsets, size = accumulate((t.total_bytes * t.is_owned for t in graph.inputs), initial=0)
        needs = len(graph.inputs) + len(graph.outputs), 512 * (len(graph.nodes) - 1), size
        self.make(Compiled, *result, graph=graph, offsets=offsets, needs=needs, initialized=False)


class Operator(Unknown):
    interface = "26caae7a"


class Dispatchable(Unknown):
    """In `run`, a binding is its resource's address and a slice, and `memory` gives its bytes."""

    @slot(8, "P")
    def GetBindingProperties(self, result):
        write(result, "u8", *self.needs)


class Initializer(Dispatchable):
    interface = "427c1113"

    def run(self, bound, memory):
        """It takes the owned inputs alone, as one array for each graph, and copies them."""
        arrays = bound.get("inputs", [None] * len(self.targets))
        for target, array, persistent in zip(self.targets, arrays, bound["outputs"], strict=True):
            assert not target.initialized and isinstance(array, list | None)
            inputs = target.graph.inputs
            array = array or [None] * len(inputs)
            for tensor, binding, offset in zip(inputs, array, target.offsets, strict=True):
                assert bool(binding) == tensor.is_owned
                if binding:
                    data = memory(binding, tensor.total_bytes, may_be_upload=True)
                    memory(persistent, target.needs[2])[offset:][: data.size] = data
            target.initialized, target.persistent = True, persistent


class Compiled(Dispatchable):
    interface = "6b15e56a"

    def run(self, bound, memory):
        assert self.initialized and bound.get("persistent", [None]) == [self.persistent]
        read_from = {binding[0] for binding in bound["inputs"] if binding}
        assert read_from.isdisjoint(binding[0] for binding in bound["outputs"])
        inputs = []
        for tensor, binding, at in zip(
            self.graph.inputs, bound["inputs"], self.offsets, strict=True
        ):
            assert bool(binding) != tensor.is_owned
            held = memory(binding) if binding else memory(self.persistent)[at:]
            inputs.append(held[: tensor.total_bytes].reshape(tensor.total_bytes))
        pairs = zip(self.graph.outputs, bound["outputs"], strict=True)
        outputs = [memory(binding, tensor.total_bytes) for tensor, binding in pairs]
        starts = sorted((out.ctypes.data, out.size) for out in outputs)
        assert all(a + size <= b for (a, size), (b, _) in pairwise(starts))
        self.graph.run(inputs, outputs)


class BindingTable(Unknown):
    interface = "29c687dc"

    def _buffer(self, address, alignment):
        resource, offset, size = read(address, "PQQ")
        if not resource:
            return None
        assert offset % alignment == 0 and offset + size <= self.live[resource].memory.size
        return resource, slice(offset, offset + size)

    def _binding(self, address, alignment):
        kind, desc = read(address, "IP")
        if kind != 2:
            return self._buffer(desc, alignment) if kind else None
        count, buffers = read(desc, "IP")
        return [self._buffer(buffers + 24 * index, alignment) for index in range(count)]

    def _bind(self, role, count, bindings, alignment):
        self.bound[role] = [self._binding(bindings + 16 * n, alignment) for n in range(count)]

    @slot(8, "IP")
    def BindInputs(self, count, bindings):
        self._bind("inputs", count, bindings, 16)

    @slot(9, "IP")
    def BindOutputs(self, count, bindings):
        self._bind("outputs", count, bindings, 16)

    @slot(10, "P")
    def BindTemporaryResource(self, binding):
        self._bind("temporary", 1, binding, 256)

    @slot(11, "P")
    def BindPersistentResource(self, binding):
        self._bind("persistent", 1, binding, 256)


class Recorder(Unknown):
    interface = "e6857a76"

    @slot(8, "PPP")
    def RecordDispatch(self, commands, target, table):
        commands, table = self.live[commands], self.live[table]
        heap = self.live[commands.heap]
        assert table.target == target and table.start == heap.start and table.count <= heap.count

        def memory(binding, size=None, may_be_upload=False):
            resource, part = binding
            kind = self.live[resource].heap
            assert kind == _DEFAULT_HEAP or (kind == _UPLOAD_HEAP and may_be_upload)
            data = commands.memory(resource, UAV if kind == _DEFAULT_HEAP else _GENERIC_READ)[part]
            return data if size is None else data[:size].reshape(size)

        def dispatch():
            assert commands.heap in self.live
            if size := self.live[target].needs[1]:
                np.copyto(memory(table.bound["temporary"][0], size), 0xEE)
            self.live[target].run(table.bound, memory)

        commands.commands.append(dispatch)

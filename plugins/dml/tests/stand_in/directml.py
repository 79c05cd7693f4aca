"""DirectML's device. It checks bindings, and computes what is dispatched."""

import numpy as np

from plugins.dml.tests.stand_in.com import DEVICE_REMOVED, INVALID_ARGUMENT, Unknown, slot, write
from plugins.dml.tests.stand_in.d3d12 import INCREMENT, UAV
from plugins.dml.tests.stand_in.execution import execute
from plugins.dml.tests.stand_in.published import OperatorDesc, read


class DmlDevice(Unknown):
    interface = "6dbd6437"

    @slot(8, "PPP")
    def CreateOperator(self, description, *result):
        desc = OperatorDesc.at(description)
        if desc.name in self.windows.refused:
            return INVALID_ARGUMENT
        tensors = [tensor for tensor in desc.inputs + desc.outputs if tensor]
        assert len({len(tensor.sizes) for tensor in tensors}) == 1, desc
        if desc.name.startswith("ELEMENT_WISE") and "LINEAR_ADD" not in desc.name:
            assert len({tensor.sizes for tensor in tensors}) == 1, desc
        assert all(0 not in (tensor.strides or ()) for tensor in desc.outputs if tensor)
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
        handles = set(range(cpu, cpu + count * INCREMENT, INCREMENT))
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
        execute(self.desc, bound["inputs"], bound["outputs"])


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
        assert all(0 <= handle - heap.start < heap.count * INCREMENT for handle in table.handles)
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

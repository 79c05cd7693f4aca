"""Running schedules on a WebGPU device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ort_core.provider import Array, DType, Unsupported
from ort_dml.adapters import Adapter
from ort_dml.lowering.schedule import Schedule, Slot
from ort_dml.operators import Operator
from ort_dml.tensors import Buffer, Content, Tensor
from ort_dml.webgpu.device import Device, device_for
from ort_dml.webgpu.kernels import dispatches
from ort_dml.webgpu.shader import Dispatch
from ort_dml.webgpu.storage import stored_dtype, stored_size
from ort_dml.webgpu.tuning import tuning_for

_MIB = 1 << 20


@dataclass(frozen=True)
class WebGpuPlan:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    work: tuple[Dispatch, ...]
    slots: Mapping[Buffer, Slot]


class WebGpuBackend:
    prefers_channels_last = True

    def __init__(self, adapter: Adapter) -> None:
        self.adapter, self.device, self._tuning = adapter, device_for(adapter), tuning_for(adapter)
        self._weights: WeakValueDictionary[Content, Any] = WeakValueDictionary()
        self._slots: WeakValueDictionary[Slot, Any] = WeakValueDictionary()

    def check_size(self, dtype: DType, count: int, computed: bool) -> None:
        size, limit = stored_size(Buffer(dtype, count, computed)), self.device.binding_limit
        if size > limit:
            raise Unsupported(
                f"a tensor needs {size / _MIB:.1f} MiB, "
                f"and the adapter's binding limit is {limit / _MIB:.1f} MiB"
            )

    def refusal(self, operator: Operator) -> str | None:
        return None  # there is a kernel for all that the builders write

    def plan(self, schedule: Schedule) -> WebGpuPlan:
        work = tuple(d for operator in schedule.operators for d in self._dispatches(operator))
        return WebGpuPlan(schedule.inputs, schedule.outputs, work, schedule.slots(stored_size))

    def load(self, plan: WebGpuPlan) -> WebGpuRunner:
        with self.device.held() as device:
            memory = {buffer: self._slot(slot) for buffer, slot in plan.slots.items()}
            memory |= {
                b: self._weight(b.content) for d in plan.work for b in d.buffers if b.content
            }
            return WebGpuRunner(
                self.device,
                tuple(memory[tensor.buffer] for tensor in plan.inputs),
                tuple(self._commands(plan.work, memory)),
                tuple(_Output(device, t, memory[t.buffer]) for t in plan.outputs),
                tuple(memory.values()),
            )

    def _dispatches(self, operator: Operator) -> list[Dispatch]:
        try:
            return list(dispatches(operator, self._tuning))
        except Unsupported as refusal:
            raise Unsupported(f"{operator}: {refusal}") from None

    def _slot(self, slot: Slot) -> Any:
        if (memory := self._slots.get(slot)) is None:
            size = min(slot.size, self.device.binding_limit & -16)
            usage = "STORAGE|COPY_SRC|COPY_DST"
            memory = self._slots[slot] = self.device.handle.create_buffer(size=size, usage=usage)
        return memory

    def _weight(self, content: Content) -> Any:
        if (memory := self._weights.get(content)) is None:
            memory = self._weights[content] = self.device.handle.create_buffer_with_data(
                data=_padded(content.load(), 16), usage="STORAGE"
            )
        return memory

    def _commands(self, work: Sequence[Dispatch], memory: dict[Buffer, Any]) -> Iterator[_Command]:
        """All the uniforms share one buffer."""
        device, alignment = self.device.handle, self.device.uniform_alignment
        blocks = [d.uniforms + bytes(-len(d.uniforms) % alignment) for d in work]
        uniforms = device.create_buffer_with_data(data=b"".join(blocks), usage="UNIFORM")
        offsets = accumulate(map(len, blocks), initial=0)
        for dispatch, block, offset in zip(work, blocks, offsets, strict=False):
            pipeline = self.device.pipeline(dispatch)
            resources = [{"buffer": uniforms, "offset": offset, "size": len(block)}]
            resources += [{"buffer": memory[buffer]} for buffer in dispatch.buffers]
            entries = [{"binding": n, "resource": resource} for n, resource in enumerate(resources)]
            bindings = device.create_bind_group(layout=pipeline.layout, entries=entries)
            yield _Command(pipeline.handle, bindings, dispatch.workgroups)


@dataclass(frozen=True)
class _Command:
    pipeline: Any
    bindings: Any
    workgroups: tuple[int, int]


class _Output:
    def __init__(self, device: Any, tensor: Tensor, memory: Any) -> None:
        self._device, self._tensor, self._memory = device, tensor, memory
        self._readback: Any = None

    def encode_copy(self, encoder: Any) -> None:
        size = stored_size(self._tensor.buffer)
        # A run that was interrupted may have left the last buffer waiting to be mapped.
        if self._readback is None or self._readback.map_state != "unmapped":
            self._readback = self._device.create_buffer(size=size, usage="MAP_READ|COPY_DST")
        encoder.copy_buffer_to_buffer(self._memory, 0, self._readback, 0, size)

    def download(self) -> Array:
        tensor = self._tensor
        self._readback.map_sync("READ_NOSYNC")  # plain READ would submit an empty command buffer
        data = self._readback.read_mapped(copy=False)
        array = np.frombuffer(data, stored_dtype(tensor.buffer), tensor.count).copy()
        self._readback.unmap()
        return array.reshape(tensor.sizes)


@dataclass(frozen=True)
class WebGpuRunner:
    """A run is one submit. Its commands are encoded anew, since wgpu cannot submit them twice.

    `memory` keeps what this runner uses in the back end's tables, for other shapes.
    """

    device: Device
    inputs: tuple[Any, ...]
    commands: tuple[_Command, ...]
    outputs: tuple[_Output, ...]
    memory: tuple[Any, ...]

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        with self.device.held() as device:
            for memory, array in zip(self.inputs, arrays, strict=True):
                device.queue.write_buffer(memory, 0, _padded(array, 4))
            encoder = device.create_command_encoder()
            compute = encoder.begin_compute_pass()
            for command in self.commands:
                compute.set_pipeline(command.pipeline)
                compute.set_bind_group(0, command.bindings)
                compute.dispatch_workgroups(*command.workgroups)
            compute.end()
            for output in self.outputs:
                output.encode_copy(encoder)
            device.queue.submit([encoder.finish()])
            return [output.download() for output in self.outputs]


def _padded(array: Array, multiple: int) -> Array:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    missing = -data.size % multiple
    return np.concatenate([data, np.zeros(missing, np.uint8)]) if missing else data

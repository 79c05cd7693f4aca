"""Running schedules on a WebGPU device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ort_core.provider import Array, DType, Unsupported
from ort_dml.adapters import Adapter
from ort_dml.operators import Operator
from ort_dml.schedule import Schedule, Slot
from ort_dml.tensors import Buffer, Content, Tensor
from ort_dml.webgpu.device import device_for
from ort_dml.webgpu.kernels import dispatches
from ort_dml.webgpu.shader import Dispatch
from ort_dml.webgpu.storage import stored_dtype, stored_size
from ort_dml.webgpu.tuning import tuning_for

_MIB = 1 << 20


@dataclass(frozen=True)
class WebGpuPlan:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    submits: tuple[tuple[Dispatch, ...], ...]
    slots: Mapping[Buffer, Slot]


class WebGpuBackend:
    prefers_channels_last = True
    divides_exactly = True
    rounds_halves = False

    def __init__(self, adapter: Adapter) -> None:
        self.adapter, self.device, self._tuning = adapter, device_for(adapter), tuning_for(adapter)
        self._memory: WeakValueDictionary[tuple[Any, Slot | Content], Any] = WeakValueDictionary()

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
        work = (d for operator in schedule.operators for d in self._dispatches(operator))
        submits = tuple(_submits(work, self._tuning.submit_steps))
        return WebGpuPlan(schedule.inputs, schedule.outputs, submits, schedule.slots(stored_size))

    def source(self, plan: WebGpuPlan) -> str:
        shaders = dict.fromkeys(dispatch.code for submit in plan.submits for dispatch in submit)
        return "\n".join(f"// shader {number}\n{code}" for number, code in enumerate(shaders))

    def load(self, plan: WebGpuPlan) -> WebGpuRunner:
        with self.device.held():
            return WebGpuRunner(self, plan)

    def loaded(self, plan: WebGpuPlan) -> _Loaded:
        """Call it while the device is held."""
        device, work = self.device.handle, [d for submit in plan.submits for d in submit]
        try:
            memory = {buffer: self._slot(slot) for buffer, slot in plan.slots.items()}
            memory |= {b: self._weight(b.content) for d in work for b in d.buffers if b.content}
            commands = self._commands(work, memory)
            return _Loaded(
                device,
                tuple(memory[tensor.buffer] for tensor in plan.inputs),
                tuple(tuple(islice(commands, len(submit))) for submit in plan.submits),
                tuple(_Output(device, t, memory[t.buffer]) for t in plan.outputs),
                tuple(memory.values()),
            )
        finally:
            # Until a submit, wgpu keeps each weight and a staged copy, even for a dropped session.
            device.queue.submit([device.create_command_encoder().finish()])
            self.device.wait()

    def _dispatches(self, operator: Operator) -> list[Dispatch]:
        try:
            work = list(dispatches(operator, self._tuning))
        except Unsupported as refusal:
            raise Unsupported(f"{operator}: {refusal}") from None
        count, limit = max(len(d.buffers) for d in work), self.device.binding_count
        if count > limit:
            raise Unsupported(f"{operator} needs {count} buffers, and the adapter binds {limit}")
        return work

    def _slot(self, slot: Slot) -> Any:
        device = self.device.handle
        if (memory := self._memory.get((device, slot))) is None:
            size = min(slot.size, self.device.binding_limit & -16)
            usage = "STORAGE|COPY_SRC|COPY_DST"
            memory = self._memory[device, slot] = device.create_buffer(size=size, usage=usage)
        return memory

    def _weight(self, content: Content) -> Any:
        device = self.device.handle
        if (memory := self._memory.get((device, content))) is None:
            memory = self._memory[device, content] = device.create_buffer_with_data(
                data=_padded(content.load(), 16), usage="STORAGE"
            )
        return memory

    def _commands(self, work: Sequence[Dispatch], memory: dict[Buffer, Any]) -> Iterator[_Command]:
        """All the uniforms share one buffer."""
        device, alignment = self.device.handle, self.device.uniform_alignment
        blocks = [d.block + bytes(-len(d.block) % alignment) for d in work]
        uniforms = device.create_buffer_with_data(data=b"".join(blocks), usage="UNIFORM")
        offsets = accumulate(map(len, blocks), initial=0)
        for dispatch, block, offset in zip(work, blocks, offsets, strict=False):
            pipeline = self.device.pipeline(dispatch)
            resources = [{"buffer": uniforms, "offset": offset, "size": len(block)}]
            resources += [{"buffer": memory[buffer]} for buffer in dispatch.buffers]
            entries = [{"binding": n, "resource": resource} for n, resource in enumerate(resources)]
            bindings = device.create_bind_group(layout=pipeline.layout, entries=entries)
            yield _Command(pipeline.handle, bindings, dispatch.workgroups)


def _submits(work: Iterable[Dispatch], limit: int) -> Iterator[tuple[Dispatch, ...]]:
    """The work in order, in parts of at most `limit` steps."""
    submit: list[Dispatch] = []
    total = 0
    for part in (part for dispatch in work for part in dispatch.split(limit)):
        steps = len(part.groups) * part.steps
        if submit and total + steps > limit:
            yield tuple(submit)
            submit, total = [], 0
        submit.append(part)
        total += steps
    yield tuple(submit)


@dataclass(frozen=True)
class _Command:
    pipeline: Any
    bindings: Any
    workgroups: tuple[int, int]


class _Output:
    def __init__(self, device: Any, tensor: Tensor, memory: Any) -> None:
        self._device, self._tensor, self._memory = device, tensor, memory
        self.readback: Any = None

    def encode_copy(self, encoder: Any) -> None:
        size = stored_size(self._tensor.buffer)
        # A run that was interrupted may have left the last buffer waiting to be mapped.
        if self.readback is None or self.readback.map_state != "unmapped":
            self.readback = self._device.create_buffer(size=size, usage="MAP_READ|COPY_DST")
        encoder.copy_buffer_to_buffer(self._memory, 0, self.readback, 0, size)

    def download(self) -> Array:
        tensor, data = self._tensor, self.readback.read_mapped(copy=False)
        array = np.frombuffer(data, stored_dtype(tensor.buffer), tensor.count).copy()
        self.readback.unmap()
        return array.reshape(tensor.sizes)


@dataclass(frozen=True)
class _Loaded:
    """A plan on `device`. `memory` keeps what it uses in the back end's table, for other shapes."""

    device: Any
    inputs: tuple[Any, ...]
    submits: tuple[tuple[_Command, ...], ...]
    outputs: tuple[_Output, ...]
    memory: tuple[Any, ...]


class WebGpuRunner:
    """Commands are encoded anew in each run, since wgpu cannot submit them twice."""

    def __init__(self, backend: WebGpuBackend, plan: WebGpuPlan) -> None:
        self._backend, self._plan, self._loaded = backend, plan, backend.loaded(plan)

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        with self._backend.device.held() as device:
            if self._loaded.device is not device:  # the last one was lost
                self._loaded = self._backend.loaded(self._plan)
            loaded = self._loaded
            for memory, array in zip(loaded.inputs, arrays, strict=True):
                device.queue.write_buffer(memory, 0, _padded(array, 4))
            for commands in loaded.submits:
                encoder = device.create_command_encoder()
                compute = encoder.begin_compute_pass()
                for command in commands:
                    compute.set_pipeline(command.pipeline)
                    compute.set_bind_group(0, command.bindings)
                    compute.dispatch_workgroups(*command.workgroups)
                compute.end()
                for output in loaded.outputs if commands is loaded.submits[-1] else ():
                    output.encode_copy(encoder)
                # `finish` raises if the device is lost, where `submit` would abort the process.
                device.queue.submit([encoder.finish()])
            self._backend.device.map_for_reading([output.readback for output in loaded.outputs])
            return [output.download() for output in loaded.outputs]


def _padded(array: Array, multiple: int) -> Array:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    missing = -data.size % multiple
    return np.concatenate([data, np.zeros(missing, np.uint8)]) if missing else data

"""Running a region. Commands are encoded anew in each run, since wgpu cannot submit them twice."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from ort_core.provider import Event, Fail, InvalidArgument, RunState, Unsupported, current_run
from ort_dml.webgpu import transfers
from ort_dml.webgpu.arrays import WebGpuArray
from ort_dml.webgpu.device import encode_dispatches
from ort_dml.webgpu.frames import Frame
from ort_dml.webgpu.loaded import Loaded
from ort_dml.webgpu.plan import STATUS_BYTES, Failure, RegionPlan
from ort_dml.webgpu.provider import WebGpuProvider

_KEPT_FRAMES = 64
_PLAIN = RunState()


class Region:
    """It takes its symbols' sizes and then its inputs. It pickles as its plan."""

    fresh_outputs = True

    def __init__(self, provider: WebGpuProvider, plan: RegionPlan) -> None:
        self._provider, self.plan = provider, plan
        self._frames: dict[tuple[Any, ...], Frame] = {}
        self._overwrites = [
            (number, port.overwrites)
            for number, port in enumerate(plan.outputs)
            if port.overwrites is not None
        ]
        provider.check_size(plan.largest_weight)
        with provider.device.held():
            self._loaded = Loaded(provider, plan)

    def __reduce__(self) -> tuple[Any, ...]:
        return Region, (self._provider, self.plan)

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        plan, device, start = self.plan, self._provider.device, perf_counter()
        state, count = current_run() or _PLAIN, len(arguments) - len(plan.inputs)
        inputs = [
            x if type(x) is WebGpuArray and x.owner is device else np.asarray(x)
            for x in arguments[count:]
        ]
        shared = {
            output: x
            for output, source in self._overwrites
            if type(x := inputs[source]) is WebGpuArray and id(x) in state.overwritable
        }
        frame = self._frame(arguments[:count], inputs, shared)
        if any(x.shape != frame.output_shapes[number] for number, x in shared.items()):
            frame = self._frame(arguments[:count], inputs, shared := {})
        with device.held() as handle:
            if self._loaded.handle is not handle:  # the last one was lost
                self._loaded = Loaded(self._provider, plan)
            self._bind(frame, inputs, shared)
            outputs = self._read(frame, self._submit(frame, state), shared, state)
        if state.events is not None:
            state.events.append(
                Event(plan.names[-1], "DmlPartition", start, perf_counter() - start)
            )
        return outputs

    def _frame(self, sizes: Sequence[int], inputs: Sequence[Any], shared: dict[int, Any]) -> Frame:
        sizes = (*sizes, *[int(output in shared) for output, _ in self._overwrites])
        key = sizes, *[type(x) for x in inputs]
        if (frame := self._frames.get(key)) is None:
            if len(self._frames) >= _KEPT_FRAMES:
                self._frames.clear()
            frame = self._frames[key] = Frame.of(self.plan, sizes, self._provider)
        for port, x, shape in zip(self.plan.inputs, inputs, frame.input_shapes, strict=True):
            if x.shape != shape:
                raise Fail(f"{port.name!r} has the shape {list(x.shape)}, and not {list(shape)}")
        return frame

    def _bind(self, frame: Frame, inputs: Sequence[Any], shared: dict[int, Any]) -> None:
        loaded, given = self._loaded, {}
        for slot, x in enumerate(inputs, 1):
            if type(x) is WebGpuArray:
                x.check_alive()
                given[slot] = x.buffer
        for output, x in shared.items():
            given[1 + (self.plan.outputs[output].overwrites or 0)] = loaded.placeholder
            given[1 + len(inputs) + output] = x.buffer
        loaded.prepare(frame, given)
        on_host = [(loaded.memory[n], x) for n, x in enumerate(inputs, 1) if n not in given]
        transfers.write(loaded.handle, on_host)

    def _submit(self, frame: Frame, state: RunState) -> Any:
        """All but the last submit, whose encoder is returned."""
        loaded, handle = self._loaded, self._loaded.handle
        encoder = handle.create_command_encoder()
        encoder.clear_buffer(loaded.memory[0], 0, STATUS_BYTES)
        for submit, commands in zip(frame.submits, loaded.commands, strict=True):
            state.check_cancelled()
            if submit.first is not None:
                ((step, count),) = submit.steps
                span = struct.pack("<2I", submit.first, submit.first + count)
                handle.queue.write_buffer(
                    loaded.uniforms, self.plan.steps[step].uniform_offset, span
                )
            encode_dispatches(encoder, commands)
            if submit is not frame.submits[-1]:
                # `finish` raises if the device is lost, where `submit` would abort the process.
                handle.queue.submit([encoder.finish()])
                encoder = handle.create_command_encoder()
        return encoder

    def _read(
        self, frame: Frame, encoder: Any, shared: dict[int, Any], state: RunState
    ) -> tuple[Any, ...]:
        """The status and the outputs for the host come back in one buffer."""
        plan, loaded, device = self.plan, self._loaded, self._provider.device
        outputs, memory = dict(shared), loaded.memory[1 + len(plan.inputs) :]
        copies, end = {}, STATUS_BYTES
        for number, (port, shape) in enumerate(zip(plan.outputs, frame.output_shapes, strict=True)):
            if number in shared:
                continue
            size = -(-math.prod(shape) * port.dtype.itemsize // 16) * 16
            if port.name in state.on_device:
                kept = outputs[number] = WebGpuArray(device, shape, port.dtype)
                if size:
                    encoder.copy_buffer_to_buffer(memory[number], 0, kept.buffer, 0, size)
            else:
                copies[number], end = (end, size), end + size
        readback = loaded.readback(end)
        parts = [(memory[number], *place) for number, place in copies.items()]
        transfers.gather(encoder, readback, [(loaded.memory[0], 0, STATUS_BYTES), *parts])
        loaded.handle.queue.submit([encoder.finish()])
        with device.mapped(readback, end) as data:
            failure, node, value, size = struct.unpack_from("<IIqI", data)
            shapes, ports = frame.output_shapes, plan.outputs
            views = [
                np.ndarray(shapes[n], ports[n].dtype, data, at) for n, (at, _) in copies.items()
            ]
            outputs.update(zip(copies, transfers.copied(views), strict=True))
            del views  # which may not outlive the mapping
        if failure:
            raise _error(Failure(failure), plan.names[node], value, size)
        return tuple([outputs[number] for number in range(len(outputs))])


def _error(failure: Failure, name: str, value: int, size: int) -> Exception:
    if failure == Failure.EXPONENT:
        return Unsupported(f"node {name!r}: an integer's exponent is not whole")
    if failure == Failure.LENGTH:
        reason = f"a length of {value} is out of range for its past and a cache of {size} tokens"
    elif value == np.iinfo(np.int64).max:  # what an index of several parts becomes
        reason = "an index is out of bounds"
    else:
        reason = f"index {value} is out of bounds for an axis of size {size}"
    return InvalidArgument(f"node {name!r}, or one that was fused into it, failed: {reason}")

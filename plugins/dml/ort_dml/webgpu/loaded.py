"""A region's plan on one device: its pipelines, its memory and its bind groups."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from ort_dml.webgpu.frames import Frame
from ort_dml.webgpu.plan import GRID_WIDTH, RegionPlan
from ort_dml.webgpu.provider import WebGpuProvider

_SMALL_SLOTS = 1 << 8, 1 << 14, 1 << 17, 1 << 19, 1 << 21  # far apart, since growing binds anew


class Loaded:
    """Use it while the device is held. Slots only grow, so that most new shapes bind nothing."""

    def __init__(self, provider: WebGpuProvider, plan: RegionPlan) -> None:
        device = provider.device
        self._provider, self._plan, self.handle = provider, plan, device.handle
        self._pipelines = device.compiled(plan.steps)
        try:
            self._weights = [*map(provider.uploaded, plan.weights)]
        finally:
            device.flush()
        self.uniforms = device.buffer(4 * len(plan.uniforms), "UNIFORM|COPY_DST")
        self.placeholder = device.buffer(0)  # for an input whose buffer is bound as an output
        self._capacities = np.zeros(len(plan.slot_starts), np.int64)
        self._slots: list[Any] = []
        self._bindings: dict[int, tuple[list[Any], Any]] = {}
        self._frame: Frame | None = None
        self._readback: Any = None
        self.memory: list[Any] = []
        self.commands: list[list[tuple[Any, Any, int, int]]] = []

    def prepare(self, frame: Frame, given: Mapping[int, Any]) -> None:
        """Sets `memory`, and `commands` for each submit. `given` buffers take some slots' place."""
        is_new, self._frame = frame is not self._frame, None  # in case this is interrupted
        if is_new:
            needed = frame.slot_sizes.copy()
            needed[list(given)] = 0
            if not self._slots or (needed > self._capacities).any():
                self._grow(np.maximum(needed, self._capacities).tolist())
            if frame.uniforms.size:
                self.handle.queue.write_buffer(self.uniforms, 0, frame.uniforms)
        memory = [*self._slots, *self._weights]
        for slot, buffer in given.items():
            memory[slot] = buffer
        if is_moved := memory != self.memory:
            self._bindings = {
                number: bound
                for number, bound in self._bindings.items()
                if bound[0] == [memory[place] for place in self._plan.steps[number].bound]
            }
            self.memory = memory
        if is_new or is_moved:
            self.commands = [
                [self._command(*step) for step in submit.steps] for submit in frame.submits
            ]
        self._frame = frame

    def _grow(self, sizes: list[int]) -> None:
        capacities = list(map(_capacity, sizes))
        slots, taken = [], Counter[int]()
        for capacity in capacities:
            slots.append(self._provider.slot(capacity, taken[capacity]))
            taken[capacity] += 1
        self._slots, self._capacities = slots, np.array(capacities)

    def _command(self, number: int, groups: int) -> tuple[Any, Any, int, int]:
        pipeline = self._pipelines[number]
        if (bound := self._bindings.get(number)) is None:
            step = self._plan.steps[number]
            buffers = [self.memory[place] for place in step.bound]
            block = self.uniforms, step.uniform_offset, step.uniform_size
            group = self._provider.device.bind_group(pipeline, block, buffers)
            bound = self._bindings[number] = buffers, group
        width = groups if groups < GRID_WIDTH else GRID_WIDTH
        return pipeline.handle._internal, bound[1]._internal, width, -(-groups // GRID_WIDTH)

    def readback(self, size: int) -> Any:
        """A run that was interrupted may have left the last one waiting to be mapped."""
        last = self._readback
        if last is None or last.size < size or last.map_state != "unmapped":
            self._readback = self._provider.device.buffer(size + size // 4, "MAP_READ|COPY_DST")
        return self._readback


def _capacity(size: int) -> int:
    return next((small for small in _SMALL_SLOTS if size <= small), 1 << (size - 1).bit_length())

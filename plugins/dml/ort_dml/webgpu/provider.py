"""The provider's state for one session."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any
from weakref import WeakValueDictionary

from ort_core.provider import Node, Settings, Unsupported
from ort_dml.adapters import Adapter
from ort_dml.webgpu import tuning
from ort_dml.webgpu.device import adapters, device_for
from ort_dml.webgpu.weights import Weights, as_bytes

_MIB = 1 << 20


class WebGpuProvider:
    """All its regions share their weights and their working memory, which go when they do.

    Ask for memory while the device is held.
    """

    def __init__(self, adapter: Adapter, settings: Settings, disabled_passes: str) -> None:
        self.disabled_passes = disabled_passes
        self.adapter, self.settings, self.device = adapter, settings, device_for(adapter)
        self.device_id, self.tuning = adapters().index(adapter), tuning.tuning_for(adapter)
        self._memory: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()

    def check_size(self, size: int) -> None:
        if size > (limit := self.device.binding_limit):
            raise Unsupported(
                f"a tensor needs {size / _MIB:.1f} MiB, "
                f"and the adapter's binding limit is {limit / _MIB:.1f} MiB"
            )

    def refusal(self, node: Node) -> str | None:
        """Tensors that are known to be too large. Sample sizes would say nothing about that."""
        for value in () if node.is_op("Shape", "Size") else (*node.reads, *node.outputs):
            if value.has_shape and value.has_dtype:
                count = math.prod(dim if isinstance(dim, int) else 1 for dim in value.shape)
                width = max(value.dtype.itemsize, 4 * (value in node.outputs))
                try:
                    self.check_size(count * width)
                except Unsupported as error:
                    return str(error)
        return None

    def slot(self, size: int, number: int) -> Any:
        key = self.device.handle, size, number
        if (memory := self._memory.get(key)) is None:
            memory = self.device.buffer(min(size, self.device.binding_limit & -16))
            self._memory[key] = memory
        return memory

    def uploaded(self, weights: Weights) -> Any:
        key = self.device.handle, weights.key
        if (memory := self._memory.get(key)) is None:
            data = as_bytes(weights.packed())
            memory = self.device.buffer(data.size, "STORAGE|COPY_DST")
            self.device.handle.queue.write_buffer(memory, 0, data)
            memory.source = weights.source  # whose address is in the key
            self._memory[key] = memory
            if data.size > _MIB:
                self.device.flush()  # so that not all weights are staged at once
        return memory

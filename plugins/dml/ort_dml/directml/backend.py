"""Running schedules on DirectML: each is one compiled graph, in a command list that runs replay.

DirectML keeps the weights that it owns in a layout of its choice, but has a copy for each graph. So
a graph owns its weights only until another needs them, as for a second shape. From then on all bind
them from a pool.
"""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

from ort_core.provider import Array, DType, Unsupported
from ort_dml.adapters import Adapter
from ort_dml.directml.d3d12 import CommandList, Device, Heap, State
from ort_dml.directml.graphs import Graph
from ort_dml.directml.library import (
    ALLOW_HALF_PRECISION_COMPUTATION,
    DISABLE_META_COMMANDS,
    Dispatchable,
    Library,
)
from ort_dml.directml.memory import MAX_BYTES, Transfer, WorkingMemory
from ort_dml.directml.precision import allows_half_precision
from ort_dml.directml.weights import Weights
from ort_dml.operators import Operator
from ort_dml.options import DmlOptions
from ort_dml.schedule import Schedule
from ort_dml.tensors import Content

_WORTH_SHARING = 4096  # bytes


@dataclass(frozen=True)
class _Recording:
    """`kept` is all else that `commands` use."""

    commands: CommandList
    inputs: Transfer
    outputs: Transfer
    kept: object


@dataclass(eq=False)
class DirectMlRunner:
    """It has no `recording` once it has given up its weights, until it runs again."""

    backend: DirectMlBackend
    schedule: Schedule
    recording: _Recording | None

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        return self.backend.run(self, arrays)


class DirectMlBackend:
    def __init__(self, adapter: Adapter, options: DmlOptions) -> None:
        self.adapter, self._options, self._device = adapter, options, Device(adapter)
        self._library = Library(self._device, options.library_path)
        self._weights, self._memory = Weights(self._device), WorkingMemory(self._device)
        self._lock = threading.Lock()
        self._compiled: WeakValueDictionary[Hashable, Dispatchable] = WeakValueDictionary()
        self._owners: WeakValueDictionary[Content, DirectMlRunner] = WeakValueDictionary()

    def check_size(self, dtype: DType, count: int) -> None:
        if count * dtype.itemsize >= MAX_BYTES:
            raise Unsupported(
                f"a tensor needs {count * dtype.itemsize} bytes, and the limit is 4 GiB"
            )

    def refusal(self, operator: Operator) -> str | None:
        """DirectML itself knows which types and ranks its feature level has."""
        try:
            self._library.created(operator)
        except Unsupported as refusal:
            return str(refusal)
        return None

    def load(self, schedule: Schedule) -> DirectMlRunner:
        graph, runner = Graph.of(schedule), DirectMlRunner(self, schedule, None)
        large = [b.content for b in graph.inputs if b.content and b.byte_count >= _WORTH_SHARING]
        with self._lock:
            owners = {owner for content in large if (owner := self._owners.get(content))}
            for content, owner in list(self._owners.items()):
                if owner in owners:
                    owner.recording = None
                    del self._owners[content]
            owns = bool(large) and not owners and not any(c in self._weights for c in large)
            runner.recording = self._recorded(graph, owns)
            self._owners.update(dict.fromkeys(large if owns else (), runner))
        return runner

    def run(self, runner: DirectMlRunner, arrays: Sequence[Array]) -> list[Array]:
        schedule = runner.schedule
        with self._lock:
            runner.recording = runner.recording or self._recorded(Graph.of(schedule), owns=False)
            inputs, outputs = runner.recording.inputs, runner.recording.outputs
            places = (inputs.offsets.get(tensor.buffer) for tensor in schedule.inputs)
            pairs = zip(places, arrays, strict=True)
            inputs.on_host.write((at, array) for at, array in pairs if at is not None)
            self._device.run(runner.recording.commands)
            return outputs.on_host.read(
                (outputs.offsets[t.buffer], t.dtype, t.sizes) for t in schedule.outputs
            )

    def _recorded(self, graph: Graph, owns: bool) -> _Recording:
        compiled = self._owning(graph) if owns else None
        pooled = {} if compiled else self._weights.pooled(graph.inputs)
        compiled = compiled or self._borrowing(graph)
        inputs = self._memory.transfer((b for b in graph.inputs if not b.content), Heap.UPLOAD)
        outputs = self._memory.transfer(graph.outputs, Heap.READBACK)
        commands = self._device.command_list()
        if inputs.size:
            commands.copy(inputs.on_host, inputs.on_device, inputs.size)
            commands.transition(inputs.on_device, State.COPY_DEST, State.UNORDERED_ACCESS)
        kept = self._library.record(
            commands,
            compiled,
            [pooled.get(b.content) if b.content else inputs.region(b) for b in graph.inputs],
            [outputs.region(buffer) for buffer in graph.outputs],
            self._memory.temporary(compiled.temporary_size),
        )
        commands.transition(outputs.on_device, State.UNORDERED_ACCESS, State.COPY_SOURCE)
        commands.copy(outputs.on_device, outputs.on_host, outputs.size)
        commands.close()
        return _Recording(commands, inputs, outputs, kept)

    def _owning(self, graph: Graph) -> Dispatchable | None:
        """None if the weights are too many for its one persistent resource."""
        if sum(buffer.byte_count for buffer in graph.inputs if buffer.content) >= MAX_BYTES:
            return None
        compiled = self._library.compiled(graph, self._flags(graph), owns_constants=True)
        if compiled.persistent_size >= MAX_BYTES:
            return None
        staged = self._weights.staged(graph.inputs)
        owned = [staged[b.content] if b.content else None for b in graph.inputs]
        return self._library.initialized(compiled, owned)

    def _borrowing(self, graph: Graph) -> Dispatchable:
        """Equal graphs, such as a model's layers between nodes on the CPU, are compiled once."""
        if (compiled := self._compiled.get(key := graph.signature())) is None:
            compiled = self._library.compiled(graph, self._flags(graph), owns_constants=False)
            compiled = self._compiled[key] = self._library.initialized(compiled, ())
        return compiled

    def _flags(self, graph: Graph) -> int:
        is_half = allows_half_precision(graph.nodes, self._options.allow_half_precision_sums)
        return (
            ALLOW_HALF_PRECISION_COMPUTATION * is_half
            | DISABLE_META_COMMANDS * self._options.disable_metacommands
        )

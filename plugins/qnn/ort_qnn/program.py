"""Running a compiled graph, with the work that stays on the host."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from ort_core.provider import Array, Event, RunState, current_run
from ort_qnn.binding import abi
from ort_qnn.binding.binaries import read_contents
from ort_qnn.binding.graphs import QnnContext, QnnGraph
from ort_qnn.binding.library import QnnError
from ort_qnn.guards import Guards
from ort_qnn.network.draws import Draw
from ort_qnn.network.dtypes import SMALLEST_NORMAL
from ort_qnn.options import LOWEST_PRIORITY, RunSettings
from ort_qnn.provider import QnnProvider

HostStep = Callable[[Array], Array]


@dataclass(frozen=True)
class Feed:
    """How an input of the graph comes from the program's input at `position`."""

    position: int
    prepare: HostStep | None = None

    def array(self, inputs: Sequence[Array]) -> Array:
        return self.prepare(inputs[self.position]) if self.prepare else inputs[self.position]


class QnnProgram:
    fresh_outputs = True

    def __init__(
        self,
        provider: QnnProvider,
        graph: QnnGraph,
        guards: Guards,
        feeds: Sequence[Feed | Draw],
        finishers: Sequence[HostStep | None] = (),
    ) -> None:
        self.provider, self.graph, self.guards = provider, graph, guards
        self.context_name, self.feeds, self.finishers = graph.name, feeds, finishers
        self.notes: dict[str, str] = {}

    @property
    def may_refuse(self) -> bool:
        """Only then is the partition's graph kept, for the next provider."""
        takes_int64 = any(port.dtype == np.int64 for port in self.graph.inputs)
        return self.provider.can_fall_back and (takes_int64 or self.guards.may_refuse)

    def __reduce__(self) -> tuple[Any, ...]:
        graph = self.graph
        saved = _SavedProgram(
            graph.name,
            np.frombuffer(graph.context.binary(), np.uint8),
            {port.name: port.shape for port in graph.inputs},
            {port.name: port.shape for port in graph.outputs},
            self.guards,
            self.feeds,
            self.finishers,
        )
        return _restored, (self.provider, saved)

    def __call__(self, *inputs: Array) -> tuple[Array, ...]:
        arrays = [feed() if isinstance(feed, Draw) else feed.array(inputs) for feed in self.feeds]
        (arrays, sizes), run = self.guards.admitted(self.graph.inputs, arrays), current_run()
        results = self._execute(arrays) if run is None else self._execute_as_asked(arrays, run)
        for result in results:
            if self.provider.is_htp and result.dtype == np.float32:
                _clear_stray_bit(result)
        results = self.guards.checked(self.graph.outputs, results, sizes)
        for index, finish in enumerate(self.finishers):
            if finish:
                results[index] = finish(results[index])
        return tuple(results)

    def _execute(self, arrays: list[Array], priority: int | None = None) -> list[Array]:
        """If the NPU has restarted, the run is tried once more."""
        priority = self.provider.options.qnn_context_priority if priority is None else priority
        try:
            return self._execute_once(arrays, priority)
        except QnnError as error:
            if error.code not in abi.RESTARTED:
                raise
        self.provider.power.repeat()
        try:
            return self._execute_once(arrays, priority)
        except QnnError as error:
            raise QnnError(
                f"the NPU restarted, and has not recovered: {error}", error.code
            ) from None

    def _execute_once(self, arrays: list[Array], priority: int) -> list[Array]:
        if (profiler := self.provider.profiler) is None:
            return self.graph.execute(arrays, priority)
        with profiler.measuring(self.context_name, "execute") as profile:
            return self.graph.execute(arrays, priority, profile)

    def _execute_as_asked(self, arrays: list[Array], run: RunState) -> list[Array]:
        asked, power, start = RunSettings.parse(run.config), self.provider.power, perf_counter()
        power.set(asked.mode, asked.rpc_control_latency)
        try:
            return self._execute(arrays, LOWEST_PRIORITY if asked.is_efficient else None)
        finally:
            power.set(asked.mode_after)
            if run.events is not None:
                run.events.append(
                    Event(self.context_name, "QNNGraph", start, perf_counter() - start)
                )


def _clear_stray_bit(result: Array) -> None:
    """As it widens a 16-bit float, the HTP sets the lowest bit: 1 comes out as 1.0000001."""
    floats = result.reshape(-1)
    bits = floats.view(np.uint32)
    added = bits.astype(np.uint16) & 0x1FFF  # the 13 bits that widening adds
    bits -= added == 1
    if (others := added > 1).any():  # in a subnormal number, that bit is worth 2 ** -37
        at = np.flatnonzero(others & (abs(floats) < SMALLEST_NORMAL))
        narrow = floats[at].astype(np.float16)
        excess = abs(floats[at] - narrow)  # in a 0, the HTP may go on to scale that bit
        floats[at] = np.where((excess == 2.0**-37) | (excess < 2.0**-126), narrow, floats[at])


@dataclass(frozen=True)
class _SavedProgram:
    """For the start-up cache: a binary, with the host's work that a context has no place for."""

    name: str
    binary: Array
    input_shapes: Mapping[str, tuple[int, ...]]
    output_shapes: Mapping[str, tuple[int, ...]]
    guards: Guards
    feeds: Sequence[Feed | Draw]
    finishers: Sequence[HostStep | None]


def _restored(provider: QnnProvider, saved: _SavedProgram) -> QnnProgram:
    ports = read_contents(provider.backend.library.path.parent, saved.binary).graphs[saved.name]
    graph = QnnContext(provider.backend, provider.options, saved.binary).retrieve(
        saved.name,
        [replace(ports.inputs[name], shape=shape) for name, shape in saved.input_shapes.items()],
        [replace(ports.outputs[name], shape=shape) for name, shape in saved.output_shapes.items()],
    )
    return QnnProgram(provider, graph, saved.guards, saved.feeds, saved.finishers)

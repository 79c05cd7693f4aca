"""Running a compiled graph, with the work that stays on the host."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from ort_core.provider import Array, Event, InvalidArgument, RunState, current_run
from ort_qnn.binding.binaries import read_contents
from ort_qnn.binding.graphs import QnnContext, QnnGraph
from ort_qnn.network.ops import Network
from ort_qnn.options import RunSettings
from ort_qnn.provider import QnnProvider

HostStep = Callable[[Array], Array]


@dataclass(frozen=True)
class Feed:
    """How an input of the graph comes from the program's input at `position`."""

    position: int
    prepare: HostStep | None = None


@dataclass(frozen=True)
class RangeCheck:
    """Passes integers from `-limit` to `limit - 1`. The device checks nothing."""

    name: str
    limit: int = 2**31

    def __call__(self, array: Array) -> Array:
        low, high = int(array.min()), int(array.max())
        if low < -self.limit or high >= self.limit:
            raise InvalidArgument(
                f"{self.name!r} holds {low if low < -self.limit else high}, and on QNN its values "
                f"must lie in [{-self.limit}, {self.limit - 1}]"
            )
        return array


class QnnProgram:
    """`network` is kept only for writing a context. `context_name` is the QNN graph's name."""

    fresh_outputs = True

    def __init__(
        self,
        provider: QnnProvider,
        name: str,
        graph: QnnGraph,
        feeds: Sequence[Feed],
        finishers: Sequence[HostStep | None] = (),
        network: Network | None = None,
    ) -> None:
        self.provider, self.context_name, self.graph, self.network = provider, name, graph, network
        self.notes: dict[str, str] = {}
        self.feeds, self.finishers = feeds, finishers

    def __reduce__(self) -> tuple[Any, ...]:
        graph = self.graph
        saved = _SavedProgram(
            self.context_name,
            np.frombuffer(graph.context.binary(), np.uint8),
            {port.name: port.shape for port in graph.inputs},
            {port.name: port.shape for port in graph.outputs},
            self.feeds,
            self.finishers,
        )
        return _restored, (self.provider, saved)

    def __call__(self, *inputs: Array) -> tuple[Array, ...]:
        arrays = [
            feed.prepare(inputs[feed.position]) if feed.prepare else inputs[feed.position]
            for feed in self.feeds
        ]
        run = current_run()
        results = self._execute(arrays) if run is None else self._execute_as_asked(arrays, run)
        for index, finish in enumerate(self.finishers):
            if finish:
                results[index] = finish(results[index])
        return tuple(results)

    def _execute(self, arrays: list[Array]) -> list[Array]:
        if self.provider.profiler is None:
            return self.graph.execute(arrays)
        with self.provider.profiler.measuring(self.context_name, "execute") as profile:
            return self.graph.execute(arrays, profile)

    def _execute_as_asked(self, arrays: list[Array], run: RunState) -> list[Array]:
        asked, power, start = RunSettings.parse(run.config), self.provider.power, perf_counter()
        power.set(asked.mode, asked.rpc_control_latency)
        try:
            return self._execute(arrays)
        finally:
            power.set(asked.mode_after)
            if run.events is not None:
                run.events.append(
                    Event(self.context_name, "QNNGraph", start, perf_counter() - start)
                )


@dataclass(frozen=True)
class _SavedProgram:
    """For the start-up cache: a binary, with the host's work that a context has no place for."""

    name: str
    binary: Array
    input_shapes: Mapping[str, tuple[int, ...]]
    output_shapes: Mapping[str, tuple[int, ...]]
    feeds: Sequence[Feed]
    finishers: Sequence[HostStep | None]


def _restored(provider: QnnProvider, saved: _SavedProgram) -> QnnProgram:
    ports = read_contents(provider.backend.library.path.parent, saved.binary).graphs[saved.name]
    graph = QnnContext(provider.backend, provider.options, saved.binary).retrieve(
        saved.name,
        [replace(ports.inputs[name], shape=shape) for name, shape in saved.input_shapes.items()],
        [replace(ports.outputs[name], shape=shape) for name, shape in saved.output_shapes.items()],
    )
    return QnnProgram(provider, saved.name, graph, saved.feeds, saved.finishers)

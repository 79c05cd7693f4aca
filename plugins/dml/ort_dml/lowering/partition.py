"""Compiling a partition for one set of shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from ort_core.provider import (
    Array,
    DType,
    Event,
    Graph,
    InvalidArgument,
    Partition,
    Unsupported,
    Value,
    current_run,
)
from ort_dml.backend import Backend, Runner
from ort_dml.lowering.emitter import Emitter, IndexCheck
from ort_dml.lowering.fusion import fused
from ort_dml.lowering.schedule import Schedule
from ort_dml.lowering.steps import tensor_for
from ort_dml.tensors import Tensor


class PartitionCompiler:
    """Keeps one buffer for each weight of `graph`, so that all shapes share its upload."""

    def __init__(self, backend: Backend, graph: Graph) -> None:
        self._backend = backend
        weights = (v for node in graph.nodes for v in node.reads if v.constant is not None)
        self._weights = {value: tensor_for(value) for value in weights}

    def __call__(self, partition: Partition) -> DeviceProgram:
        graph, emitter = partition.graph, Emitter(self._backend.prefers_channels_last)
        inputs = [tensor_for(value) for value in graph.inputs]
        tensors: dict[Value, Tensor] = self._weights | dict(zip(graph.inputs, inputs, strict=True))
        for unit, step in zip(partition.units, partition.built, strict=True):
            try:
                step(emitter, tensors)
            except Unsupported as refusal:
                raise Unsupported(f"{unit.node}: {refusal}") from None
        outputs: list[Tensor] = []
        for tensor in (tensors[value] for value in graph.outputs):
            is_own = tensor.buffer.computed and all(tensor.buffer is not o.buffer for o in outputs)
            outputs.append(tensor if is_own and tensor.is_dense() else emitter.copy(tensor))
        operators = fused(emitter.operators, outputs, lambda op: not self._backend.refusal(op))
        schedule = Schedule(tuple(inputs), tuple(outputs), tuple(operators))
        for operator in schedule.operators:
            for buffer in (tensor.buffer for tensor in (*operator.reads, *operator.writes)):
                self._backend.check_size(buffer.dtype, buffer.count, buffer.computed)
        positions = {tensor.buffer: index for index, tensor in enumerate(inputs)}
        checks = emitter.index_checks
        for check in checks:
            if check.indices.is_constant and (problem := check.problem(check.indices.array())):
                raise Unsupported(f"node {check.node_name!r}: {problem}")
        return DeviceProgram(
            self._backend.compile(schedule),
            tuple(value.dtype for value in graph.outputs),
            tuple(
                (positions[c.indices.buffer], c) for c in checks if c.indices.buffer in positions
            ),
            graph.nodes[-1].name,
        )


@dataclass(frozen=True)
class DeviceProgram:
    """Each of `index_checks` comes with the position of the input that holds its indices."""

    run: Runner
    dtypes: tuple[DType, ...]
    index_checks: tuple[tuple[int, IndexCheck], ...]
    name: str

    def __call__(self, *arrays: Array) -> tuple[Array, ...]:
        for position, check in self.index_checks:
            _check_indices(check, check.indices.view_of(arrays[position]))
        state, start = current_run(), perf_counter()
        if state is not None:
            state.check_cancelled()
        results = self._converted(self.run(arrays))
        if state is not None and state.events is not None:
            state.events.append(Event(self.name, "DmlPartition", start, perf_counter() - start))
        return results

    def _converted(self, results: Sequence[Array]) -> tuple[Array, ...]:
        pairs = zip(results, self.dtypes, strict=True)
        with np.errstate(over="ignore"):
            return tuple(array.astype(dtype, copy=False) for array, dtype in pairs)


def _check_indices(check: IndexCheck, indices: Array) -> None:
    if problem := check.problem(indices):
        raise InvalidArgument(f"node {check.node_name!r} failed: {problem}")

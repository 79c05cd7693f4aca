"""Compiling a partition for one set of shapes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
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
from ort_dml.tensors import Buffer, Tensor

LocatedChecks = tuple[tuple[int, IndexCheck], ...]
"""Each check, with the position of the array that holds its indices."""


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
        checks = emitter.index_checks
        for check in checks:
            if check.indices.is_constant and (problem := check.problem(check.indices.array())):
                raise Unsupported(f"node {check.node_name!r}: {problem}")
        read_back = dict.fromkeys(c.indices.buffer for c in checks if c.indices.buffer.computed)
        outputs += [emitter.copy(Tensor.dense(buffer, [buffer.count])) for buffer in read_back]
        operators = fused(emitter.operators, outputs, lambda op: not self._backend.refusal(op))
        schedule = Schedule(tuple(inputs), tuple(outputs), tuple(operators))
        for operator in schedule.operators:
            for buffer in (tensor.buffer for tensor in (*operator.reads, *operator.writes)):
                self._backend.check_size(buffer.dtype, buffer.count, buffer.computed)
        return DeviceProgram(
            self._backend.compile(schedule),
            tuple(value.dtype for value in graph.outputs),
            _located(checks, (tensor.buffer for tensor in inputs)),
            _located(checks, read_back),
            graph.nodes[-1].name,
        )


@dataclass(frozen=True)
class DeviceProgram:
    """Indices that the device computes come back after the outputs, to be checked on the host."""

    run: Runner
    dtypes: tuple[DType, ...]
    input_checks: LocatedChecks
    result_checks: LocatedChecks
    name: str

    def __call__(self, *arrays: Array) -> tuple[Array, ...]:
        _check_indices(self.input_checks, arrays)
        state, start = current_run(), perf_counter()
        if state is not None:
            state.check_cancelled()
        results, count = self.run(arrays), len(self.dtypes)
        _check_indices(self.result_checks, results[count:])
        outputs = self._converted(results[:count])
        if state is not None and state.events is not None:
            state.events.append(Event(self.name, "DmlPartition", start, perf_counter() - start))
        return outputs

    def _converted(self, results: Sequence[Array]) -> tuple[Array, ...]:
        pairs = zip(results, self.dtypes, strict=True)
        with np.errstate(over="ignore"):
            return tuple(array.astype(dtype, copy=False) for array, dtype in pairs)


def _located(checks: Sequence[IndexCheck], buffers: Iterable[Buffer]) -> LocatedChecks:
    positions = {buffer: position for position, buffer in enumerate(buffers)}
    return tuple((positions[c.indices.buffer], c) for c in checks if c.indices.buffer in positions)


def _check_indices(checks: LocatedChecks, arrays: Sequence[Array]) -> None:
    for position, check in checks:
        if problem := check.problem(check.indices.view_of(arrays[position])):
            raise InvalidArgument(f"node {check.node_name!r} failed: {problem}")

"""Compiling a partition for one set of shapes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from ort_core.provider import Partition, Unsupported
from ort_dml.backend import Provider
from ort_dml.checks import Check
from ort_dml.listing import format_schedule
from ort_dml.lowering.emitter import Emitter
from ort_dml.lowering.fusion import fused
from ort_dml.lowering.steps import tensor_for
from ort_dml.program import DeviceProgram, LocatedChecks, Lowered
from ort_dml.schedule import Schedule
from ort_dml.tensors import Buffer, Tensor


@np.errstate(all="ignore")
def compile_fixed(partition: Partition) -> DeviceProgram:
    provider: Provider = partition.context.provider
    graph, backend = partition.graph, provider.backend
    emitter = Emitter(backend)
    inputs = [tensor_for(value) for value in graph.inputs]
    outputs = _emitted(partition, emitter, inputs)
    checks = emitter.checks
    read_back = dict.fromkeys(c.tensor.buffer for c in checks if c.tensor.buffer.computed)
    outputs += [emitter.copy(Tensor.dense(buffer, [buffer.count])) for buffer in read_back]
    operators = fused(emitter.operators, outputs, backend)
    for buffer in (tensor.buffer for op in operators for tensor in (*op.reads, *op.writes)):
        backend.check_size(buffer.dtype, buffer.count)
    schedule = Schedule(tuple(inputs), tuple(outputs), tuple(operators))
    for stage in ("plan", "source"):
        partition.context.dump(stage, lambda: format_schedule(schedule))
    lowered = Lowered(
        graph.nodes[-1].name,
        schedule,
        tuple(value.dtype for value in graph.outputs),
        _located(checks, (tensor.buffer for tensor in inputs)),
        _located(checks, read_back),
    )
    return DeviceProgram(provider, lowered)


def _emitted(partition: Partition, emitter: Emitter, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The outputs, each row-major in a computed buffer of its own."""
    tensors = dict(zip(partition.graph.inputs, inputs, strict=True))
    for unit, step in zip(partition.units, partition.built, strict=True):
        try:
            step(emitter, tensors)
        except Unsupported as refusal:
            raise Unsupported(f"{unit.node}: {refusal}") from None
    outputs: list[Tensor] = []
    for tensor in (tensors[value] for value in partition.graph.outputs):
        is_own = tensor.buffer.computed and all(tensor.buffer is not o.buffer for o in outputs)
        outputs.append(tensor if is_own and tensor.is_dense() else emitter.copy(tensor))
    return outputs


def _located(checks: Sequence[Check], buffers: Iterable[Buffer]) -> LocatedChecks:
    positions = {buffer: position for position, buffer in enumerate(buffers)}
    return tuple((positions[c.tensor.buffer], c) for c in checks if c.tensor.buffer in positions)

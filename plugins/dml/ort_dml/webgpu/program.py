"""The program for a partition: one for all shapes, with programs for single shapes behind it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ort_core.provider import (
    BuildContext,
    DeviceArray,
    Fail,
    KernelSequence,
    Partition,
    Program,
    Unit,
    Unsupported,
    current_run,
)
from ort_core.provider.per_shape import ON_HOST, FixedShapes, PerShapeProgram
from ort_core.provider.shapes import DimFunction
from ort_dml.webgpu.arrays import DEVICE_TYPE


@dataclass(frozen=True)
class Variant:
    """A compiled graph. It is right for the sizes of `axes` at which the first `equalities` of
    `guards` are 0 and the rest at least 0. `steps` takes those sizes and then the inputs.
    """

    axes: tuple[tuple[int, int], ...]
    guards: DimFunction
    equalities: int
    steps: KernelSequence

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        sizes = [inputs[number].shape[axis] for number, axis in self.axes]
        slacks = self.guards(*sizes)
        if any(slacks[: self.equalities]) or min(slacks, default=0) < 0:
            raise Unsupported("free sizes that meet are not equal")
        try:
            return self.steps.run(*sizes, *inputs)
        except Fail as error:
            if isinstance(error.__cause__, Unsupported):  # a region's, which the sequence wrapped
                raise error.__cause__ from None
            raise


class WebGpuProgram:
    """A run that `general` refuses goes to `per_shape`, which may hand it to the next provider."""

    def __init__(
        self, general: Variant | None, per_shape: PerShapeProgram, device: tuple[str, int]
    ) -> None:
        self._general, self._per_shape, self.device = general, per_shape, device
        self.graph = per_shape.graph
        self.notes = {} if general else per_shape.notes

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        if self._general is not None:
            try:
                outputs = self._general(*inputs)
            except Unsupported:
                pass
            else:
                return outputs if self._general.steps.fresh_outputs else _own(outputs, inputs)
        return self._per_shape(*map(np.asarray, inputs))


def _own(outputs: tuple[Any, ...], inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """A value on the device that only passes through is not handed back as it is."""
    state = current_run()
    given = {id(x) for x in inputs if isinstance(x, DeviceArray)}
    given -= state.overwritable if state else set()
    return tuple(x.numpy() if id(x) in given else x for x in outputs)


def _compile(partition: Partition) -> Variant:
    from ort_dml.webgpu.compiler import compile_graph  # a warm start needs none of the compiler

    return compile_graph(partition)


def _untried(unit: Unit, context: BuildContext) -> None:
    from ort_dml.webgpu.compiler import untried

    untried(unit, context)


@dataclass(frozen=True)
class _AnyShapes(FixedShapes):
    """Nodes are claimed and grouped as for fixed shapes, so that any run can fall back on those."""

    def compile(self, partition: Partition) -> Program:
        general, graph, context = None, partition.graph, partition.context
        with suppress(Unsupported):
            general = _compile(partition)
        pairs = zip(partition.units, partition.built, strict=True)
        on_host = [unit.node.name for unit, built in pairs if built is ON_HOST]
        fixed = general if general and not general.axes else None
        per_shape = PerShapeProgram(graph, on_host, context, _compile, fixed=fixed)
        device = DEVICE_TYPE, context.provider.device_id
        return WebGpuProgram(general, per_shape, device)


any_shapes = _AnyShapes(_compile, pickles=True, undecided=_untried)

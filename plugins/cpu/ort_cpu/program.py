"""The cpu provider's program: it picks what to run for the shapes that it is given."""

from __future__ import annotations

import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ort_core.provider import Array, BuildContext, Graph, KernelSequence, Program, detached
from ort_core.provider.shapes import DimFunction
from ort_cpu.runtime.region import Frame, Region, shape_of

_MAX_SHAPES = 256


@dataclass(frozen=True)
class OnlyRegion:
    """A region that is the whole program, and the positions of its symbols and its inputs."""

    region: Region
    symbols: tuple[int, ...]
    inputs: tuple[int, ...]

    def bind(self, sizes: Sequence[int], shapes: Sequence[Any], inputs: Sequence[Any]) -> Program:
        frame = self.region.frame([sizes[position] for position in self.symbols])
        if [*map(shapes.__getitem__, self.inputs)] != frame.input_shapes:
            self.region.refuse_shapes(frame, [inputs[position] for position in self.inputs])
        takes_all = self.inputs == tuple(range(len(inputs)))
        return partial(self.region.run if takes_all else self._run_on_some, frame)

    def _run_on_some(self, frame: Frame, *inputs: Array) -> tuple[Array, ...]:
        return self.region.run(frame, *[inputs[position] for position in self.inputs])


@dataclass(frozen=True)
class Variant:
    """A compiled graph. It is right for the sizes of `axes` at which the first `equalities` of
    `guards` are 0 and the rest at least 0. `steps` takes those sizes and then the inputs.
    """

    axes: tuple[tuple[int, int], ...]
    guards: DimFunction
    equalities: int
    steps: KernelSequence
    only_region: OnlyRegion | None

    def bind(self, shapes: Sequence[Any], inputs: Sequence[Any]) -> Program | None:
        sizes = [shapes[number][axis] for number, axis in self.axes]
        slacks = self.guards(*sizes)
        if any(slacks[: self.equalities]) or min(slacks, default=0) < 0:
            return None
        if self.only_region:
            return self.only_region.bind(sizes, shapes, inputs)
        return partial(self.steps.run, *sizes)


class CpuProgram:
    """It is compiled for the usual case, in which free axes that meet are equal. The first run that
    broadcasts along such an axis compiles the general case.
    """

    def __init__(self, graph: Graph, context: BuildContext, foreign: Collection[str]) -> None:
        self.graph, self._context, self._foreign = graph, context, foreign
        self._usual, self.notes = self._compile(speculative=True)
        self._general: Variant | None = None
        self.fresh_outputs = self._usual.steps.fresh_outputs
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_bound", "_lock")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._bound: dict[tuple[Any, ...], Program] = {}
        self._lock = threading.Lock()

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        try:
            shapes = (*map(shape_of, inputs),)
        except AttributeError:  # a sequence, a map or an empty optional
            shapes = tuple([getattr(value, "shape", None) for value in inputs])
        return (self._bound.get(shapes) or self._bind(shapes, inputs))(*inputs)

    def _bind(self, shapes: tuple[Any, ...], inputs: Sequence[Any]) -> Program:
        bound = self._usual.bind(shapes, inputs) or self._bind_general(shapes, inputs)
        if len(self._bound) >= _MAX_SHAPES:
            self._bound.clear()
        self._bound[shapes] = bound
        return bound

    def _bind_general(self, shapes: tuple[Any, ...], inputs: Sequence[Any]) -> Program:
        with self._lock:
            self._general = self._general or self._compile(speculative=False)[0]
        bound = self._general.bind(shapes, inputs)
        assert bound is not None
        return lambda *inputs: tuple(detached(bound(*inputs), inputs))

    def _compile(self, speculative: bool) -> tuple[Variant, dict[str, str]]:
        from ort_cpu.compiler import Compiler  # a warm start needs none of the compiler

        return Compiler(self.graph, self._context, self._foreign).variant(speculative)

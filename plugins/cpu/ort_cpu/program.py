"""The cpu provider's program: it picks what to run for the shapes that it is given."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

from ort_core.provider import BuildContext, Graph, Program, compiling, detached
from ort_cpu.runtime.region import Frame, Region, shape_of
from ort_cpu.runtime.variant import Variant

_MAX_SHAPES = 256


class CpuProgram:
    """It is compiled for the usual case, in which free axes that meet are equal. The first run that
    broadcasts along such an axis compiles the general case.
    """

    def __init__(self, graph: Graph, context: BuildContext, foreign: Collection[str]) -> None:
        self.graph, self._context, self._foreign = graph, context, foreign
        self._twin: Callable[[], CpuProgram] | None = None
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

    def release_graph(self, twin: Callable[[], CpuProgram]) -> None:
        self._twin = twin
        del self.graph, self._context

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        try:
            shapes = (*map(shape_of, inputs),)
        except AttributeError:  # a sequence, a map or an empty optional
            shapes = tuple([getattr(value, "shape", None) for value in inputs])
        return (self._bound.get(shapes) or self._bind(shapes, inputs))(*inputs)

    def only_region(self, inputs: Sequence[Any]) -> tuple[Region, Frame, Sequence[int]] | None:
        """If these inputs need just one region: it, its frame, and the inputs that it reads."""
        shapes, only = [getattr(value, "shape", None) for value in inputs], self._usual.only_region
        if only is None or (sizes := self._usual.sizes(shapes)) is None:
            return None
        return only.region, only.frame(sizes, shapes, inputs), only.inputs

    def _bind(self, shapes: tuple[Any, ...], inputs: Sequence[Any]) -> Program:
        bound = self._usual.bind(shapes, inputs) or self._bind_general(shapes, inputs)
        if len(self._bound) >= _MAX_SHAPES:
            self._bound.clear()
        self._bound[shapes] = bound
        return bound

    def _bind_general(self, shapes: tuple[Any, ...], inputs: Sequence[Any]) -> Program:
        with compiling(), self._lock:
            if self._general is None:
                whole = self._twin() if self._twin else self
                self._general, _ = whole._compile(speculative=False)
        bound = self._general.bind(shapes, inputs)
        assert bound is not None
        return lambda *inputs: tuple(detached(bound(*inputs), inputs))

    def _compile(self, speculative: bool) -> tuple[Variant, dict[str, str]]:
        from ort_cpu.compiler import Compiler  # a warm start needs none of the compiler

        return Compiler(self.graph, self._context, self._foreign).variant(speculative)

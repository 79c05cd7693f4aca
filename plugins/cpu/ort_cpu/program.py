"""The cpu provider's program: it picks what to run for the shapes that it is given."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ort_core.provider import Formula, Kernel, Partition, compiling, detached
from ort_core.provider.shapes import TooComplex
from ort_cpu.array_program import ArrayProgram, array_tier_note
from ort_cpu.codegen.loader import Unloadable
from ort_cpu.runtime.region import Frame, Region, shape_of
from ort_cpu.runtime.variant import Bound, Variant

_MAX_SHAPES = 256
_FOR_COMPILING = "graph", "_context", "_units"  # with the weights as the model has them


class CpuProgram:
    """It is compiled for the usual case, in which free axes that meet are equal. The first run that
    broadcasts along such an axis compiles the general case.
    """

    def __init__(self, partition: Partition) -> None:
        self.graph, self._context = partition.graph, partition.context
        self._units = partition.units
        self._extensions = {
            unit.node.name: kernel
            for unit, kernel in zip(partition.units, partition.built, strict=True)
            if unit.members != (unit.node,) or not _is_own(kernel)
        }
        self._twin: Callable[[], CpuProgram] | None = None
        self._usual, reasons = self._compile(speculative=True)
        self.notes = {
            node.name: array_tier_note(why) if (why := reasons.get(unit.node.name)) else "generated"
            for unit in self._units
            for node in unit.members
        }
        self._general: Variant | ArrayProgram | None = None
        self.fresh_outputs = self._usual.steps.fresh_outputs
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        left_out = ("_bound", "_lock", *(() if self._usual.is_guarded else _FOR_COMPILING))
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._bound: dict[tuple[Any, ...], Bound] = {}
        self._lock = threading.Lock()

    def release_graph(self, twin: Callable[[], CpuProgram]) -> None:
        self._twin = twin
        for name in _FOR_COMPILING:
            delattr(self, name)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        try:
            shapes = (*map(shape_of, inputs),)
        except AttributeError:  # a sequence, a map or an empty optional
            shapes = tuple([getattr(value, "shape", None) for value in inputs])
        return (self._bound.get(shapes) or self._bind(shapes, inputs))(inputs)

    def only_region(self, inputs: Sequence[Any]) -> tuple[Region, Frame, Sequence[int]] | None:
        """If these inputs need just one region: it, its frame, and the inputs that it reads."""
        shapes, only = [getattr(value, "shape", None) for value in inputs], self._usual.only_region
        if only is None or (sizes := self._usual.sizes(shapes)) is None:
            return None
        return only.region, only.frame(sizes, shapes, inputs), only.inputs

    def _bind(self, shapes: tuple[Any, ...], inputs: Sequence[Any]) -> Bound:
        bound = self._usual.bind(shapes, inputs) or self._bind_general(shapes, inputs)
        if len(self._bound) >= _MAX_SHAPES:
            self._bound.clear()
        self._bound[shapes] = bound
        return bound

    def _bind_general(self, shapes: tuple[Any, ...], inputs: Sequence[Any]) -> Bound:
        with compiling(), self._lock:
            if self._general is None:
                whole = self._twin() if self._twin else self
                self._general = whole._compile_general()
        general = self._general
        if isinstance(general, ArrayProgram):
            return lambda inputs: tuple(detached(general(*inputs), inputs))
        bound = general.bind(shapes, inputs)
        assert bound is not None
        return lambda inputs: tuple(detached(bound(inputs), inputs))

    def _compile_general(self) -> Variant | ArrayProgram:
        try:
            return self._compile(speculative=False)[0]
        except (TooComplex, Unloadable) as obstacle:
            built = tuple(map(self._context.build, self._units))
            partition = Partition(self.graph, self._units, built, self._context)
            return ArrayProgram(partition, str(obstacle))

    def _compile(self, speculative: bool) -> tuple[Variant, dict[str, str]]:
        from ort_cpu.compiler import Compiler  # a warm start needs none of the compiler

        compiler = Compiler(self.graph, self._units, self._context, self._extensions)
        return compiler.variant(speculative)


def _is_own(kernel: Kernel) -> bool:
    """Whether a translation may stand in for it."""
    if isinstance(kernel, Formula):
        kernel = kernel.function
    function = kernel.func if isinstance(kernel, partial) else kernel
    return getattr(function, "__module__", "").startswith(("ort_cpu.", "ort_core.expressions."))

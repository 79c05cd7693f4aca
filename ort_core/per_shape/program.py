"""A program for each set of shapes that a partition's runs have."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ort_core.errors import Fail, Unsupported
from ort_core.execution.compiling import compiling
from ort_core.execution.sequence import Program
from ort_core.graph.dims import symbols_of
from ort_core.graph.nodes import Graph, Value
from ort_core.graph.types import Array, TensorType
from ort_core.per_shape.fixing import Misfit, ShapeCompiler
from ort_core.per_shape.on_host import ON_HOST, parameters
from ort_core.plugins.records import BuildContext, Partition


class PerShapeProgram:
    """Calls `compile_fixed` for each new set of input shapes, and keeps the latest `capacity`.

    The partition that `compile_fixed` gets has fixed shapes, constant parameters, no unused input,
    and outputs that are distinct, not empty and computed by its nodes. A large constant is the same
    `Value` each time. If the shapes are fixed from the start, it is called at once, so that it may
    still refuse, and the result is `fixed`, unless that is given. `on_host` names the nodes claimed
    as `ON_HOST`.

    This pickles if `compile_fixed` and its programs do.
    """

    def __init__(
        self,
        graph: Graph,
        on_host: Iterable[str],
        context: BuildContext,
        compile_fixed: Callable[[Partition], Program],
        capacity: int = 16,
        fixed: Program | None = None,
    ) -> None:
        self.graph, self.on_host = graph, frozenset(on_host)
        self.notes = dict.fromkeys(self.on_host, ON_HOST)
        self._compiler = ShapeCompiler(graph, self.on_host, context, compile_fixed)
        self._capacity, self._keyed = capacity, self._inputs_known_by_value()
        if fixed is None and all(map(_is_fixed, graph.inputs)) and not self._keyed:
            fixed = self._compiler.compile(graph.inputs)
        self.fixed = fixed
        self.notes |= getattr(fixed, "notes", {})
        self._fallback = context.fallback(graph)
        self._store = None if fixed else context.shape_store(graph)
        self._start_empty()

    @classmethod
    def of(
        cls, partition: Partition, compile_fixed: Callable[[Partition], Program], capacity: int = 16
    ) -> PerShapeProgram:
        pairs = zip(partition.units, partition.built, strict=True)
        on_host = [unit.node.name for unit, built in pairs if built is ON_HOST]
        fixed = None if on_host or _needs_fixing(partition.graph) else compile_fixed(partition)
        return cls(partition.graph, on_host, partition.context, compile_fixed, capacity, fixed)

    def _start_empty(self) -> None:
        self._programs: OrderedDict[Hashable, Program] = OrderedDict()
        self._compile_lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        emptied = "_programs", "_compile_lock"
        return {name: value for name, value in vars(self).items() if name not in emptied}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_empty()

    def _shared_objects(self) -> list[object]:
        """What the programs for all shapes may refer to, and so need not be stored with each."""
        reads = (value for node in self.graph.nodes for value in node.reads)
        weights = [value for value in dict.fromkeys(reads) if value.constant is not None]
        arrays = [value.constant for value in weights]
        return [self._compiler.context, self._compiler.compile_fixed, *weights, *arrays]

    @np.errstate(all="ignore")
    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        program = self.fixed or self.program_for(inputs)
        try:
            return program(*inputs)
        except Unsupported as refusal:
            if self._fallback is None:
                raise
            with compiling(), self._compile_lock:
                program = self._fallback(f"cannot run with these values: {refusal}")
        return program(*inputs)

    def program_for(self, inputs: Sequence[Array]) -> Program:
        key = (*[array.shape for array in inputs], *[inputs[i].tobytes() for i in self._keyed])
        if program := self._kept(key):
            return program
        with compiling(), self._compile_lock:
            if program := self._kept(key):
                return program
            stored = self._store and self._store.find(key, self._shared_objects())
            program = stored or self._compiled(key, inputs)
            self._programs[key] = program
            if len(self._programs) > self._capacity:
                self._programs.popitem(last=False)
        return program

    def _kept(self, key: Hashable) -> Program | None:
        """It takes no lock, which a forked child could inherit."""
        with suppress(KeyError):
            self._programs.move_to_end(key)
        return self._programs.get(key)

    def _inputs_known_by_value(self) -> list[int]:
        wanted: set[Value] = set()
        for node in self.graph.nodes:
            is_folded = node.name in self.on_host and not node.is_op("Shape", "Size")
            wanted.update(node.reads if is_folded else parameters(node))
        inputs = enumerate(self.graph.inputs)
        return [index for index, value in inputs if value in wanted or value.content is not None]

    def _compiled(self, key: Hashable, arrays: Sequence[Array]) -> Program:
        inputs = [
            Value.of(array.copy(), name=value.name)
            if index in self._keyed
            else Value(value.name, TensorType(array.dtype, array.shape))
            for index, (value, array) in enumerate(zip(self.graph.inputs, arrays, strict=True))
        ]
        try:
            program = self._compiler.compile(inputs)
        except Unsupported as refusal:
            shapes = ", ".join(f"{value.name!r} {list(value.shape)}" for value in inputs)
            reason = f"cannot run with the shapes {shapes}: {refusal}"
            if self._fallback is None or isinstance(refusal, Misfit):
                raise Fail(f"it {reason}") from None
            return self._fallback(reason)
        if self._store:
            self._store.store(key, program, self._shared_objects())
        return program


def _is_fixed(value: Value) -> bool:
    return value.has_shape and not symbols_of(*value.shape)


def _needs_fixing(graph: Graph) -> bool:
    """Whether it is not yet what `compile_fixed` is promised."""
    made = (value for node in graph.nodes for value in node.outputs if value.name)
    return (
        not graph.outputs
        or any(value.constant is None for node in graph.nodes for value in parameters(node))
        or not all(
            _is_fixed(value) and value.content is None and 0 not in value.shape
            for value in (*graph.inputs, *made)
        )
    )

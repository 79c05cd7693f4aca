"""Compiling a partition for each set of shapes that its runs have."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ort_core.errors import Fail, InvalidGraph, Unsupported
from ort_core.execution.per_shape.on_host import ON_HOST, parameters
from ort_core.execution.sequence import Program
from ort_core.graph.dims import symbols_of
from ort_core.graph.nodes import Graph, Value
from ort_core.graph.types import Array, TensorType
from ort_core.plugins.records import BuildContext, Partition


@dataclass(frozen=True)
class FixedProgram:
    """The program for one set of shapes, around the provider's `compiled` one.

    `compiled` takes the inputs at the positions `reads`, and is None if nothing is left to run.
    Each of `outputs` is a constant, or a position among the inputs followed by the results.
    """

    compiled: Program | None
    reads: tuple[int, ...]
    outputs: tuple[int | Array, ...]

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        if self.compiled is not None:
            inputs += tuple(self.compiled(*[inputs[index] for index in self.reads]))
        return tuple([inputs[item] if isinstance(item, int) else item for item in self.outputs])


class PerShapeProgram:
    """Calls `compile_fixed` for each new set of input shapes, and keeps the latest `capacity`.

    The partition that `compile_fixed` gets has fixed shapes, constant parameters, no unused input,
    and outputs that are distinct, not empty and computed by its nodes. A large constant is the same
    `Value` each time. If the shapes are fixed from the start, it is called at once, so that it may
    still refuse, and the result is `fixed`. `on_host` names the nodes claimed as `ON_HOST`.
    """

    def __init__(
        self,
        graph: Graph,
        on_host: Iterable[str],
        context: BuildContext,
        compile_fixed: Callable[[Partition], Program],
        capacity: int = 16,
    ) -> None:
        self.graph, self.on_host = graph, frozenset(on_host)
        self.notes = dict.fromkeys(self.on_host, ON_HOST)
        self._context, self._compile_fixed, self._capacity = context, compile_fixed, capacity
        self._keyed = self._inputs_known_by_value()
        self._programs: OrderedDict[Hashable, FixedProgram] = OrderedDict()
        self._cache_lock, self._compile_lock = threading.Lock(), threading.Lock()
        is_fixed = all(v.has_shape and not symbols_of(*v.shape) for v in graph.inputs)
        self.fixed = None
        if is_fixed and not self._keyed:
            self.fixed = self._compile([_constant_if_empty(value) for value in graph.inputs])

    @classmethod
    def of(
        cls, partition: Partition, compile_fixed: Callable[[Partition], Program], capacity: int = 16
    ) -> PerShapeProgram:
        pairs = zip(partition.units, partition.built, strict=True)
        on_host = (unit.node.name for unit, built in pairs if built is ON_HOST)
        return cls(partition.graph, on_host, partition.context, compile_fixed, capacity)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        return (self.fixed or self.program_for(inputs))(*inputs)

    def program_for(self, inputs: Sequence[Array]) -> FixedProgram:
        key = (*[array.shape for array in inputs], *[inputs[i].tobytes() for i in self._keyed])
        if program := self._cached(key):
            return program
        with self._compile_lock:
            if program := self._cached(key):
                return program
            program = self._compile_in_run(inputs)
            with self._cache_lock:
                self._programs[key] = program
                if len(self._programs) > self._capacity:
                    self._programs.popitem(last=False)
        return program

    def _cached(self, key: Hashable) -> FixedProgram | None:
        with self._cache_lock:
            if program := self._programs.get(key):
                self._programs.move_to_end(key)
            return program

    def _inputs_known_by_value(self) -> list[int]:
        wanted: set[Value] = set()
        for node in self.graph.nodes:
            is_folded = node.name in self.on_host and not node.is_op("Shape", "Size")
            wanted.update(node.reads if is_folded else parameters(node))
        inputs = enumerate(self.graph.inputs)
        return [index for index, value in inputs if value in wanted or value.content is not None]

    def _compile_in_run(self, arrays: Sequence[Array]) -> FixedProgram:
        inputs = [
            Value.of(array.copy(), name=value.name)
            if index in self._keyed or not array.size
            else Value(value.name, TensorType(array.dtype, array.shape))
            for index, (value, array) in enumerate(zip(self.graph.inputs, arrays, strict=True))
        ]
        try:
            return self._compile(inputs)
        except Unsupported as refusal:
            shapes = ", ".join(f"{value.name!r} {list(value.shape)}" for value in inputs)
            raise Fail(f"it cannot run with the shapes {shapes}: {refusal}") from None

    def _compile(self, inputs: Sequence[Value]) -> FixedProgram:
        graph = self._context.specialize(self.graph, inputs)
        if not all(value.has_shape for node in graph.nodes for value in node.outputs if value.name):
            self._name_misfit(inputs)
        graph = self._folded(graph)
        position = {value: index for index, value in enumerate(inputs)}
        results = [v for v in dict.fromkeys(graph.outputs) if graph.producer(v)]
        rest = Graph.pruned((), results, graph.nodes)
        rest = replace(
            rest, inputs=tuple(v for v in inputs if v.constant is None and rest.consumers(v))
        )
        position |= {value: len(inputs) + index for index, value in enumerate(results)}
        return FixedProgram(
            self._compile_fixed(self._context.rebuild(rest)) if results else None,
            tuple(position[value] for value in rest.inputs),
            tuple(position[v] if v.constant is None else v.constant for v in graph.outputs),
        )

    def _folded(self, graph: Graph) -> Graph:
        """`graph` without empty results and the shape arithmetic that was too large to fold."""
        constants: dict[Value, Value] = {}
        nodes = []
        for node in graph.nodes:
            node = node.substituted(constants) if constants else node
            is_ready = all(value.constant is not None for value in node.reads) and (
                node.name in self.on_host or any(not value.array.size for value in node.reads)
            )
            if is_ready and (arrays := self._context.fold(node)):
                pairs = zip(node.outputs, arrays, strict=True)
                constants |= {value: Value.of(array, name=value.name) for value, array in pairs}
                continue
            nodes.append(node)
            constants |= {v: e for v in node.outputs if (e := _constant_if_empty(v)) is not v}
        return Graph(graph.inputs, tuple(constants.get(v, v) for v in graph.outputs), tuple(nodes))

    def _name_misfit(self, inputs: Sequence[Value]) -> None:
        """Raise an error that says which node these shapes do not fit, if there is one."""
        from ort_core.passes.builder import Policy  # imports onnx
        from ort_core.passes.simplify import simplify

        try:
            simplify(self.graph, inputs, Policy(self._context.fold, settled=True))
        except InvalidGraph as error:
            raise Unsupported(str(error)) from None


def _constant_if_empty(value: Value) -> Value:
    if value.has_shape and 0 in value.shape:
        return Value.of(np.empty(value.fixed_shape, value.dtype), name=value.name)
    return value

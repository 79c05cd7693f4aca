"""For providers whose devices need fixed shapes: one compiled program for each set of shapes.

Whatever follows from shapes alone is claimed as `ON_HOST`. It folds away once the shapes are
known, so it neither splits a partition nor reaches the provider's builders.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ort_core.errors import Fail, InvalidGraph, Unsupported
from ort_core.execution.sequence import Program
from ort_core.graph.dim_function import DimFunction
from ort_core.graph.dims import Dim, symbols_of
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import Array, TensorType
from ort_core.plugins.records import BuildContext, Partition, Settings, Unit
from ort_core.plugins.registry import Builder, OpRegistry

ON_HOST = "shape arithmetic, on the host"
"""What is built for a node that folds away once shapes are fixed. It is also the node's note."""

_HOST_DOMAIN = "ort.per_shape"
_NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "Dropout", "DequantizeLinear")
_SAMPLE_SIZES = (32, 64, 224, 1, 2, 3, 4, 8, 16, 512)
_PARAMETERS = {
    **dict.fromkeys(("ConstantOfShape", "Range"), slice(0, None)),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze"), slice(1, None)),
    **dict.fromkeys(("Slice", "Split", "Pad", "Resize", "Upsample", "Reduce"), slice(1, None)),
    **dict.fromkeys(("TopK", "CumSum", "CumProd", "Trilu", "OneHot"), slice(1, 2)),
    "MaxUnpool": slice(2, 3),
}


def parameters(node: Node) -> list[Value]:
    """The inputs whose elements say what a node does, such as the target of a Reshape."""
    family = "Reduce" if node.op_type.startswith("Reduce") else node.op_type
    chosen = node.inputs[_PARAMETERS.get(family, slice(0))] if not node.domain else ()
    return [value for value in chosen if value is not None]


def is_shape_arithmetic(node: Node, derived: Collection[Value] = ()) -> bool:
    """Whether the node's outputs follow from shapes, given that the `derived` values do."""
    if node.is_op("Shape", "Size"):
        return isinstance(node.input(0).type, TensorType)
    if node.domain or node.bodies or node.function or node.op_type.startswith(_NEVER_FOLDED):
        return False
    variable = [value for value in node.reads if value.constant is None]
    return (
        bool(variable)
        and all(value.content is not None or value in derived for value in variable)
        and all(isinstance(value.type, TensorType) for value in node.outputs)
    )


def shape_arithmetic_units(graph: Graph) -> Iterator[Unit]:
    """A unit for each node that follows from shapes. Yield these first in `ort_group_nodes`."""
    derived: set[Value] = set()
    for node in graph.nodes:
        if is_shape_arithmetic(node, derived):
            derived.update(node.outputs)
            yield Unit(replace(node, domain=_HOST_DOMAIN), (node,))


def per_shape_groups(proposed: Iterable[Sequence[Unit]], settings: Settings) -> list[list[Unit]]:
    """For `ort_partition`: the groups, split wherever a parameter is computed on the device.

    A group of shape arithmetic alone is left to the cpu provider, unless fallback is off.
    """
    groups: list[list[Unit]] = []
    for units in proposed:
        groups.append([])
        on_device: set[Value] = set()
        for unit in units:
            if any(not on_device.isdisjoint(parameters(node)) for node in unit.members):
                groups.append([])
                on_device.clear()
            groups[-1].append(unit)
            if not _is_on_host(unit.node):
                on_device.update(unit.node.outputs)
    if settings.config.get("session.disable_cpu_ep_fallback") == "1":
        return groups
    return [group for group in groups if not all(_is_on_host(unit.node) for unit in group)]


def _is_on_host(node: Node) -> bool:
    return node.domain == _HOST_DOMAIN or is_shape_arithmetic(node)


def _refuse_undecided(unit: Unit, context: BuildContext) -> None:
    raise Unsupported("its shapes depend on values that are only known in a run")


class PerShapeRegistry(OpRegistry):
    """Builders that see only fixed shapes and constant parameters.

    Where shapes are free, the capability query is made with sample sizes. Where not even a sample
    can be had, `undecided(unit, context)` answers it: it returns, or raises `Unsupported`.
    """

    def __init__(self, undecided: Callable[[Unit, BuildContext], Any] = _refuse_undecided) -> None:
        super().__init__()
        self._undecided = undecided

    def find(self, node: Node) -> Builder | None:
        if _is_on_host(node):
            return Builder(_on_host, lambda *_: ON_HOST)
        found = super().find(node)
        return found and _SampledBuilder(found.function, found.finish, self._undecided)


def _on_host() -> None:
    """A builder that takes no attributes."""


@dataclass(frozen=True)
class _SampledBuilder(Builder):
    undecided: Callable[[Unit, BuildContext], Any]

    def build(self, unit: Unit, context: BuildContext) -> Any:
        sample = sampled(unit)
        return self.undecided(unit, context) if sample is None else super().build(sample, context)


def sampled(unit: Unit) -> Unit | None:
    """`unit` with plausible sizes for its free ones, or None if they depend on a run's values."""
    nodes = (unit.node, *unit.members)
    values = {v: None for node in nodes for v in (*node.reads, *node.outputs) if v.name}
    needed = (value for node in unit.members for value in parameters(node))
    if any(value.constant is None and value.content is None for value in needed):
        return None
    if not all(value.has_shape for value in values):
        return None
    free = [value for value in values if symbols_of(*_dims(value))]
    if not free:
        return unit
    symbols = symbols_of(*(dim for node in nodes for v in node.reads for dim in _dims(v)))
    dims = list({dim: None for value in free for dim in _dims(value)})
    made = (dim for node in nodes for value in node.outputs if value.name for dim in value.shape)
    known = symbols_of(*(dim for value in unit.node.reads for dim in _dims(value)))
    if not set(symbols_of(*made)) <= set(known):
        return None
    checks = [check for node in unit.members for check in node.checks]
    checks = [check for check in checks if set(symbols_of(check.slack)) <= set(symbols)]
    evaluate = DimFunction(symbols, [*dims, *(check.slack for check in checks)])
    # A check such as `channels - 3 == 0` decides its symbol.
    solved = {
        symbol: size
        for check in checks
        for symbol in symbols_of(check.slack)
        for size in (symbol - check.slack, symbol + check.slack)
        if check.exact and isinstance(size, int)
    }
    for size in _SAMPLE_SIZES:
        results = evaluate(*(solved.get(symbol, size) for symbol in symbols))
        sizes = dict(zip(dims, results, strict=False))
        holds = all(c.holds(slack) for c, slack in zip(checks, results[len(dims) :], strict=True))
        if holds and all(sizes[d] > 0 or d == 0 for value in free for d in value.shape):
            fixed = {value: _with_sizes(value, sizes) for value in free}
            return _substituted(unit, fixed)
    return None


def _substituted(unit: Unit, values: dict[Value, Value]) -> Unit:
    """A subclass of `Unit` stays one, and the nodes among its fields change too."""
    copies = {node: node.substituted(values) for node in (unit.node, *unit.members)}
    changes: dict[str, Any] = {k: copies[v] for k, v in vars(unit).items() if isinstance(v, Node)}
    return replace(unit, members=tuple(copies[node] for node in unit.members), **changes)


def _dims(value: Value) -> tuple[Dim, ...]:
    shape = value.shape if value.has_shape else ()
    return shape if value.content is None else (*shape, *value.integers)


def _with_sizes(value: Value, sizes: dict[Dim, int]) -> Value:
    shape = tuple(sizes[dim] for dim in value.shape)
    if value.content is None:
        return Value(value.name, TensorType(value.dtype if value.has_dtype else None, shape))
    elements = np.array([sizes[dim] for dim in value.integers]).astype(value.dtype)
    return Value.of(elements.reshape(shape), name=value.name)


def _constant_if_empty(value: Value) -> Value:
    if value.has_shape and 0 in value.shape:
        return Value.of(np.empty(value.fixed_shape, value.dtype), name=value.name)
    return value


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

"""Answering the capability query for free shapes, by building with sample sizes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.dim_function import evaluate_over
from ort_core.graph.dims import Atom, Dim, as_atom, atoms_of, symbols_of
from ort_core.graph.nodes import Node, Value
from ort_core.graph.types import TensorType
from ort_core.per_shape.on_host import ON_HOST, is_on_host, parameters
from ort_core.plugins.records import BuildContext, Unit
from ort_core.plugins.registry import Builder, OpRegistry

_SAMPLE_SIZES = (32, 64, 224, 1, 2, 3, 4, 8, 16, 512)


def refuse_undecided(unit: Unit, context: BuildContext) -> None:
    raise Unsupported("its shapes depend on values that are only known in a run")


class PerShapeRegistry(OpRegistry):
    """Builders that see only fixed shapes and constant parameters.

    Where shapes are free, the capability query is made with sample sizes. Where not even a sample
    can be had, `undecided(unit, context)` answers it: it returns, or raises `Unsupported`.
    """

    def __init__(self, undecided: Callable[[Unit, BuildContext], Any] = refuse_undecided) -> None:
        super().__init__()
        self._undecided = undecided

    @classmethod
    def over(cls, ops: OpRegistry, undecided: Callable[[Unit, BuildContext], Any]) -> OpRegistry:
        """A view of the builders in `ops`."""
        view = cls(undecided)
        view.entries, view.type_rules = ops.entries, ops.type_rules
        return view

    def find(self, node: Node) -> Builder | None:
        if is_on_host(node):
            return Builder(_on_host, lambda *_: ON_HOST)
        found = super().find(node)
        return found and _SampledBuilder(found.function, found.finish, self._undecided)


def _on_host() -> None:
    """A builder that takes no attributes."""


@dataclass(frozen=True)
class _SampledBuilder(Builder):
    undecided: Callable[[Unit, BuildContext], Any]

    def build(self, unit: Unit, context: BuildContext) -> Any:
        if (sample := sampled(unit)) is None:
            return self.undecided(unit, context)
        try:
            return super().build(sample, context)
        except (ValueError, IndexError) as error:
            if sample is unit:
                raise
            # Shape rules do not state all that an op needs, such as the last size of a grid.
            raise Unsupported(f"sample sizes for its free ones do not fit it: {error}") from None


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
    symbols = set(symbols_of(*(dim for node in nodes for v in node.reads for dim in _dims(v))))
    dims = list({dim: None for value in free for dim in _dims(value)})
    made = (dim for node in nodes for value in node.outputs if value.name for dim in value.shape)
    known = symbols_of(*(dim for value in unit.node.reads for dim in _dims(value)))
    if not set(symbols_of(*made)) <= set(known):
        return None
    checks = [check for node in unit.members for check in node.checks]
    checks = [check for check in checks if symbols.issuperset(symbols_of(check.slack))]
    # A check such as `channels - 3 == 0` decides its symbol.
    solved = {
        symbol: size
        for check in checks
        if check.exact and len(symbols_of(check.slack)) == 1
        for symbol in symbols_of(check.slack)
        for size in (symbol - check.slack, symbol + check.slack)
        if isinstance(size, int)
    }
    for size in _SAMPLE_SIZES:
        sample = size, frozenset(solved.items())
        sizes = {dim: _evaluated(dim, *sample) for dim in dims}
        holds = all(check.holds(_evaluated(check.slack, *sample)) for check in checks)
        if holds and all(sizes[d] > 0 or d == 0 for value in free for d in value.shape):
            fixed = {value: _with_sizes(value, sizes) for value in free}
            return _substituted(unit, fixed)
    return None


@lru_cache(maxsize=1024)  # a deep model's nodes share a few sizes, each of many terms
def _evaluated(dim: Dim, size: int, solved: frozenset[tuple[Dim, int]]) -> int:
    if isinstance(dim, int):
        return dim
    given, values = {as_atom(symbol): own for symbol, own in solved}, _atom_values(size, solved)
    for symbol in {symbol for atom in atoms_of([dim]) for symbol in atom.symbols}:
        values[symbol] = given.get(symbol, size)
    return evaluate_over([dim], values)[0]


@lru_cache(maxsize=64)
def _atom_values(size: int, solved: frozenset[tuple[Dim, int]]) -> WeakKeyDictionary[Atom, int]:
    """Each layer's sizes are built on those of the layer before."""
    return WeakKeyDictionary()


def _substituted(unit: Unit, values: dict[Value, Value]) -> Unit:
    """A subclass of `Unit` stays one, and the nodes among its fields change too."""
    copies = {node: node.substituted(values) for node in (unit.node, *unit.members)}
    fields = ((name, node) for name, node in vars(unit).items() if isinstance(node, Node))
    changes: dict[str, Any] = {k: copies.get(v) or v.substituted(values) for k, v in fields}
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

"""What a lowering works with, and the table of lowerings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import filterfalse
from typing import Any, TypeVar

import numpy as np

from ort_core.provider import Array, DType, Graph, Node, Value
from ort_core.provider.loops import Instruction, LoopOp, PadConstant
from ort_core.provider.shapes import Dim, Shape, max_dim, min_dim, symbol
from ort_cpu.codegen.target import Target
from ort_cpu.kernels.base import Work
from ort_cpu.lowering.views import Buffer, View, size_in_bytes
from ort_cpu.runtime.memory import WeightStore

_Lowering = TypeVar("_Lowering", bound=Callable[..., View])
lowerings: dict[type[LoopOp], Callable[..., View]] = {}

Placer = Callable[["RegionBuilder", Instruction[Any], Value, Sequence[int]], View]
placers: dict[type[LoopOp], Placer] = {}
"""For ops that only copy an input: the part of their output that its producer can write instead."""

WORKERS = symbol("workers")
THREADS = WORKERS + 1
"""A size that each session gives, so that one program serves any number of cores."""

_COPIED_BELOW = 1 << 20  # bytes: a smaller constant is copied, to lie aligned among the weights
_MAX_NESTED_PLACES = 4


def lowering(*kinds: type[LoopOp]) -> Callable[[_Lowering], _Lowering]:
    """Registers `lower(region, op, *inputs)`, which adds an op's steps and returns its output."""

    def register(lower: _Lowering) -> _Lowering:
        lowerings.update(dict.fromkeys(kinds, lower))
        return lower

    return register


@dataclass(frozen=True)
class Step:
    """`failure` says what it means if the kernel fails, with a `{}` for each of `shown`."""

    work: Work
    node: Node
    failure: str = ""
    shown: Shape = ()


class RegionBuilder:
    def __init__(self, graph: Graph, target: Target, store: WeightStore) -> None:
        self.graph, self.target, self.threads, self.store = graph, target, THREADS, store
        self.steps: list[Step] = []
        self.node = graph.nodes[0]
        self.views: dict[Value, View] = {
            value: View.dense(Buffer(0, port=port), value.dtype, value.shape)
            for port, value in enumerate(graph.inputs)
        }
        self._placed: dict[Value, View] = {}
        self.overwrites: dict[Value, int] = {}  # outputs, with the number of an input
        self.replaceable: dict[Buffer, list[Buffer]] = {}  # by the buffer that may replace them
        self._nesting = 0
        self._condition: Dim = 1

    def view(self, value: Value) -> View:
        if value not in self.views:
            self.views[value] = self.constant(value.array)
        return self.views[value]

    def constant(self, data: Array) -> View:
        """Unless the array is large and may be kept as it is, it is copied among the weights."""
        if data.nbytes < _COPIED_BELOW or not data.flags.c_contiguous:
            data = self.store.once(data, "copy", partial(self.store.copy, data))
        return self.weights(data)

    def weights(self, packed: Array, is_seldom_read: bool = False) -> View:
        """A view of a contiguous array that the region keeps."""
        buffer = Buffer(packed.nbytes, data=packed, is_seldom_read=is_seldom_read)
        return View.dense(buffer, packed.dtype, packed.shape)

    def temporary(self, dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> View:
        return View.dense(
            Buffer(size_in_bytes(shape, np.dtype(dtype))), np.dtype(dtype), shape, order
        )

    def output(self, order: Sequence[int] | None = None, value: Value | None = None) -> View:
        """Where to write `value`, by default the node's output. It is dense along `order[-1]`."""
        value = value or self.node.output
        order = range(value.rank) if order is None else order
        if value not in self._placed:
            place = self._place_in_consumer(value, order)
            self._placed[value] = place or self.temporary(value.dtype, value.shape, order)
        return self._placed[value]

    def _place_in_consumer(self, value: Value, order: Sequence[int]) -> View | None:
        users = [
            user
            for user in self.graph.consumers(value)
            if isinstance(user, Instruction) and type(user.op) in placers
        ]
        if (
            not users
            or not order
            or self.graph.is_output(value)
            or self._nesting > _MAX_NESTED_PLACES
        ):
            return None
        if isinstance(users[0].op, PadConstant) and users[0].input(0) is not value:
            return None
        self._nesting += 1
        place = placers[type(users[0].op)](self, users[0], value, order)
        self._nesting -= 1
        inner = [axis for axis in order if value.shape[axis] != 1][-1:]
        return (
            place if place.shape == value.shape and all(map(place.is_dense_along, inner)) else None
        )

    def may_overwrite(self, source: Value) -> bool:
        """Says that the node's steps are right even if its output lies where `source` does.

        A run may then ask for that, if they are an input and an output of the region.
        """
        if may := source in self.graph.inputs and self.graph.is_output(self.node.output):
            self.overwrites[self.node.output] = self.graph.inputs.index(source)
        return may

    def may_replace(self, operands: Sequence[View], out: View, others: Sequence[View] = ()) -> None:
        """The node is done with an element of these operands once it writes that of `out`.

        One that is laid out like `out`, and is not needed later, can lend it its memory.
        """

        def is_alike(view: View) -> bool:
            is_as_wide = view.dtype.itemsize == out.dtype.itemsize
            return is_as_wide and replace(view, buffer=out.buffer, dtype=out.dtype) == out

        if out.buffer and out.buffer.size == size_in_bytes(out.shape, out.dtype):
            barred = {view.buffer for view in (*others, *filterfalse(is_alike, operands))}
            buffers = (view.buffer for view in operands)
            self.replaceable[out.buffer] = [b for b in buffers if b and b not in barred]

    def add(self, work: Work, failure: str = "", *shown: Dim) -> None:
        if (items := work.items * self._condition) != 0:
            work = replace(work, items=items, cycles=work.cycles * self._condition)
            self.steps.append(Step(work, self.node, failure, shown))

    @contextmanager
    def only_if(self, condition: Dim) -> Iterator[None]:
        """Steps that are added here are skipped at the sizes where `condition` is 0, not 1."""
        outer, self._condition = self._condition, self._condition * condition
        yield
        self._condition = outer


def at_most(dim: Dim, limit: Dim) -> Dim:
    """1 where `dim` is at most `limit`, and otherwise 0."""
    return max_dim(min_dim(limit + 1 - dim, 1), 0)

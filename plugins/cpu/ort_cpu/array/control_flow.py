"""Ops that run a body: If, Loop, Scan and SequenceMap."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ort_core.provider import (
    Array,
    BuildContext,
    Graph,
    Kernel,
    Node,
    Program,
    TensorType,
    Unsupported,
    ValueType,
    current_run,
)
from ort_core.provider.shapes import DECLARED_SHAPE, Dim, evaluate_dims, normal_axis, symbols_of
from ort_cpu.array.layout import zero_of
from ort_cpu.array.padding import padded
from ort_cpu.array.registry import ops
from ort_cpu.array.stacks import Stacks


@dataclass(frozen=True)
class Iterations:
    """All the calls of a body. `inputs` are those of the first.

    They are a Loop's counter, then `carried` states that the first outputs replace, then a row of
    each of `scanned`, and then captures. The other outputs are stacked. A Loop's first state is its
    flag.
    """

    inputs: Sequence[Any]
    trips: float
    first_carried: int
    carried: int
    scanned: Sequence[Array] = ()
    obeys_flag: bool = False


@dataclass(frozen=True)
class Iterated:
    states: tuple[Any, ...]
    stacks: Sequence[Array]


@dataclass(frozen=True)
class Body:
    """A compiled body. The types are those of its inputs and outputs.

    `at_once` is the generated tier's way to make all iterations. It may decline, by giving None.
    """

    program: Program
    inputs: tuple[ValueType, ...]
    outputs: tuple[ValueType, ...]
    declared: tuple[tuple[int, ...], ...]
    at_once: Callable[[Iterations], Iterated | None] | None = None

    @staticmethod
    def of(node: Node, graph: Graph, context: BuildContext, inputs: int, outputs: int) -> Body:
        own = len(graph.inputs) - len(node.captures)
        if own != inputs or len(graph.outputs) < outputs:
            raise Unsupported(
                f"its body has {own} inputs and {len(graph.outputs)} outputs, "
                f"and needs {inputs} and {outputs}"
            )
        taken, given = (tuple(v.type for v in values) for values in (graph.inputs, graph.outputs))
        declared = (node.attributes.get(f"{DECLARED_SHAPE}{i}", ()) for i in range(len(given)))
        return Body(context.compile_body(graph), taken, given, tuple(declared))

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        if (run := current_run()) is not None:
            run.check_cancelled()
        return self.program(*inputs)

    def for_this_run(self) -> Program:
        """For many calls. Most runs cannot be cancelled, and need no check between them."""
        return self.program if current_run() is None else self

    def no_rows(self, first: int, inputs: Sequence[Any]) -> list[Array]:
        """The outputs from `first` on, after no iteration. `inputs` would have started one."""
        sizes: dict[Dim, int] = {}
        for kind, value in zip(self.inputs, inputs, strict=True):
            if isinstance(kind, TensorType) and kind.shape:
                sizes.update(zip(kind.shape, value.shape, strict=True))
        pairs = zip(self.outputs[first:], self.declared[first:], strict=True)
        return [_no_rows(kind, declared, sizes) for kind, declared in pairs]


def _no_rows(kind: ValueType, declared: tuple[int, ...], sizes: dict[Dim, int]) -> Array:
    """A size that only an iteration could tell is the declared one, or else 0."""
    if not isinstance(kind, TensorType) or kind.dtype is None:
        raise ValueError("it made no iteration, and the type of an output is not declared")
    symbols = {part: sizes[part] for part in symbols_of(*sizes) if part in sizes}
    known = [dim for dim in kind.shape or () if symbols.keys() >= set(symbols_of(dim))]
    sizes = dict(zip(known, evaluate_dims(known, symbols), strict=True)) | sizes
    shape = declared if kind.shape is None else kind.shape
    claims = declared if len(declared) == len(shape) else (0,) * len(shape)
    row = (max(sizes.get(dim, claim), 0) for dim, claim in zip(shape, claims, strict=True))
    return np.empty((0, *row), kind.dtype)


@dataclass(frozen=True)
class _If:
    then_branch: Body
    else_branch: Body

    never_warns = True  # its branches see to their own

    @property
    def fresh_outputs(self) -> bool:
        branches = self.then_branch, self.else_branch
        return all(getattr(branch.program, "fresh_outputs", False) for branch in branches)

    def __call__(self, condition: Array, *captures: Any) -> tuple[Any, ...]:
        return (self.then_branch if condition.item() else self.else_branch).program(*captures)


@ops.builder("If")
def if_(node: Node, *, then_branch: Graph, else_branch: Graph, context: BuildContext) -> Kernel:
    branches = then_branch, else_branch
    return _If(*(Body.of(node, branch, context, 0, len(node.outputs)) for branch in branches))


@dataclass(frozen=True)
class Loop:
    """`given` counts the node's inputs. A body may take its counter and its flag as vectors."""

    body: Body
    given: int
    counter_rank: int
    flag_rank: int

    def __call__(self, *operands: Any) -> tuple[Any, ...]:
        limit, condition = (*operands[: self.given], None, None)[:2]
        carried, captures = operands[2 : self.given], operands[self.given :]
        trips = np.inf if limit is None else limit.item()
        is_on = condition is None or condition.item()
        obeys_flag, first = condition is not None or limit is None, 1 + len(carried)
        rows, flag = Stacks(trips), np.array(is_on, bool, ndmin=self.flag_rank)
        if self.body.at_once and is_on:
            inputs = np.array(0, np.int64, ndmin=self.counter_rank), flag, *carried, *captures
            if done := self.body.at_once(Iterations(inputs, trips, 1, first, (), obeys_flag)):
                return *done.states[1:], *done.stacks
        body = self.body.for_this_run()
        while True:
            counter = np.array(rows.count, np.int64, ndmin=self.counter_rank)
            if rows.count >= trips or (obeys_flag and not is_on):
                break
            results = body(counter, flag, *carried, *captures)
            if results[0].item() != is_on:
                is_on, flag = not is_on, np.array(not is_on, ndmin=self.flag_rank)
            carried = results[1:first]
            rows.add(results[first:])
        if rows.count:
            return *carried, *rows.finished()
        return *carried, *self.body.no_rows(first, (counter, flag, *carried, *captures))


@ops.builder("Loop")
def loop(node: Node, *, body: Graph, context: BuildContext) -> Kernel:
    inputs = max(len(node.inputs), 2)
    compiled = Body.of(node, body, context, inputs, max(inputs - 1, len(node.outputs) + 1))
    return Loop(compiled, len(node.inputs), body.inputs[0].rank, body.inputs[1].rank)


@dataclass(frozen=True)
class Scan:
    """The axes and directions have one entry for each scanned input or output."""

    body: Body
    states: int
    input_axes: tuple[int, ...]
    input_directions: tuple[int, ...]
    output_axes: tuple[int, ...]
    output_directions: tuple[int, ...]

    def __call__(self, *operands: Any) -> tuple[Any, ...]:
        given = self.states + len(self.input_axes)
        state, captures = operands[: self.states], operands[given:]
        inputs = zip(
            operands[self.states : given], self.input_axes, self.input_directions, strict=True
        )
        scanned = [
            np.moveaxis(x, normal_axis(axis, x.ndim), 0)[:: -1 if backward else 1]
            for x, axis, backward in inputs
        ]
        if len(lengths := {len(x) for x in scanned}) != 1:
            raise ValueError(f"the scanned inputs have the lengths {sorted(lengths)}")
        done = self._iterated(state, scanned, captures)
        outputs = zip(done.stacks, self.output_axes, self.output_directions, strict=True)
        stacks = (np.moveaxis(y[:: -1 if back else 1], 0, axis) for y, axis, back in outputs)
        return *done.states, *stacks

    def _iterated(
        self, state: tuple[Any, ...], scanned: list[Array], captures: tuple[Any, ...]
    ) -> Iterated:
        states, trips = self.states, len(scanned[0])
        if not trips:
            blanks = (np.empty(x.shape[1:], x.dtype) for x in scanned)
            return Iterated(state, self.body.no_rows(states, (*state, *blanks, *captures)))
        if self.body.at_once:
            inputs = *state, *(x[0, ...] for x in scanned), *captures
            if done := self.body.at_once(Iterations(inputs, trips, 0, states, scanned)):
                return done
        rows, body = Stacks(trips), self.body.for_this_run()
        for items in zip(*map(_rows_of, scanned), strict=True):
            results = body(*state, *items, *captures)
            state = results[:states]
            rows.add(results[states:])
        return Iterated(state, rows.finished())


def _rows_of(x: Array) -> Iterator[Array]:
    """Those of a vector are arrays too, and not scalars."""
    return iter(x) if x.ndim > 1 else (x[index, ...] for index in range(len(x)))


def _scan(node: Node, given: int, context: BuildContext, directions: str) -> Scan:
    body, scanned = node.attributes["body"], node.attributes["num_scan_inputs"]
    if not 0 < scanned <= given:
        raise Unsupported(f"it scans {scanned} of {given} inputs")
    states = given - scanned

    def listed(name: str, count: int) -> tuple[int, ...]:
        return tuple(node.attributes.get(name) or (0,) * count)

    return Scan(
        Body.of(node, body, context, given, max(states, len(node.outputs))),
        states,
        listed("scan_input_axes", scanned),
        listed(directions, scanned),
        listed("scan_output_axes", len(body.outputs) - states),
        listed("scan_output_directions", len(body.outputs) - states),
    )


@ops.builder("Scan", since=9)
def scan(node: Node, *, body: Graph, num_scan_inputs: int, context: BuildContext) -> Kernel:
    return _scan(node, len(node.inputs), context, "scan_input_directions")


@dataclass(frozen=True)
class _BatchedScan:
    """Version 8 scans each row of a batch by itself, up to that row's length."""

    scan: Scan

    def __call__(self, lengths: Array | None, *operands: Any) -> tuple[Array, ...]:
        states, given = self.scan.states, self.scan.states + len(self.scan.input_axes)
        batch, steps = operands[states].shape[:2]
        rows = []
        for row in range(batch):
            length = steps if lengths is None else lengths[row]
            state = (x[row, ...] for x in operands[:states])
            scanned = (x[row, :length] for x in operands[states:given])
            results = self.scan(*state, *scanned, *operands[given:])
            filled = (
                padded(y, [(0, steps - len(y))] + [(0, 0)] * (y.ndim - 1), zero_of(y.dtype))
                for y in results[states:]
            )
            rows.append((*results[:states], *filled))
        return tuple(np.stack(column) for column in zip(*rows, strict=True))


@ops.builder("Scan", since=8)
def batched_scan(node: Node, *, body: Graph, num_scan_inputs: int, context: BuildContext) -> Kernel:
    return _BatchedScan(_scan(node, len(node.inputs) - 1, context, "directions"))


@dataclass(frozen=True)
class _SequenceMap:
    body: Body
    given: int

    def __call__(self, *operands: Any) -> tuple[list[Any], ...]:
        count, captures = len(operands[0]), operands[self.given :]
        columns = (x if isinstance(x, list) else [x] * count for x in operands[: self.given])
        rows = [self.body(*items, *captures) for items in zip(*columns, strict=True)]
        return tuple([row[index] for row in rows] for index in range(len(self.body.outputs)))


@ops.builder("SequenceMap")
def sequence_map(node: Node, *, body: Graph, context: BuildContext) -> Kernel:
    given = len(node.inputs)
    return _SequenceMap(Body.of(node, body, context, given, len(node.outputs)), given)

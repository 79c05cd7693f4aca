"""Simplifying the bodies of If, Loop and Scan, for the types that they are really given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ort_core.graph.dims import Dim, symbol
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import SequenceType, TensorType, ValueType
from ort_core.shapes.body_rules import (
    DECLARED_SHAPE,
    Carried,
    carried_of,
    output_types,
    scanned_types,
)
from ort_core.shapes.merging import either, without_shape

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder

# Each guess at the carried shapes sweeps the body, and all the loops within it guess in turn.
_MAX_GUESSES, _MAX_GUESSING_DEPTH = 4, 3


def taken_branch(node: Node) -> Graph | None:
    """The branch of an If whose condition is a constant."""
    condition = node.input(0).constant if node.is_op("If") else None
    if condition is None or condition.size != 1:
        return None
    branch = node.bodies.get("then_branch" if condition.item() else "else_branch")
    fits = branch and (len(branch.inputs), len(branch.outputs)) == (
        len(node.captures),
        len(node.outputs),
    )
    return branch if fits else None


def simplify_bodies(builder: GraphBuilder, node: Node) -> tuple[Node, Sequence[ValueType]]:
    if not builder.policy.settled:
        bodies = {name: _simplified(builder, node, body) for name, body in node.bodies.items()}
        declared = _declared_rows(node, bodies["body"]) if node.is_op("Loop", "Scan") else {}
        node = replace(node, attributes={**declared, **node.attributes, **bodies})
    return node, output_types(node)


def _declared_rows(node: Node, body: Graph) -> dict[str, tuple[int, ...]]:
    """The file's sizes for the outputs of which inference knows less, for a run of no iteration."""
    pairs = enumerate(zip(node.bodies["body"].outputs, body.outputs, strict=True))
    return {
        f"{DECLARED_SHAPE}{index}": tuple(d if isinstance(d, int) else 0 for d in declared.shape)
        for index, (declared, inferred) in pairs
        if declared.has_shape
        and any(isinstance(dim, int) for dim in declared.shape)
        and not (inferred.has_shape and all(isinstance(dim, int) for dim in inferred.shape))
    }


def _simplified(builder: GraphBuilder, node: Node, body: Graph) -> Graph:
    declared = [value.type for value in body.inputs[: len(body.inputs) - len(node.captures)]]
    kinds = list(map(without_shape, declared))
    given = _given_types(node, declared)
    if len(given) == len(kinds):
        kinds = [kind or fallback for kind, fallback in zip(given, kinds, strict=True)]
    carried = carried_of(node, body)
    loose: set[Dim] = set()
    for _ in range(_MAX_GUESSES if carried and _loop_depth(body) < _MAX_GUESSING_DEPTH else 0):
        result = _swept(builder, node, body, kinds)
        if (wider := _widened(kinds, result, carried, loose)) == kinds:
            return result
        kinds = wider
    for link in carried:
        kinds[link.input] = without_shape(kinds[link.input])
    return _swept(builder, node, body, kinds)


def _given_types(node: Node, declared: Sequence[ValueType]) -> list[ValueType]:
    """The types of a body's own inputs in its first iteration."""
    given = [value.type if value else None for value in node.inputs]
    if node.is_op("Loop"):
        # As in onnxruntime, the counter and the flag are vectors for a body that declares them so.
        is_vector = (isinstance(kind, TensorType) and bool(kind.shape) for kind in declared)
        pairs = zip((np.int64, bool), is_vector, strict=False)
        return [*(TensorType(np.dtype(d), (1,) * vector) for d, vector in pairs), *given[2:]]
    if node.is_op("Scan") and node.version < 9:
        return list(map(without_shape, given[1:]))
    if node.is_op("Scan"):
        scanned = scanned_types(node)
        return [*given[: len(given) - len(scanned)], *scanned]
    if node.is_op("SequenceMap"):
        return [kind.element if isinstance(kind, SequenceType) else kind for kind in given]
    return []


def _widened(
    kinds: Sequence[ValueType], body: Graph, carried: Sequence[Carried], loose: set[Dim]
) -> list[ValueType]:
    """Input types that also hold in the next iteration. `loose` has the sizes that vary."""
    wider = list(kinds)
    for link in carried:
        before, after = kinds[link.input], body.outputs[link.output].type
        if not (isinstance(before, TensorType) and isinstance(after, TensorType)):
            wider[link.input] = without_shape(before)
        elif before.shape is None or after.shape is None or len(before.shape) != len(after.shape):
            wider[link.input] = either(before, after)
        elif after.dtype is not None and before.dtype is not None and after.dtype != before.dtype:
            raise ValueError(f"a carried value turns from {before.dtype} into {after.dtype}")
        else:
            pairs = zip(before.shape, after.shape, strict=True)
            shape = tuple(a if a == b or a in loose else symbol("carried") for a, b in pairs)
            loose.update(set(shape) - set(before.shape))
            wider[link.input] = TensorType(before.dtype, shape)
    return wider


def _swept(builder: GraphBuilder, node: Node, body: Graph, kinds: Sequence[ValueType]) -> Graph:
    own = [Value(value.name, kind) for value, kind in zip(body.inputs, kinds, strict=False)]
    captures = [Value(value.name, value.type, None, value.content) for value in node.captures]
    # A captured constant is used directly. Its input stays, unused, to keep the positions.
    actual = own + [
        inner if outer.constant is None else outer
        for inner, outer in zip(captures, node.captures, strict=True)
    ]
    inner_builder = builder.child(lenient=True)
    return inner_builder.finish(own + captures, inner_builder.inline(body, actual))


def _loop_depth(graph: Graph) -> int:
    depths = (
        node.is_op("Loop", "Scan") + _loop_depth(body)
        for node in graph.nodes
        for body in (*node.bodies.values(), *filter(None, [node.function]))
    )
    return max(depths, default=0)

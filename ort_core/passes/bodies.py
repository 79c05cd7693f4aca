"""Simplifying the bodies of If, Loop and Scan, and typing those nodes' outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ort_core.graph.dims import symbol, symbols_of
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import TensorType, ValueType
from ort_core.shapes.merging import either, map_dims, with_own_symbols, without_shape

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


def taken_branch(node: Node) -> Graph | None:
    """The branch of an If whose condition is a constant."""
    condition = node.input(0).constant if node.is_op("If") else None
    if condition is None or condition.size != 1:
        return None
    branch = node.bodies.get("then_branch" if condition.item() else "else_branch")
    return branch if branch and len(branch.outputs) == len(node.outputs) else None


def simplify_bodies(builder: GraphBuilder, node: Node) -> tuple[Node, Sequence[ValueType]]:
    if builder.policy.settled:
        return node, []
    bodies = {name: _simplified(builder, node, body) for name, body in node.bodies.items()}
    node = replace(node, attributes={**node.attributes, **bodies})
    if node.is_op("If") and len(bodies) == 2:
        first, second = (body.outputs for body in bodies.values())
        return node, [
            _outside(node, either(a.type, b.type)) for a, b in zip(first, second, strict=True)
        ]
    return node, []


def _simplified(builder: GraphBuilder, node: Node, body: Graph) -> Graph:
    own = body.inputs[: len(body.inputs) - len(node.captures)]
    inputs = [Value(value.name, _own_input_type(node, i, value)) for i, value in enumerate(own)]
    inputs += [Value(value.name, value.type, None, value.content) for value in node.captures]
    # A captured constant is used directly. Its input stays, unused, to keep the positions.
    actual = inputs[: len(own)] + [
        inner if outer.constant is None else outer
        for inner, outer in zip(inputs[len(own) :], node.captures, strict=True)
    ]
    inner_builder = builder.child(lenient=True)
    return inner_builder.finish(inputs, inner_builder.inline(body, actual))


def _own_input_type(node: Node, index: int, declared: Value) -> ValueType:
    """A carried value may change its shape from one iteration to the next."""
    if node.is_op("Loop") and index == 0:
        return TensorType(np.dtype(np.int64), ())
    given = node.optional_input(index) if node.is_op("Loop") else None
    kind = declared.type or (given.type if given else None)
    if given and given.has_shape and declared.has_shape and given.rank == declared.rank:
        return map_dims(kind, lambda _: symbol("carried"))
    return without_shape(kind)


def _outside(node: Node, kind: ValueType) -> ValueType:
    """`kind` without the symbols that exist only inside a body."""
    shapes = (dim for value in node.captures if value.has_shape for dim in value.shape)
    outer = set(symbols_of(*shapes))
    if isinstance(kind, TensorType):
        return map_dims(kind, lambda dim: dim if outer.issuperset(symbols_of(dim)) else symbol("?"))
    return with_own_symbols(kind)

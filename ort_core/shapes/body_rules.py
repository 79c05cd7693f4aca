"""The output types of If, Loop, Scan and SequenceMap, from those of their bodies."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ort_core.graph.dims import Dim, max_dim, symbol, symbols_of
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import SequenceType, TensorType, ValueType
from ort_core.shapes.inference import is_known, normal_axis
from ort_core.shapes.merging import either, map_dims, without_shape

DECLARED_SHAPE = "__declared_shape_"
"""With the position of a body's output, the attribute of a Loop or a Scan that has the file's claim
about its sizes. Only a run that makes no iteration relies on it.
"""


@dataclass(frozen=True)
class Carried:
    """The positions of a value that one iteration hands to the next, in the body's lists."""

    input: int
    output: int


def carried_of(node: Node, body: Graph) -> list[Carried]:
    own = len(body.inputs) - len(node.captures)
    if node.is_op("Loop"):
        return [Carried(index, index - 1) for index in range(2, min(own, len(body.outputs) + 1))]
    states = own - node.attributes.get("num_scan_inputs", own) if node.is_op("Scan") else 0
    return [Carried(index, index) for index in range(min(states, own, len(body.outputs)))]


def scanned_types(node: Node) -> list[ValueType]:
    """The type of one slice of each scanned input."""
    return [
        TensorType(value.dtype, value.shape[:axis] + value.shape[axis + 1 :])
        if value.has_shape
        else value.type
        for value, axis in _scanned(node)
    ]


def _scanned(node: Node) -> list[tuple[Value, int]]:
    count = node.attributes.get("num_scan_inputs", 0)
    if not 0 < count <= len(node.inputs):
        raise ValueError(f"it scans {count} of {len(node.inputs)} inputs")
    values = map(node.input, range(len(node.inputs) - count, len(node.inputs)))
    pairs = zip(values, node.attributes.get("scan_input_axes") or [0] * count, strict=True)
    return [(x, normal_axis(axis, x.rank) if x.has_shape else axis) for x, axis in pairs]


def output_types(node: Node) -> list[ValueType]:
    bodies = list(node.bodies.values())
    if node.is_op("If") and len(bodies) == 2:
        branches = (
            [_outside(v.type, _captured(node, body)) for v in body.outputs] for body in bodies
        )
        return [either(a, b) for a, b in zip(*branches, strict=True)]
    if node.is_op("SequenceMap"):
        return [SequenceType(without_shape(value.type)) for value in bodies[0].outputs]
    if node.is_op("Scan") and node.version < 9:
        return [without_shape(value.type) for value in bodies[0].outputs]
    if node.is_op("Loop", "Scan") and len(bodies[0].inputs) - len(node.captures) >= len(
        node.inputs
    ):
        return _iterated(node, bodies[0])
    return []


def _iterated(node: Node, body: Graph) -> list[ValueType]:
    sizes, carried = _captured(node, body), carried_of(node, body)
    finals: list[ValueType] = []
    for link in carried:
        inner, result = body.inputs[link.input], body.outputs[link.output]
        steady = _matched([(inner.type, node.input(link.input).type)])
        if inner.has_shape and result.has_shape:
            pairs = zip(inner.shape, result.shape, strict=False)
            varying = {before for before, after in pairs if before != after}
            sizes |= {dim: outer for dim, outer in steady.items() if dim not in varying}
        finals.append(_outside(inner.type, sizes))
    rows = [value.type for value in body.outputs[len(carried) + node.is_op("Loop") :]]
    if node.is_op("Loop"):
        count = _trip_count(node, body)
    else:
        own = (value.type for value in body.inputs[len(carried) :])
        sizes |= _matched(zip(own, scanned_types(node), strict=False))
        count = next((x.shape[axis] for x, axis in _scanned(node) if x.has_shape), symbol("?Scan"))
    axes = node.attributes.get("scan_output_axes") or [0] * len(rows)
    return finals + [
        _stacked(row, count, axis, sizes) for row, axis in zip(rows, axes, strict=True)
    ]


def _trip_count(node: Node, body: Graph) -> Dim:
    limit, flag = node.optional_input(0), node.optional_input(1)
    stays_on = len(body.inputs) > 1 and any(
        v is body.inputs[1] or _is_true(v) for v in body.outputs[:1]
    )
    if (
        limit
        and is_known(limit)
        and len(limit.integers) == 1
        and (not flag or (_is_true(flag) and stays_on))
    ):
        return max_dim(limit.integers[0], 0)
    return symbol("?Loop")


def _is_true(value: Value) -> bool:
    return value.constant is not None and bool(value.constant.all())


def _stacked(row: ValueType, count: Dim, axis: int, sizes: Mapping[Dim, Dim]) -> ValueType:
    """Only the sizes that the body's inputs have are sure to hold with no iteration too."""
    if not isinstance(row, TensorType) or row.shape is None:
        return row if isinstance(row, TensorType) else None
    shape = [dim if isinstance(dim, int) else sizes.get(dim, symbol("?")) for dim in row.shape]
    shape.insert(normal_axis(axis, len(shape) + 1), count)
    return TensorType(row.dtype, tuple(shape))


def _captured(node: Node, body: Graph) -> dict[Dim, Dim]:
    inner = body.inputs[len(body.inputs) - len(node.captures) :]
    return _matched((a.type, b.type) for a, b in zip(inner, node.captures, strict=True))


def _matched(pairs: Iterable[tuple[ValueType, ValueType]]) -> dict[Dim, Dim]:
    """What the sizes of a body's inputs are called outside. A later sweep gives other names."""
    sizes: dict[Dim, Dim] = {}
    for inner, outer in pairs:
        if isinstance(inner, TensorType) and isinstance(outer, TensorType):
            sizes.update(zip(inner.shape or (), outer.shape or (), strict=False))
    return sizes


def _outside(kind: ValueType, sizes: Mapping[Dim, Dim]) -> ValueType:
    """`kind` without the symbols that exist only inside a body."""

    def renamed(dim: Dim) -> Dim:
        if all(sizes.get(part) == part for part in symbols_of(dim)):
            return dim
        return sizes[dim] if dim in sizes else symbol("?")

    return map_dims(kind, renamed)

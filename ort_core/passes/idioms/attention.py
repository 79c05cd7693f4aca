"""Attention: `softmax(mask(scale * query @ key.T)) @ value`.

Its node is `FusedAttention(query, key, value, mask, blind)`, whose operands all broadcast.

- `mask` is added to the scores. With the attribute `fill`, it is boolean, and a score becomes
  `fill` where the mask equals `fills_where`.
- A query's weights are 0 where `blind` is true. With `zero_for_nan`, NaN weights are 0.
- With `transposed_key`, the key is [..., depth, keys].
- With `grouped`, the key and the value are [batch, heads, 1, keys, depth], and each of their heads
  serves as many neighbouring heads of the query.
- With `stash_type`, Softmax is taken in that type.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ort_core.graph.dims import Shape, symbols_of
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.patterns import Op, match
from ort_core.passes.idioms.polynomials import made_by, number
from ort_core.passes.idioms.units import unit_of
from ort_core.plugins.records import Unit

_SOFTMAX = Op("Softmax", "scores", name="softmax")
# Exporters give zeros for a query that may see no key, in one of two ways.
_WEIGHTS = (
    _SOFTMAX,
    Op("Where", Op("IsNaN", _SOFTMAX, name="is_nan"), 0.0, "softmax"),
    Op("Where", "is_blind", 0.0, _SOFTMAX),
    Op("Cast", Op("Softmax", Op("Cast", "scores"), name="softmax")),
)


def attention_units(graph: Graph, node: Node) -> Iterator[Unit]:
    if unit := attention_ending_in(graph, node):
        yield unit


def attention_ending_in(graph: Graph, last: Node, sees_shared: bool = False) -> Unit | None:
    """The unit whose second product is `last`.

    With `sees_shared`, its members may include views of the key and the value that other nodes read
    too. That suits a compiler that drops what is dead, and not `ort_group_nodes`.
    """
    if not last.is_op("MatMul") or last.function:
        return None
    (weights, v), shape = last.reads, last.output.shape
    found = match(graph, _WEIGHTS, weights)
    if not found or not graph.only_consumer(weights) or weights is v:
        return None
    trail = _Trail(graph, sees_shared, list(reversed(found.nodes)))
    scores, blind = found["scores"], found.values.get("is_blind")
    axis = next(node for node in found.nodes if node.is_op("Softmax")).attributes["axis"]
    if min(weights.rank, v.rank) < 2 or axis not in (-1, scores.rank - 1):
        return None
    if not _may_equal(weights.shape[:-1], shape[:-1]) or scores.dtype != weights.dtype:
        return None
    if blind and blind.shape[-1:] != (1,):
        return None
    attributes: dict[str, Any] = {"zero_for_nan": "is_nan" in found.values}
    if found["softmax"].dtype != scores.dtype:
        if scores.dtype != np.float16 or found["softmax"].dtype != np.float32:
            return None
        attributes["stash_type"] = 1
    scores, mask = trail.unmasked(scores, attributes)
    product = trail.producer(trail.unscaled(scores), "MatMul")
    if product is None or not _may_equal(product.output.shape, weights.shape):
        return None
    trail.nodes.append(product)
    q, k = map(trail.unscaled, product.reads)
    if min(q.rank, k.rank) < 2:
        return None
    upright = trail.untransposed(k)
    heads = trail.unrepeated(upright, v) if upright and q.shape[:-1] == shape[:-1] else None
    attributes |= {"scale": trail.scale, "transposed_key": not upright, "grouped": bool(heads)}
    operands = q, *(heads or (upright or k, v)), mask, blind
    return unit_of((*reversed(trail.nodes), last), "FusedAttention", *operands, **attributes)


@dataclass
class _Trail:
    """Walks back from the second product. `nodes` are those that it has seen through."""

    graph: Graph
    sees_shared: bool = False
    nodes: list[Node] = field(default_factory=list)
    scale: float = 1

    def producer(self, value: Value, *op_types: str) -> Node | None:
        """The producer of a value that nothing else needs."""
        node = made_by(self.graph, value, *op_types)
        return node if node and self.graph.only_consumer(value) else None

    def _view(self, value: Value, op_type: str) -> Node | None:
        node = made_by(self.graph, value, op_type)
        is_free = self.sees_shared or self.graph.only_consumer(value)
        return node if node and is_free and node.input(0).has_shape else None

    def unscaled(self, value: Value) -> Value:
        while node := self.producer(value, "Mul", "Div"):
            x, operand = node.reads
            if node.op_type == "Mul" and x.constant is not None:
                x, operand = operand, x
            factor = number(operand)
            if factor is None or not 1e-6 < abs(factor) < 1e6:
                break
            if not x.has_shape or x.shape != value.shape:
                break
            self.scale *= factor if node.op_type == "Mul" else 1 / factor
            self.nodes.append(node)
            value = x
        return value

    def unmasked(self, masked: Value, attributes: dict[str, Any]) -> tuple[Value, Value | None]:
        """The scores and their mask. What says how that is applied is added to `attributes`."""
        node = self.producer(masked, "Add", "Where")
        if node is None:
            return masked, None
        first, second = node.reads[-2:]
        for scores, other in (first, second), (second, first):
            is_product = self.producer(_Trail(self.graph).unscaled(scores), "MatMul")
            if not is_product or other is scores:
                continue
            if node.op_type == "Where":
                if (fill := number(other)) is None:
                    continue
                attributes |= {"fill": fill, "fills_where": other is first}
            self.nodes.append(node)
            return scores, other if node.op_type == "Add" else node.input(0)
        return masked, None

    def untransposed(self, value: Value) -> Value | None:
        """What `value` is with its last two axes exchanged. Exporters may flatten the batch."""
        outer = self._view(value, "Reshape")
        flip = self._view(outer.input(0) if outer else value, "Transpose")
        if not flip or flip.attributes.get("perm") != _swap(flip.output.rank):
            return None
        inner = self._view(flip.input(0), "Reshape") if outer else None
        source = (inner or flip).input(0)
        wanted = tuple(value.shape[axis] for axis in _swap(value.rank))
        if source.shape != wanted or flip.input(0).shape[-2:] != wanted[-2:]:
            return None
        self.nodes += filter(None, [outer, flip, inner])
        return source

    def unrepeated(self, k: Value, v: Value) -> tuple[Value, Value] | None:
        """Both as [batch, heads, 1, keys, depth], if they are that with each head repeated."""
        of_k, of_v = self._repetition(k), self._repetition(v)
        if not (of_k and of_v) or of_k[-1].input(0).shape[1] != of_v[-1].input(0).shape[1]:
            return None
        self.nodes += [*of_k, *of_v]
        return of_k[-1].input(0), of_v[-1].input(0)

    def _repetition(self, value: Value) -> tuple[Node, Node] | None:
        merge = self._view(value, "Reshape")
        repeat = self._view(merge.input(0), "Expand") if merge else None
        if merge is None or repeat is None:
            return None
        source, repeated = repeat.input(0), repeat.output.shape
        if len(repeated) != 5 or source.shape != (*repeated[:2], 1, *repeated[3:]):
            return None
        fits = value.shape == (repeated[0], repeated[1] * repeated[2], *repeated[3:])
        return (merge, repeat) if fits else None


def _may_equal(a: Shape, b: Shape) -> bool:
    """Free sizes count as equal, though in some run one of them may be 1 and broadcast."""
    pairs = zip(a, b, strict=False)
    return len(a) == len(b) and all(m == n or (symbols_of(m) and symbols_of(n)) for m, n in pairs)


def _swap(rank: int) -> tuple[int, ...]:
    return (*range(rank - 2), rank - 1, rank - 2)

"""Recognising attention, however the exporter spelled it."""

from __future__ import annotations

from dataclasses import dataclass, field

from ort_core.expressions import expr as e
from ort_core.graph.nodes import Node, Value
from ort_core.graph.patterns import Op, match
from ort_core.loop_ir.dtypes import F32
from ort_core.loop_ir.ops import RULED_OUT, AttentionForm
from ort_core.loop_ir.translation.attention import attend, grouped
from ort_core.loop_ir.translation.translator import Translator, translations

_SOFTMAX = Op("Softmax", "scores", name="softmax")
# Exporters give zeros for a query that may see no key, in one of two ways.
_WEIGHTS = (
    _SOFTMAX,
    Op("Where", Op("IsNaN", _SOFTMAX, name="is_nan"), 0.0, "softmax"),
    Op("Where", "is_blind", 0.0, _SOFTMAX),
)


@translations.pattern("MatMul")
def attention(t: Translator, weights: Value, v: Value) -> Value | None:
    """One node for `weights @ v`, if the weights are a softmax of masked products."""
    found = match(t.graph, _WEIGHTS, weights)
    if not found or not t.graph.only_consumer(weights) or weights.dtype != F32:
        return None
    trail, blind = _Trail(t, list(found.nodes)), found.values.get("is_blind")
    scores, shape = found["scores"], t.shape
    axis = next(node for node in found.nodes if node.is_op("Softmax")).attributes["axis"]
    if min(weights.rank, v.rank) < 2 or axis not in (-1, scores.rank - 1):
        return None
    if not scores.shape[:-1] == weights.shape[:-1] == shape[:-1] or (
        blind and blind.shape[-1:] != (1,)
    ):
        return None
    if masking := trail.producer(scores, "Add", "Where"):
        candidates = [value for value in masking.reads[-2:] if trail.leads_to_product(value)]
        if not candidates or not _is_mask(masking, scores := candidates[0]):
            return None
        trail.nodes.append(masking)
    product = trail.producer(trail.unscaled(scores), "MatMul")
    if product is None or product.output.shape != weights.shape:
        return None
    q, k = map(trail.unscaled, product.reads)
    if min(q.rank, k.rank) < 2:
        return None

    k, mask = trail.flipped(k), _mask(t, masking, scores) if masking else None
    shared_k, shared_v = trail.unrepeated(k), trail.unrepeated(v)
    if (
        shared_k
        and shared_v
        and shared_k.shape[1] == shared_v.shape[1]
        and q.shape[:-1] == shape[:-1]
    ):
        k, v, heads = shared_k, shared_v, (shared_k.shape[1], shape[1] // shared_k.shape[1])
        q, mask, blind = grouped(t, q, heads), *(x and grouped(t, x, heads) for x in (mask, blind))
        shape = (shape[0], *heads, *shape[2:])
    t.absorb(product, *trail.nodes)
    replaces = masking is not None and masking.op_type == "Where"
    form = AttentionForm(trail.scale, replaces=replaces, zero_for_nan="is_nan" in found.values)
    return t.reshape(attend(t, q, k, v, shape, form, mask=mask, blind=blind), t.shape)


@dataclass
class _Trail:
    """Walks back from the second product. `nodes` are those that it has seen through."""

    t: Translator
    nodes: list[Node] = field(default_factory=list)
    scale: float = 1

    def producer(self, value: Value, *op_types: str) -> Node | None:
        """The producer of a value that nothing else needs."""
        return (
            self._shared_producer(value, *op_types) if self.t.graph.only_consumer(value) else None
        )

    def _shared_producer(self, value: Value, *op_types: str) -> Node | None:
        node = self.t.graph.producer(value)
        return node if node and node.is_op(*op_types) and node.input(0).has_shape else None

    def unscaled(self, value: Value) -> Value:
        while node := self.producer(value, "Mul", "Div"):
            x, factor = node.reads
            if node.op_type == "Mul" and x.constant is not None:
                x, factor = factor, x
            number = _number(factor)
            if number is None or x.shape != value.shape or not 1e-6 < abs(number) < 1e6:
                break
            self.scale *= number if node.op_type == "Mul" else 1 / number
            self.nodes.append(node)
            value = x
        return value

    def leads_to_product(self, value: Value) -> bool:
        return self.producer(_Trail(self.t).unscaled(value), "MatMul") is not None

    def flipped(self, value: Value) -> Value:
        """`value` with its last two axes exchanged. Some exporters flatten the batch to do that."""
        outer = self._shared_producer(value, "Reshape")
        flip = self._shared_producer(outer.input(0) if outer else value, "Transpose")
        if flip and flip.attributes.get("perm") == _swap(flip.output.rank):
            inner = self._shared_producer(flip.input(0), "Reshape") if outer else None
            source = (inner or flip).input(0)
            wanted = tuple(value.shape[axis] for axis in _swap(value.rank))
            if source.shape == wanted and flip.input(0).shape[-2:] == wanted[-2:]:
                self.nodes += filter(None, [inner, outer])
                return source
        return self.t.transpose(value, _swap(value.rank))

    def unrepeated(self, value: Value) -> Value | None:
        """[batch, heads, 1, keys, depth], if `value` is that with each head repeated."""
        merge = self._shared_producer(value, "Reshape")
        repeat = self._shared_producer(merge.input(0), "Expand") if merge else None
        if merge is None or repeat is None:
            return None
        source, repeated = repeat.input(0), repeat.output.shape
        if len(repeated) != 5 or source.shape != (*repeated[:2], 1, *repeated[3:]):
            return None
        if value.shape != (repeated[0], repeated[1] * repeated[2], *repeated[3:]):
            return None
        self.nodes += [merge, repeat]
        return source


def _swap(rank: int) -> tuple[int, ...]:
    return (*range(rank - 2), rank - 1, rank - 2)


def _number(value: Value) -> float | None:
    data = value.constant
    return float(data.item()) if data is not None and data.size == 1 else None


def _is_mask(masking: Node, scores: Value) -> bool:
    first, second = masking.reads[-2:]
    other = second if first is scores else first
    if other is scores or scores.shape != masking.output.shape:
        return False
    return masking.op_type == "Add" or (_number(other) or 0) <= RULED_OUT


def _mask(t: Translator, masking: Node, scores: Value) -> Value:
    first, second = masking.reads[-2:]
    if masking.op_type == "Add":
        return second if first is scores else first
    zero = t.constant(0, F32)
    choices = (zero, t.reshape(second, ())) if first is scores else (t.reshape(first, ()), zero)
    return t.loop(e.where, masking.input(0), *choices)

"""Recognising attention, however the exporter spelled it."""

from __future__ import annotations

from dataclasses import dataclass, field

from ort_core.provider import Node, Value
from ort_core.provider import expr as e
from ort_core.provider.shapes import Shape
from ort_cpu.codegen.values import F32
from ort_cpu.kernels.attention import RULED_OUT
from ort_cpu.translation.translator import Translator


@dataclass
class _Trail:
    """Walks back from the second product, through nodes that nothing else needs."""

    t: Translator
    nodes: list[Node] = field(default_factory=list)
    scale: float = 1

    def producer(self, value: Value, *op_types: str) -> Node | None:
        node = self.t.graph.producer(value)
        is_private = self.t.graph.only_consumer(value) is not None
        return node if node and node.is_op(*op_types) and is_private else None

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

    def unrepeated(self, value: Value) -> Value | None:
        """[batch, heads, 1, keys, depth], if `value` is that with each head repeated."""
        merge = self.t.graph.producer(value)
        repeat = self.t.graph.producer(merge.input(0)) if merge and merge.is_op("Reshape") else None
        if merge is None or repeat is None or not repeat.is_op("Expand") or value.rank != 4:
            return None
        source, repeated = repeat.input(0), repeat.output.shape
        if len(repeated) != 5 or source.shape != (*repeated[:2], 1, *repeated[3:]):
            return None
        if value.shape != (repeated[0], repeated[1] * repeated[2], *repeated[3:]):
            return None
        self.nodes += [merge, repeat]
        return source


def _number(value: Value) -> float | None:
    return (
        float(value.constant.item())
        if value.constant is not None and value.constant.size == 1
        else None
    )


def attention(t: Translator, weights: Value, v: Value) -> Value | None:
    """One node for `weights @ v`, if the weights are a softmax of masked products."""
    trail = _Trail(t)
    softmax = trail.producer(weights, "Softmax")
    if softmax is None or weights.dtype != F32 or min(weights.rank, v.rank) < 2:
        return None
    if softmax.attributes["axis"] not in (-1, weights.rank - 1):
        return None
    scores, masking = softmax.input(0), trail.producer(softmax.input(0), "Add", "Where")
    if masking:
        candidates = [value for value in masking.reads[-2:] if trail.leads_to_product(value)]
        if not candidates or not _is_mask(masking, candidates[0]):
            return None
        scores = candidates[0]
    product = trail.producer(trail.unscaled(scores), "MatMul")
    if (
        product is None
        or product.output.shape != weights.shape
        or t.shape[:-1] != weights.shape[:-1]
    ):
        return None
    q, k = map(trail.unscaled, product.reads)
    if min(q.rank, k.rank) < 2 or not all(isinstance(x.shape[-1], int) for x in (q, v)):
        return None
    mask = _mask(t, masking, scores) if masking else None
    flip, shape = t.graph.producer(k), t.shape
    swap = (*range(k.rank - 2), k.rank - 1, k.rank - 2)
    is_flipped = flip and flip.is_op("Transpose") and flip.attributes.get("perm") == swap
    shared_k = trail.unrepeated(flip.input(0)) if flip and is_flipped else None
    shared_v = trail.unrepeated(v)
    if (
        shared_k
        and shared_v
        and shared_k.shape[1] == shared_v.shape[1]
        and q.shape[:-1] == shape[:-1]
    ):
        k, v, heads = shared_k, shared_v, (shared_k.shape[1], shape[1] // shared_k.shape[1])
        q, mask, shape = (
            _grouped(t, q, heads),
            mask and _grouped(t, mask, heads),
            (shape[0], *heads, *shape[2:]),
        )
    else:
        k = t.transpose(k, swap)
    t.absorb(softmax, product, *trail.nodes, *filter(None, [masking]))
    replaces = masking is not None and masking.op_type == "Where"
    inputs = [q, k, v, *filter(None, [mask])]
    return t.reshape(
        t.node("Attention", inputs, F32, shape, scale=trail.scale, replaces=replaces), t.shape
    )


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


def _grouped(t: Translator, x: Value, heads: Shape) -> Value:
    batch, count, *rest = (1,) * (4 - x.rank) + x.shape
    if count == 1:
        return t.reshape(x, (batch, 1, 1, *rest))
    full = t.expand(x, (batch, heads[0] * heads[1], *rest))
    return t.reshape(full, (batch, *heads, *rest))

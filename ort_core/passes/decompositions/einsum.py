"""Einsum, as a product or a reduction for each pair of operands from the left."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np

from ort_core.graph.nodes import Value
from ort_core.passes.decompositions.shorthand import integers, reshaped, size_of
from ort_core.passes.decompositions.table import decompositions
from ort_core.shapes.math_rules import einsum_labels

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


@dataclass(frozen=True)
class _Term:
    value: Value
    labels: Sequence[str]

    def size(self, g: GraphBuilder, label: str) -> Value:
        """As a vector of one element. It is 1 for a label that the term lacks."""
        if label not in self.labels:
            return g.constant([1], np.int64)
        return size_of(g, self.value, self.labels.index(label))


@decompositions.register("Einsum")
def einsum(g: GraphBuilder, *operands: Value, equation: str) -> Value:
    spellings, result = einsum_labels(equation, [operand.rank for operand in operands])
    term, *others = (_distinct(g, *pair) for pair in zip(operands, spellings, strict=True))
    last_use = {label: number for number, other in enumerate(others) for label in other.labels}
    for number, other in enumerate(others):
        later = (label for label, last in last_use.items() if last > number)
        term = _joined(g, term, other, {*result, *later})
    return _arranged(g, _summed(g, term, result), *_singly(result))


def _singly(labels: Sequence[str]) -> list[list[str]]:
    return [[label] for label in labels]


def _distinct(g: GraphBuilder, x: Value, labels: Sequence[str]) -> _Term:
    """Without axes of size 1, which broadcast, and with a diagonal for a label that repeats."""
    if ones := [axis for axis, size in enumerate(x.shape) if size == 1]:
        x = g.op("Squeeze", x, integers(g, *ones))
    labels = [label for axis, label in enumerate(labels) if axis not in ones]
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        pair = [axis for axis, label in enumerate(labels) if label == repeated][:2]
        rest = [axis for axis in range(len(labels)) if axis not in pair]
        x = _diagonal(g, g.op("Transpose", x, perm=(*rest, *pair)))
        labels = [*(labels[axis] for axis in rest), repeated]
    return _Term(x, labels)


def _diagonal(g: GraphBuilder, x: Value) -> Value:
    """Of the last two axes. A slice with a free step would have no symbolic length."""
    outer, size = g.op("Shape", x, end=-2), size_of(g, x, -1)
    count, step = g.op("Mul", size, size), g.op("Add", size, integers(g, 1))
    flat, last = reshaped(g, x, outer, count), integers(g, -1)
    if step.constant is not None:
        return g.op("Slice", flat, integers(g, 0), count, last, step)
    rows = reshaped(g, g.op("Pad", flat, integers(g, 0, size), None, last), outer, size, step)
    return g.op("Gather", rows, g.constant(0, np.int64), axis=-1)


def _arranged(g: GraphBuilder, term: _Term, *groups: Sequence[str]) -> Value:
    """An axis for each group of labels."""
    present = [[label for label in group if label in term.labels] for group in groups]
    perm = [term.labels.index(label) for group in present for label in group]
    x = term.value if perm == sorted(perm) else g.op("Transpose", term.value, perm=perm)
    if all(len(group) == 1 for group in present):
        return x
    sizes = ([term.size(g, label) for label in group] or [integers(g, 1)] for group in present)
    return reshaped(g, x, *(reduce(partial(g.op, "Mul"), factors) for factors in sizes))


def _summed(g: GraphBuilder, term: _Term, kept: Collection[str]) -> _Term:
    if not (axes := [axis for axis, label in enumerate(term.labels) if label not in kept]):
        return term
    sums = g.op("ReduceSum", term.value, integers(g, *axes), keepdims=0)
    return _Term(sums, [label for label in term.labels if label in kept])


def _joined(g: GraphBuilder, a: _Term, b: _Term, kept: Collection[str]) -> _Term:
    a, b = _summed(g, a, {*kept, *b.labels}), _summed(g, b, {*kept, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    if not (inner and rows and columns):  # no element is used often enough for a MatMul to pay
        every = [*a.labels, *columns]
        factors = (_arranged(g, term, *_singly(every)) for term in (a, b))
        return _summed(g, _Term(g.op("Mul", *factors), every), kept)
    a, b = _broadcast(g, a, b, inner), _broadcast(g, b, a, inner)
    left = _arranged(g, a, *_singly(batch), rows, inner)
    y = g.op("MatMul", left, _arranged(g, b, *_singly(batch), inner, columns))
    sizes = [*(a.size(g, label) for label in rows), *(b.size(g, label) for label in columns)]
    return _Term(reshaped(g, y, g.op("Shape", y, end=-2), *sizes), [*batch, *rows, *columns])


def _broadcast(g: GraphBuilder, term: _Term, other: _Term, labels: Sequence[str]) -> _Term:
    """A free size may be 1 in a run, and MatMul does not broadcast the axis that it sums."""
    theirs = dict(zip(other.labels, other.value.shape, strict=True))
    own = dict(zip(term.labels, term.value.shape, strict=True))
    free = [k for k in labels if own[k] != theirs[k] and not isinstance(own[k], int)]
    if not free:
        return term
    sizes = (other.size(g, label) if label in free else 1 for label in term.labels)
    return _Term(g.op("Expand", term.value, integers(g, *sizes)), term.labels)

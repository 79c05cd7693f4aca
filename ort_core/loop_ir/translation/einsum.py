"""Einsum, as a product or a reduction for each pair of operands from the left."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ort_core.errors import Unsupported
from ort_core.graph.dims import Dim, product
from ort_core.graph.nodes import Value
from ort_core.loop_ir.dtypes import F32
from ort_core.loop_ir.ops import BatchMatMul
from ort_core.loop_ir.primitives import reduce_sum
from ort_core.loop_ir.translation.products import dense
from ort_core.loop_ir.translation.translator import Translator, translations
from ort_core.shapes.math_rules import einsum_labels


@dataclass(frozen=True)
class _Term:
    value: Value
    labels: Sequence[str]


@dataclass(frozen=True)
class _Contraction:
    t: Translator
    sizes: Mapping[str, Dim]

    def arranged(self, term: _Term, groups: Sequence[Sequence[str]]) -> Value:
        """An axis for each group of labels. Those that the term lacks have size 1."""
        present = [[label for label in group if label in term.labels] for group in groups]
        perm = [term.labels.index(label) for group in present for label in group]
        shape = tuple(product(map(self.sizes.__getitem__, group)) for group in present)
        return self.t.reshape(self.t.transpose(term.value, perm), shape)

    def term(self, value: Value, labels: Sequence[str]) -> _Term:
        return _Term(self.t.reshape(value, tuple(map(self.sizes.__getitem__, labels))), labels)

    def summed(self, term: _Term, kept: Collection[str]) -> _Term:
        if not (axes := [axis for axis, label in enumerate(term.labels) if label not in kept]):
            return term
        sums = self.t.loop(reduce_sum, term.value, axes=axes, reduces=True)
        return self.term(sums, [label for label in term.labels if label in kept])

    def joined(self, a: _Term, b: _Term, kept: Collection[str]) -> _Term:
        a, b = self.summed(a, {*kept, *b.labels}), self.summed(b, {*kept, *a.labels})
        batch = [label for label in a.labels if label in b.labels and label in kept]
        inner = [label for label in a.labels if label not in kept]
        rows = [label for label in a.labels if label not in b.labels]
        columns = [label for label in b.labels if label not in a.labels]
        t, labels, outer = self.t, [*batch, *rows, *columns], [[label] for label in batch]
        if a.value.dtype != F32 or not (inner and rows and columns):
            every = [*a.labels, *columns]
            factors = (self.arranged(term, [[label] for label in every]) for term in (a, b))
            shape = tuple(self.sizes[label] for label in every)
            return self.summed(
                _Term(t.loop(lambda a, b: a * b, *factors, shape=shape), every), kept
            )
        left = self.arranged(a, [*outer, rows, inner])
        right = self.arranged(b, [*outer, inner, columns])
        if right.constant is not None and not batch:
            return self.term(dense(t, left, right.constant), labels)
        shape = (*left.shape[:-1], right.shape[-1])
        return self.term(t.emit(BatchMatMul(), [left, right], F32, shape), labels)


@translations.register("Einsum")
def einsum(t: Translator, *operands: Value, equation: str) -> Value:
    spellings, result = einsum_labels(equation, [operand.rank for operand in operands])
    sizes: dict[str, Dim] = {}
    terms = []
    for operand, labels in zip(operands, spellings, strict=True):
        sized = {label: n for label, n in zip(labels, operand.shape, strict=True) if n != 1}
        if len(set(labels)) < len(labels) or any(
            sizes.setdefault(k, n) != n for k, n in sized.items()
        ):
            raise Unsupported("it takes a diagonal, or its sizes may broadcast")
        terms.append(_Term(t.reshape(operand, tuple(sized.values())), list(sized)))
    contraction, (term, *others) = _Contraction(t, sizes), terms
    last_use = {label: number for number, other in enumerate(others) for label in other.labels}
    for number, other in enumerate(others):
        later = (label for label, last in last_use.items() if last > number)
        term = contraction.joined(term, other, {*result, *later})
    return contraction.arranged(contraction.summed(term, result), [[label] for label in result])

"""Einsum with one or two operands, as transposes around one MatMul."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from ort_core.provider import Unsupported
from ort_qnn.builders.indexing import take
from ort_qnn.builders.matrices import matmul
from ort_qnn.builders.reductions import reduced
from ort_qnn.builders.registry import ops
from ort_qnn.network.dtypes import INT32
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Tensor

_ELLIPSIS_LABELS = "0123456789"


@ops.lowering("Einsum")
def einsum(g: Emitter, *operands: Tensor, equation: str) -> Tensor:
    if len(operands) > 2:
        raise Unsupported("QNN contracts at most two operands")
    terms, result = _labels(equation, operands)
    pairs = [_distinct(g, x, term) for x, term in zip(operands, terms, strict=True)]
    (a, left), (b, right) = pairs[0], pairs[-1] if len(pairs) > 1 else (None, "")
    a, left = _summed(g, a, left, keep=right + result)
    if b is not None:
        a, left = _contracted(g, a, left, *_summed(g, b, right, keep=left + result), result)
    return g.transpose(a, [left.index(label) for label in result if label in left])


def _labels(equation: str, operands: tuple[Tensor, ...]) -> tuple[list[str], str]:
    """A label for each axis of the operands and of the result, with digits for an ellipsis."""
    sources, arrow, result = equation.replace(" ", "").partition("->")
    terms, widest = [], ""
    for term, x in zip(sources.split(","), operands, strict=True):
        hidden = _ELLIPSIS_LABELS[: max(x.rank - len(term.replace("...", "")), 0)][::-1]
        terms.append(term.replace("...", hidden))
        widest = max(widest, hidden, key=len)
    if arrow:
        return terms, result.replace("...", widest)
    counts = Counter(filter(str.isalpha, sources))
    return terms, widest + "".join(sorted(label for label in counts if counts[label] == 1))


def _distinct(g: Emitter, x: Tensor, term: str) -> tuple[Tensor, str]:
    """Without axes of size 1, which may broadcast, and with diagonals for labels that repeat."""
    term = "".join(label for label, size in zip(term, x.shape, strict=True) if size != 1)
    x = g.reshape(x, [size for size in x.shape if size != 1])
    while repeated := next((label for label in term if term.count(label) > 1), None):
        pair = term.index(repeated), term.rindex(repeated)
        rest, size = [axis for axis in range(x.rank) if axis not in pair], x.shape[pair[0]]
        x = g.transpose(x, [*rest, *pair])
        diagonal = Tensor.of(np.arange(size, dtype=INT32) * (size + 1))
        flat = g.reshape(x, (x.size // size**2, size**2))
        x = g.reshape(take(g, flat, diagonal, 1), x.shape[:-1])
        term = "".join(term[axis] for axis in rest) + repeated
    return x, term


def _summed(g: Emitter, x: Tensor, term: str, keep: str) -> tuple[Tensor, str]:
    axes = [axis for axis, label in enumerate(term) if label not in keep]
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    kept = "".join(label for label in term if label in keep)
    return g.reshape(reduced(g, "ReduceSum", x, axes), shape), kept


def _contracted(
    g: Emitter, a: Tensor, left: str, b: Tensor, right: str, result: str
) -> tuple[Tensor, str]:
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    batch = [label for label in result if label in left and label in right]
    rows = [label for label in result if label in left and label not in right]
    columns = [label for label in result if label in right and label not in left]
    inner = [label for label in left if label not in result]

    def arranged(x: Tensor, term: str, *groups: list[str]) -> Tensor:
        x = g.transpose(x, [term.index(label) for group in groups for label in group])
        shape = [math.prod(sizes[label] for label in group) for group in groups]
        return g.reshape(x, shape if batch else shape[1:])

    y = matmul(g, arranged(a, left, batch, rows, inner), arranged(b, right, batch, inner, columns))
    labels = "".join(batch + rows + columns)
    return g.reshape(y, [sizes[label] for label in labels]), labels

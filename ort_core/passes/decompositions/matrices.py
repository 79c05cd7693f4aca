"""Matrix products with extras."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Value
from ort_core.passes.decompositions.table import MICROSOFT, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder

_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "Gelu")


@decompositions.register("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    g: GraphBuilder,
    a: Value,
    b: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
    activation: str = "",
) -> Value:
    if activation and activation not in _ACTIVATIONS:
        raise Unsupported(f"the activation is {activation!r}, not one of {_ACTIVATIONS}")
    y = g.op(
        "MatMul", _transposed(g, a, transA, transBatchA), _transposed(g, b, transB, transBatchB)
    )
    if alpha != 1:
        y = g.op("Mul", y, g.constant(alpha, like=y))
    if bias is not None:
        y = g.op("Add", y, bias)
    return g.op(activation, y) if activation else y


def _transposed(g: GraphBuilder, x: Value, matrix: int, batch: int) -> Value:
    if not (matrix or batch) or x.rank < 2:
        return x
    perm = list(range(x.rank))
    if batch:
        perm = [*perm[1:-1], 0, perm[-1]]
    if matrix:
        perm[-2:] = perm[-1], perm[-2]
    return g.op("Transpose", x, perm=tuple(perm))

"""Matrix products and convolutions with extras."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Node, Value
from ort_core.passes.decompositions.activations import activated
from ort_core.passes.decompositions.shorthand import (
    cast,
    channels_at_end,
    channels_first,
    integers,
    plus,
    times,
    unsqueezed,
)
from ort_core.passes.decompositions.table import INNER, MICROSOFT, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


_WINDOW_ATTRIBUTES = (
    "auto_pad", "ceil_mode", "dilations", "group", "kernel_shape", "pads", "strides"
)  # fmt: skip


def window_attributes(node: Node) -> dict[str, Any]:
    """Those attributes of a fused convolution or pool that the plain op has too."""
    return {name: node.attributes[name] for name in _WINDOW_ATTRIBUTES if name in node.attributes}


@decompositions.register("FusedMatMul", "SparseToDenseMatMul", "TransposeMatMul", domain=MICROSOFT)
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
    a, b = _transposed(g, a, transA, transBatchA), _transposed(g, b, transB, transBatchB)
    if a.dtype == np.float16 and abs(alpha) < 1:  # or else the product might overflow
        a, alpha = times(g, a, alpha), 1
    return activated(g, plus(g, times(g, g.op("MatMul", a, b), alpha), bias), activation)


def _transposed(g: GraphBuilder, x: Value, matrix: int, batch: int) -> Value:
    if not (matrix or batch) or (x.has_shape and x.rank < 2):
        return x
    if not x.has_shape:
        source, target = "i...j" if batch else "...ij", "...ji" if matrix else "...ij"
        return g.op("Einsum", x, equation=f"{source}->{target}")
    perm = list(range(x.rank))
    if batch:
        perm = [*perm[1:-1], 0, perm[-1]]
    if matrix:
        perm[-2:] = perm[-1], perm[-2]
    return g.op("Transpose", x, perm=tuple(perm))


@decompositions.register("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    g: GraphBuilder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Value:
    y = g.op("Gemm", a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return activated(
        g, y, activation, alpha=activation_alpha, beta=activation_beta, gamma=activation_gamma
    )


@decompositions.register("FusedConv", domain=MICROSOFT)
def fused_conv(
    g: GraphBuilder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    node: Node,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
) -> Value:
    y = g.op("Conv", x, w, bias, **window_attributes(node))
    return activated(g, plus(g, y, residual), activation, *activation_params)


@decompositions.register("ConvTransposeWithDynamicPads", domain=MICROSOFT)
def conv_transpose_with_dynamic_pads(
    g: GraphBuilder,
    x: Value,
    w: Value,
    pads: Value | None = None,
    bias: Value | None = None,
    *,
    node: Node,
    auto_pad: str = "NOTSET",
    output_padding: tuple[int, ...] = (),
) -> Value:
    form = window_attributes(node)
    if output_padding:
        form["output_padding"] = output_padding
    if pads is None or auto_pad.startswith("SAME"):
        return g.op("ConvTranspose", x, w, bias, **form)
    whole = g.op("ConvTranspose", x, w, **form)
    y = g.op("Pad", whole, g.op("Neg", pads), None, integers(g, *range(2, w.rank)))
    return plus(g, y, bias and unsqueezed(g, bias, *range(1, w.rank - 1)))


@decompositions.register("NhwcConv", domain=MICROSOFT)
def nhwc_conv(
    g: GraphBuilder, x: Value, w: Value, bias: Value | None = None, *, node: Node
) -> Value:
    operands = channels_first(g, x, w.rank), channels_first(g, w, w.rank), bias
    return channels_at_end(g, g.op("Conv", *operands, **window_attributes(node)), w.rank)


@decompositions.register("NhwcMaxPool", domain=MICROSOFT)
def nhwc_max_pool(g: GraphBuilder, x: Value, *, node: Node, kernel_shape: tuple[int, ...]) -> Value:
    rank = len(kernel_shape) + 2
    y = g.op("MaxPool", channels_first(g, x, rank), **window_attributes(node))
    return channels_at_end(g, y, rank)


@decompositions.register("CDist", domain=MICROSOFT)
def pairwise_distances(
    g: GraphBuilder, a: Value, b: Value, *, metric: str = "sqeuclidean"
) -> Value:
    if metric not in ("euclidean", "sqeuclidean"):
        raise Unsupported(f"the metric is {metric!r}, not euclidean or sqeuclidean")
    squares = g.op("SquaredDistances", a, b, domain=INNER)
    return g.op("Sqrt", squares) if metric == "euclidean" else squares


@decompositions.register("SquaredDistances", domain=INNER)
def squared_distances(g: GraphBuilder, a: Value, b: Value) -> Value:
    """From each row of `a` to each row of `b`. The terms cancel, so they are taken in float64."""
    rows, others = cast(g, a, np.float64), cast(g, b, np.float64)
    norms = g.op("ReduceSumSquare", rows, integers(g, 1))
    other_norms = g.op("ReduceSumSquare", others, integers(g, 1), keepdims=0)
    squares = plus(g, g.op("Gemm", rows, others, other_norms, alpha=-2.0, transB=1), norms)
    return g.op("CastLike", g.op("Relu", squares), a)

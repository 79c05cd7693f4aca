"""Matrix products."""

from __future__ import annotations

import math

import numpy as np

from ort_core.provider import Unsupported
from ort_qnn.builders.functions import divide
from ort_qnn.builders.movement import expanded
from ort_qnn.builders.quantization import as_factor, bias_for, scaled
from ort_qnn.builders.reductions import reduced
from ort_qnn.builders.registry import MICROSOFT, ops
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import USUAL_RANK, Tensor

_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "Gelu")


@ops.lowering("MatMul")
def matmul(g: Emitter, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """As NumPy's. `bias` broadcasts to the result."""
    if not a.is_real:
        raise Unsupported("QNN multiplies no matrices of plain integers")
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:])
    b = as_factor(g, b, a)
    a, b = g.with_rank(a, 2), g.reshape(b, (b.size, 1)) if b.rank == 1 else b
    if b.data is not None and b.size == math.prod(b.shape[-2:]):  # else the HTP can mix up a batch
        b = g.reshape(b, b.shape[-2:])
    if b.rank > 2 or b.data is None:
        y = g.reshape(_batched(g, a, b), shape)
        return g.binary("Add", y, bias) if bias else y
    rows, weights = g.reshape(a, (a.size // a.shape[-1], a.shape[-1])), g.transpose(b, (1, 0))
    operands = [rows, weights]
    if bias and bias.data is not None and bias.shape[-1:] == (bias.size,) == b.shape[1:]:
        operands, bias = [*operands, bias_for(g, a, weights, g.reshape(bias, [bias.size]))], None
    y = g.reshape(g.compute("FullyConnected", operands, (rows.shape[0], b.shape[1])), shape)
    return g.binary("Add", y, bias) if bias else y


def _batched(g: Emitter, a: Tensor, b: Tensor) -> Tensor:
    """In rank 5, and with weights quantized by channel, the HTP's op can crash."""
    if b.encoding and b.encoding.axis is not None:
        raise Unsupported("QNN's MatMul takes no batch of weights that are quantized by channel")
    rank = max(a.rank, b.rank)
    a, b = g.with_rank(a, rank), g.with_rank(b, rank)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if rank > USUAL_RANK:
        spread = (
            x if x.size == math.prod(x.shape[-2:]) else expanded(g, x, batch + x.shape[-2:])
            for x in (a, b)
        )
        a, b = (g.reshape(x, (math.prod(x.shape[:-2]), *x.shape[-2:])) for x in spread)
        batch = (math.prod(batch),)
    return g.compute("MatMul", [a, b], (*batch, a.shape[-2], b.shape[-1]))


def _scaled_product(g: Emitter, a: Tensor, b: Tensor, alpha: float, bias: Tensor | None) -> Tensor:
    """A small factor comes first, since without it the product might overflow."""
    if abs(alpha) <= 1 or b.data is not None:
        return matmul(g, a, scaled(g, b, alpha), bias)
    y = scaled(g, matmul(g, a, b), alpha)
    return g.binary("Add", y, bias) if bias else y


@ops.lowering("Gemm", since=7)
def gemm(
    g: Emitter,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    bias = scaled(g, c, beta) if c and beta else None
    return _scaled_product(g, _transposed(g, a, transA), _transposed(g, b, transB), alpha, bias)


@ops.lowering("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    g: Emitter,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
    activation: str = "",
) -> Tensor:
    if activation and activation not in _ACTIVATIONS:
        raise Unsupported(f"the activation is {activation!r}, not one of {_ACTIVATIONS}")
    a, b = _transposed(g, a, transA, transBatchA), _transposed(g, b, transB, transBatchB)
    y = _scaled_product(g, a, b, alpha, bias)
    if activation == "Relu" and y.encoding and y.encoding.zero_point == np.iinfo(y.dtype).min:
        return y  # saturation has done it
    return g.compute(activation, [y], y.shape) if activation else y


def _transposed(g: Emitter, x: Tensor, matrix: int, batch: int = 0) -> Tensor:
    if batch and x.rank > 2:
        x = g.move_axis(x, 0, -2)
    return g.move_axis(x, -1, -2) if matrix and x.rank > 1 else x


@ops.lowering("Inverse", domain=MICROSOFT)
def inverse(g: Emitter, x: Tensor) -> Tensor:
    if x.shape[-2:] != (2, 2):
        raise Unsupported("QNN inverts only 2 by 2 matrices")
    flat = g.reshape(x, (x.size // 4, 4))
    unit = g.binary("Multiply", reduced(g, "ReduceMax", g.unary("Abs", flat), [1]), 1 / 16)
    flat = divide(g, flat, unit)  # so that the determinant stays in range
    a, b, c, d = (g.slice(flat, {1: range(index, index + 1)}) for index in range(4))
    determinant = g.binary("Subtract", g.binary("Multiply", a, d), g.binary("Multiply", b, c))
    adjugate = g.binary("Multiply", g.concat([d, b, c, a], 1), g.constant([1, -1, -1, 1], x))
    return divide(g, divide(g, adjugate, determinant), unit)

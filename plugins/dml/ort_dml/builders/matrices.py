"""Matrix products, of floats and of 8-bit integers."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ort_core.provider import DType, Node, Unsupported
from ort_dml import operators as dml
from ort_dml.builders.registry import BYTES, MICROSOFT, lowers
from ort_dml.lowering.emitter import Emitter
from ort_dml.tensors import FLOAT32, INT32, Tensor


@dataclass(frozen=True)
class _Matrices:
    """The operands of NumPy's matmul with the four axes that DirectML wants."""

    a: Tensor
    b: Tensor
    output: Tensor

    @staticmethod
    def of(emitter: Emitter, a: Tensor, b: Tensor, dtype: DType) -> _Matrices:
        if not a.rank or not b.rank:
            raise Unsupported("an operand is a scalar")
        a, b = a.with_rank(2), b.along(0, 2) if b.rank == 1 else b
        if a.sizes[-1] != b.sizes[-2]:
            raise Unsupported(f"the shapes {list(a.sizes)} and {list(b.sizes)} do not multiply")
        if b.is_constant and b.count == b.buffer.count:
            b = emitter.arranged(b)
        if math.prod(b.sizes[:-2]) == 1:
            a = emitter.reshape(a, (a.count // a.sizes[-1], a.sizes[-1]))
            b = emitter.reshape(b, b.sizes[-2:])
        batch = np.broadcast_shapes(a.sizes[:-2], b.sizes[:-2])
        pair = (math.prod(batch[:-1]), math.prod(batch[-1:]))
        a, b = (
            emitter.reshape(x.broadcast(batch + x.sizes[-2:]), pair + x.sizes[-2:]) for x in (a, b)
        )
        return _Matrices(a, b, emitter.new(dtype, (*pair, a.sizes[2], b.sizes[3])))

    def per_row(self, parameter: Tensor | None) -> Tensor | None:
        return parameter and _parameter(parameter, 2, self.a)

    def per_column(self, parameter: Tensor | None) -> Tensor | None:
        return parameter and _parameter(parameter, 3, self.b)


def _parameter(parameter: Tensor, axis: int, matrix: Tensor) -> Tensor:
    is_shared = parameter.rank <= 1 or matrix.sizes[:2] == (1, 1)
    if parameter.count != 1 and not (is_shared and parameter.count == matrix.sizes[axis]):
        raise Unsupported("a scale or a zero point differs between the matrices of a batch")
    return parameter.along(axis, 4)


@lowers("MatMul")
def matmul(emitter: Emitter, a: Tensor, b: Tensor, *, node: Node, alpha: float = 1.0) -> Tensor:
    product = _Matrices.of(emitter, a, b, a.dtype)
    emitter.emit(dml.Gemm(product.a, product.b, None, product.output, alpha=alpha))
    return emitter.reshape(product.output, node.output.fixed_shape)


def _oriented(x: Tensor, transposed: int, batch_moved: int = 0) -> Tensor:
    axes = list(range(x.rank))
    if batch_moved:
        axes = [*axes[1:-1], 0, axes[-1]]
    if transposed and x.rank > 1:
        axes[-2:] = axes[-1], axes[-2]
    return x.permuted(axes)


@lowers("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    emitter: Emitter, a: Tensor, b: Tensor, *, node: Node, alpha: float = 1.0
) -> Tensor:
    flag = node.attributes.get
    a = _oriented(a, flag("transA", 0), flag("transBatchA", 0))
    b = _oriented(b, flag("transB", 0), flag("transBatchB", 0))
    return matmul(emitter, a, b, node=node, alpha=alpha)


@lowers("Gemm")
def gemm(
    emitter: Emitter,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    node: Node,
    alpha: float,
    beta: float,
) -> Tensor:
    a, b = _oriented(a, node.attributes["transA"]), _oriented(b, node.attributes["transB"])
    product = _Matrices.of(emitter, a, b, a.dtype)
    addend = c.broadcast(product.output.sizes) if c and beta else None
    emitter.emit(dml.Gemm(product.a, product.b, addend, product.output, alpha=alpha, beta=beta))
    return emitter.reshape(product.output, node.output.fixed_shape)


@lowers("MatMulInteger", types=BYTES)
def matmul_integer(
    emitter: Emitter,
    a: Tensor,
    b: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    *,
    node: Node,
) -> Tensor:
    product = _Matrices.of(emitter, a, b, INT32)
    a_zero, b_zero = product.per_row(a_zero), product.per_column(b_zero)
    emitter.emit(dml.MatrixMultiplyInteger(product.a, a_zero, product.b, b_zero, product.output))
    return emitter.reshape(product.output, node.output.fixed_shape)


@lowers("QLinearMatMul", types=BYTES)
def quantized_matmul(
    emitter: Emitter,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    node: Node,
) -> Tensor:
    product = _Matrices.of(emitter, a, b, y_zero.dtype)
    emitter.emit(
        dml.QuantizedLinearMatrixMultiply(
            product.a,
            _parameter(emitter.cast(a_scale, FLOAT32), 2, product.a),
            product.per_row(a_zero),
            product.b,
            _parameter(emitter.cast(b_scale, FLOAT32), 3, product.b),
            product.per_column(b_zero),
            _parameter(emitter.cast(y_scale, FLOAT32), 2, product.a),
            product.per_row(y_zero),
            product.output,
        )
    )
    return emitter.reshape(product.output, node.output.fixed_shape)

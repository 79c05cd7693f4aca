"""Shape rules for element-wise ops, reductions and matrix products."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ort_core.graph.dims import Shape
from ort_core.graph.nodes import Node, Value
from ort_core.graph.types import DType, TensorType, dtype_from_code
from ort_core.shapes.inference import (
    Inference,
    distinct_axes,
    fixed_integers,
    normal_axis,
    shape_rules,
)

BOOL = np.dtype(bool)


def _one_dtype(*values: Value | None) -> DType:
    dtypes = list(dict.fromkeys(value.dtype for value in values if value))
    if len(dtypes) != 1:
        raise ValueError(f"its inputs must have one type, not {' and '.join(map(str, dtypes))}")
    return dtypes[0]


_UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh CumProd CumSum Elu Erf Exp
    Expm1 Floor Gelu HardSigmoid HardSwish LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu Round
    RotaryEmbedding Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh
    ThresholdedRelu Trilu
"""
_BROADCASTING = """
    Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Clip Div Max Mean Min Mod Mul Or PRelu Sub Sum
    Xor
"""


@shape_rules.register(*_UNARY.split())
def same_as_input(_: Inference, x: Value, *others: Value | None) -> Shape:
    return x.shape


@shape_rules.register("Softmax", "LogSoftmax", "Hardmax", since=13)
def along_axis(_: Inference, x: Value, *, axis: int) -> Shape:
    normal_axis(axis, x.rank)
    return x.shape


@shape_rules.register(*_BROADCASTING.split())
def broadcasting(infer: Inference, x: Value, *others: Value | None) -> TensorType:
    shape = infer.broadcast(x.shape, *(other.shape for other in others if other))
    return TensorType(_one_dtype(x, *others), shape)


@shape_rules.register("Pow")
def power(infer: Inference, x: Value, exponent: Value) -> Shape:
    return infer.broadcast(x.shape, exponent.shape)


@shape_rules.register("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def comparison(infer: Inference, a: Value, b: Value) -> TensorType:
    _one_dtype(a, b)
    return TensorType(BOOL, infer.broadcast(a.shape, b.shape))


@shape_rules.register("Where")
def where(infer: Inference, condition: Value, a: Value, b: Value) -> TensorType:
    return TensorType(_one_dtype(a, b), infer.broadcast(condition.shape, a.shape, b.shape))


@shape_rules.register("Cast", since=6)
def cast(_: Inference, x: Value, *, to: int) -> TensorType:
    return TensorType(dtype_from_code(to), x.shape)


@shape_rules.register("CastLike")
def cast_like(_: Inference, x: Value, like: Value) -> TensorType:
    return TensorType(like.dtype, x.shape)


@shape_rules.register("IsInf", "IsNaN")
def predicate(_: Inference, x: Value) -> TensorType:
    return TensorType(BOOL, x.shape)


def reduced_axes(node: Node) -> list[int]:
    """The axes that a Reduce op reduces, in order."""
    rank = node.input(0).rank
    axes = distinct_axes(fixed_integers(node.optional_input(1)), rank)
    return axes if axes or node.attributes["noop_with_empty_axes"] else list(range(rank))


_REDUCTION_KINDS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
REDUCTIONS = tuple(f"Reduce{kind}" for kind in _REDUCTION_KINDS.split())


@shape_rules.register(*REDUCTIONS)
def reduce(infer: Inference, x: Value, _: Value | None = None, *, keepdims: int) -> Shape:
    axes = reduced_axes(infer.node)
    return tuple(1 if a in axes else d for a, d in enumerate(x.shape) if keepdims or a not in axes)


def matmul_shape(infer: Inference, a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise ValueError("a matrix product takes no scalar")
    infer.equal(a[-1], b[-2] if len(b) > 1 else b[0], "the inner sizes")
    return (*infer.broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


@shape_rules.register("MatMul")
def matmul(infer: Inference, a: Value, b: Value) -> TensorType:
    return TensorType(_one_dtype(a, b), matmul_shape(infer, a.shape, b.shape))


@shape_rules.register("Gemm")
def gemm(
    infer: Inference, a: Value, b: Value, c: Value | None = None, *, transA: int, transB: int
) -> TensorType:
    if (a.rank, b.rank) != (2, 2):
        raise ValueError(f"it takes two matrices, not ranks {a.rank} and {b.rank}")
    shape = matmul_shape(infer, a.shape[:: -1 if transA else 1], b.shape[:: -1 if transB else 1])
    if c is not None:
        infer.broadcast_to(c.shape, shape, "C")
    return TensorType(_one_dtype(a, b, c), shape)


def einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """A label for each axis of each input, and of the result. An ellipsis's axes are numbered."""
    left, arrow, result = equation.replace(" ", "").replace("...", ".").partition("->")
    terms, operands = left.split(","), []
    if len(terms) != len(ranks):
        raise ValueError(f"{equation!r} has {len(terms)} terms for {len(ranks)} inputs")

    def spelt(term: str, spare: int) -> list[str]:
        before, dots, after = term.partition(".")
        return [*before, *(f".{axis}" for axis in range(-spare, 0) if dots), *after]

    widest = 0
    for term, rank in zip(terms, ranks, strict=True):
        spare = rank - len(term.replace(".", ""))
        if spare < 0 or term.count(".") > 1 or (spare and "." not in term):
            raise ValueError(f"{equation!r} does not fit an input of rank {rank}")
        operands.append(spelt(term, spare))
        widest = max(widest, spare)
    if not arrow:
        result = "." + "".join(sorted(c for c in left if c not in ",." and left.count(c) == 1))
    labels = spelt(result, widest)
    if len(set(labels)) < len(labels) or set(labels).difference(*operands):
        raise ValueError(
            f"the result of {equation!r} repeats a label, or has one that no input has"
        )
    return operands, labels


@shape_rules.register("Einsum")
def einsum(infer: Inference, first: Value, *others: Value, equation: str) -> TensorType:
    operands = (first, *others)
    terms, result = einsum_labels(equation, [operand.rank for operand in operands])
    given: dict[str, list[Shape]] = {}
    for labels, operand in zip(terms, operands, strict=True):
        for label, size in zip(labels, operand.shape, strict=True):
            given.setdefault(label, []).append((size,))
    sizes = {label: infer.broadcast(*shapes) for label, shapes in given.items()}
    return TensorType(_one_dtype(*operands), tuple(sizes[label][0] for label in result))

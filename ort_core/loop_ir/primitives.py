"""The primitives that only the loop IR has. NumPy evaluates none of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ort_core.expressions.expr import Expr, Primitive, make_expr
from ort_core.graph.types import DType
from ort_core.loop_ir.dtypes import BOOL, I32, I64


def _primitive(name: str) -> Primitive:
    return Primitive(name, NotImplemented)


# These reduce over the axes of the loop nest that holds them.
reduce_sum, reduce_prod = _primitive("reduce_sum"), _primitive("reduce_prod")
reduce_max, reduce_min = _primitive("reduce_max"), _primitive("reduce_min")
reduce_fmax = _primitive("reduce_fmax")  # it may pass over a NaN
REDUCTIONS = (reduce_sum, reduce_prod, reduce_max, reduce_min, reduce_fmax)

exp_nonpositive = _primitive("exp_nonpositive")
erfc, fma = _primitive("erfc"), _primitive("fma")
rescale = _primitive("rescale")  # the last product of a quantized op, which may be multiplied out
LOOKUP, REINTERPRET = _primitive("lookup"), _primitive("reinterpret")
ROUND = _primitive("round_to_int")

COUNT = make_expr(_primitive("count"), (), I64)
"""How many elements each reduction takes."""


def lookup(table: Expr, index: Expr) -> Expr:
    """An element of the input `table`, moved along its lookup axis. A bad index fails the run."""
    return make_expr(LOOKUP, (index.astype(I64),), table.dtype, table.payload)


def round_to_int(x: Expr) -> Expr:
    """The nearest int32, halves to even, of a float32 that is below 2**22 in size."""
    return make_expr(ROUND, (x,), I32)


def reinterpret(x: Expr, dtype: DType) -> Expr:
    """The same bits, as a number of another type of the same width."""
    if dtype.itemsize != x.dtype.itemsize or BOOL in (dtype, x.dtype):
        raise TypeError(f"{x.dtype} cannot be read as {dtype}")
    return make_expr(REINTERPRET, (x,), dtype)


def identity(reduction: Expr) -> Any:
    """The result of a reduction of no elements."""
    if reduction.primitive in (reduce_sum, reduce_prod):
        return int(reduction.primitive == reduce_prod)
    if reduction.dtype.kind == "f":
        return np.inf if reduction.primitive == reduce_min else -np.inf
    limits = np.iinfo(reduction.dtype)
    return limits.max if reduction.primitive == reduce_min else limits.min

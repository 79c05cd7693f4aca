"""Scans, and arithmetic on integers that the toolkit would do in float64 or not at all."""

from __future__ import annotations

from ort_core.provider import Expr, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.elementwise import formula_of, integer_power
from ort_core.provider.loops import (
    COUNT,
    Translator,
    reduce_max,
    reduce_min,
    reduce_prod,
    reduce_sum,
)
from ort_core.provider.shapes import fixed_integers, normal_axes, reduced_axes
from ort_dml.webgpu.expressions import WHOLE_EXPONENT
from ort_dml.webgpu.kernels.scans import Scan
from ort_dml.webgpu.storage import BOOL, F32, I32, I64
from ort_dml.webgpu.translations.tables import last_resorts, preferred


@preferred.register("CumSum", "CumProd")
def cumulative(t: Translator, x: Value, axes: Value, *, exclusive: int, reverse: int) -> Value:
    if x.dtype.itemsize < 4:
        raise Unsupported(f"it accumulates {x.dtype}")
    (axis,) = normal_axes(fixed_integers(axes), x.rank)

    def flipped(x: Value) -> Value:
        return t.slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1) if reverse else x

    reducer = reduce_prod if t.source.op_type == "CumProd" else reduce_sum
    op = Scan(reducer(e.variable(0, x.dtype)), axis, bool(exclusive))
    return flipped(t.emit(op, [flipped(x)], x.dtype, x.shape))


@preferred.register("Pow", since=7)
def power(t: Translator, x: Value, y: Value) -> Value:
    """float32 has too few digits for an integer's powers, so their exponents must be whole."""

    def whole_power(x: Expr, y: Expr) -> Expr:
        return integer_power(x.astype(I64), WHOLE_EXPONENT(y.astype(F32)).astype(I64)).astype(
            x.dtype
        )

    formula = formula_of(t.source)
    assert formula is not None
    t.require_broadcast()
    if x.dtype.kind != "f" and y.dtype.kind == "f":
        return t.loop(whole_power, x, y, shape=t.shape)
    return t.loop(lambda *operands: formula.apply(operands), x, y, shape=t.shape)


@last_resorts.register("ReduceMean", "ReduceMax", "ReduceMin")
def reduce(t: Translator, x: Value, _: Value | None = None) -> Value | None:
    def mean(x: Expr) -> Expr:
        return (reduce_sum(x.astype(I64)) / COUNT).astype(x.dtype)

    def extreme(x: Expr) -> Expr:
        reducer = reduce_max if t.source.op_type == "ReduceMax" else reduce_min
        return reducer(x.astype(I32)) > 0

    is_mean = t.source.op_type == "ReduceMean"
    if x.dtype != (I32 if is_mean else BOOL):
        return None
    y = t.loop(mean if is_mean else extreme, x, axes=reduced_axes(t.source), reduces=True)
    return t.reshape(y, t.shape)

"""Symbolic arithmetic, against the same arithmetic on integers."""

import operator
import pickle

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ort_core.graph import dims
from ort_core.graph.dim_function import DimFunction

SYMBOLS = [dims.symbol(name) for name in "abc"]
OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "min": (dims.min_dim, min),
    "max": (dims.max_dim, max),
    "or": (dims.nonzero_or, lambda a, b: a or b),
}
formulas = st.recursive(
    st.integers(-6, 12) | st.sampled_from("abc"),
    lambda parts: st.tuples(st.sampled_from(list(OPERATIONS)), parts, parts),
    max_leaves=9,
)


def compute(formula, values, concrete):
    if not isinstance(formula, tuple):
        return values["abc".index(formula)] if isinstance(formula, str) else formula
    name, *parts = formula
    a, b = (compute(part, values, concrete) for part in parts)
    assume(name not in ("//", "%") or b != 0)
    return OPERATIONS[name][concrete](a, b)


@settings(max_examples=600)
@given(formulas, st.tuples(*[st.integers(0, 40)] * 3))
def test_simplifying_keeps_the_value_and_the_bounds_hold(formula, sizes):
    expected, dim = compute(formula, sizes, True), compute(formula, SYMBOLS, False)
    assert pickle.loads(pickle.dumps(DimFunction(SYMBOLS, [dim])))(*sizes) == (expected,)
    low, high = dims.bounds(dim)
    assert low <= expected <= high


def test_usual_shape_arithmetic_reaches_one_form():
    a, b, c = SYMBOLS
    assert (a * (b + c) * 576) // ((b + c) * a * 64) == 9
    assert dims.ceil_div(dims.ceil_div(a, 2), 2) == dims.ceil_div(a, 4)
    assert dims.broadcast_dim(dims.broadcast_dim(a, b), a) == dims.broadcast_dim(b, a)
    assert dims.symbol("a") != a

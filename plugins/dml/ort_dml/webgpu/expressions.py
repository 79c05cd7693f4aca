"""The loop IR's expressions as WGSL."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ort_core.provider import DType, Expr, loops
from ort_core.provider.expr import CAST, CONSTANT, INPUT, Primitive, equal, make_expr, walk
from ort_core.provider.loops import COUNT, LOOKUP, REINTERPRET, identity, reduce_prod
from ort_dml.webgpu.storage import BOOL, F16, F32, I32, I64, U32, wgsl_type

WHOLE_EXPONENT = Primitive("whole_exponent", NotImplemented)
"""Its argument. The run is refused unless that is a whole number."""

_WIDEN, _WIDE_PRODUCT, _ROUND_WIDE = (
    Primitive(name, NotImplemented) for name in ("widen", "wide_product", "round_wide")
)
REDUCTIONS = (*loops.REDUCTIONS, _WIDE_PRODUCT)

_ARITHMETIC = {"add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}"}
_ORDER = {"less": "{0} < {1}", "less_equal": "{0} <= {1}", "equal": "{0} == {1}"}
_BITS = {"and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}", "invert": "~{0}"}
_WHOLE = dict.fromkeys(("floor", "ceil", "rint"), "{0}")
_WORDS = {
    **_ARITHMETIC,
    **_ORDER,
    **_BITS,
    **_WHOLE,
    "maximum": "max({0}, {1})",
    "minimum": "min({0}, {1})",
}
_FORMS = {
    "bool": {
        "and": "{0} && {1}",
        "or": "{0} || {1}",
        "xor": "{0} != {1}",
        "invert": "!{0}",
        "equal": "{0} == {1}",
        "maximum": "{0} || {1}",
        "minimum": "{0} && {1}",
    },
    "i32": {
        **_WORDS,
        "divide": "integer_quotient({0}, {1})",
        "negative": "0 - {0}",
        "absolute": "abs({0})",
        "fmod": "integer_remainder({0}, {1}, false)",
        "remainder": "integer_remainder({0}, {1}, true)",
        "shift_left": "select(0, {0} << (u32({1}) & 31u), u32({1}) < 32u)",
        "shift_right": "{0} >> min(u32({1}), 31u)",
    },
    "u32": {
        **_WORDS,
        "divide": "select({0} / max({1}, 1u), 0u, {1} == 0u)",
        "negative": "0u - {0}",
        "absolute": "{0}",
        "fmod": "{0} % max({1}, 1u)",
        "remainder": "{0} % max({1}, 1u)",
        "shift_left": "select(0u, {0} << ({1} & 31u), {1} < 32u)",
        "shift_right": "select(0u, {0} >> ({1} & 31u), {1} < 32u)",
    },
    "vec2u": {
        **_BITS,
        **_WHOLE,
        "add": "long_sum({0}, {1})",
        "subtract": "long_sum({0}, long_negated({1}))",
        "multiply": "long_product({0}, {1})",
        "divide": "long_quotient({0}, {1})",
        "negative": "long_negated({0})",
        "absolute": "long_size({0})",
        "less": "long_less({0}, {1})",
        "less_equal": "!long_less({1}, {0})",
        "equal": "all({0} == {1})",
        "maximum": "select({0}, {1}, long_less({0}, {1}))",
        "minimum": "select({1}, {0}, long_less({0}, {1}))",
        "fmod": "long_remainder({0}, {1}, false)",
        "remainder": "long_remainder({0}, {1}, true)",
        "shift_left": "long_shifted_left({0}, {1})",
        "shift_right": "long_shifted_right({0}, {1})",
        "integer_power": "long_power({0}, {1})",
        "wide_product": "wide_product({0}, {1})",
        "round_wide": "float_of_wide({0})",
    },
    "f32": {
        **_ARITHMETIC,
        **_ORDER,
        "divide": "quotient({0}, {1})",
        "negative": "-{0}",
        "absolute": "abs({0})",
        "maximum": "larger({0}, {1})",
        "minimum": "smaller({0}, {1})",
        "reduce_max": "highest({0}, {1})",
        "reduce_fmax": "highest({0}, {1})",
        "reduce_min": "lowest({0}, {1})",
        "widen": "wide_of_float({0})",
        "floor": "floor({0})",
        "ceil": "ceil({0})",
        "rint": "round({0})",
        "round_to_int": "i32(round({0}))",
        "rescale": "{0} * {1}",
        "fma": "fma({0}, {1}, {2})",
        "fmod": "truncated_remainder({0}, {1})",
        "remainder": "floored_remainder({0}, {1})",
        "power": "power({0}, {1})",
        "sqrt": "square_root({0})",
        "exp": "exp({0})",
        "exp_nonpositive": "exp_nonpositive({0})",
        "expm1": "exp_minus_one({0})",
        "log": "logarithm({0})",
        "log1p": "log_one_plus({0})",
        "sigmoid": "logistic({0})",
        "erf": "error_function({0})",
        "erfc": "complementary_error_function({0})",
        "sin": "sine_and_cosine({0}).x",
        "cos": "sine_and_cosine({0}).y",
        "tan": "tangent({0})",
        "asin": "angle({0}, sqrt((1.0 - {0}) * (1.0 + {0})))",
        "acos": "2.0 * angle(sqrt(1.0 - {0}), sqrt(1.0 + {0}))",
        "atan": "angle({0}, 1.0)",
        "sinh": "hyperbolic_sine({0})",
        "cosh": "half_exp({0}) + half_exp(-{0})",
        "tanh": "hyperbolic_tangent({0})",
        "asinh": "area_sine({0})",
        "acosh": "area_cosine({0})",
        "atanh": "with_sign(0.5 * log_one_plus(2.0 * abs({0}) / (1.0 - abs({0}))), {0})",
    },
}
_COMBINERS = {
    "reduce_sum": "add",
    "reduce_prod": "multiply",
    "reduce_max": "maximum",
    "reduce_fmax": "maximum",
    "reduce_min": "minimum",
}

Loader = Callable[[Expr, Sequence[str]], str]
"""The text of an input, a lookup or a `WHOLE_EXPONENT`, given that of its arguments."""


def can_emit(expr: Expr) -> bool:
    """float16 is only stored, chosen and converted."""
    name, dtype = expr.primitive.name, (expr.arguments or [expr])[-1].dtype
    if not expr.arguments or expr.primitive in (CAST, LOOKUP, WHOLE_EXPONENT) or name == "where":
        return True
    if F16 in (dtype, expr.dtype) or (dtype == BOOL and expr.primitive in REDUCTIONS):
        return False
    return expr.primitive == REINTERPRET or _COMBINERS.get(name, name) in _FORMS[wgsl_type(dtype)]


def literal(value: object, dtype: DType) -> str:
    number = np.asarray(value).astype(dtype)
    if dtype.kind == "f":
        number = number.astype(np.float32)
        is_plain = np.isfinite(number) and (abs(number) > 1e-37 or not number.view(U32))
        return f"{float(number)!r}f" if is_plain else f"from_bits({number.view(U32)}u)"
    if dtype == I64:
        return f"vec2u({int(number) & 0xFFFFFFFF}u, {int(number) >> 32 & 0xFFFFFFFF}u)"
    return str(number).lower() if dtype == BOOL else f"{wgsl_type(dtype)}({number})"


def widened_if_product(expr: Expr) -> Expr:
    """Floats are multiplied with more digits and a wider exponent, in the two words of an int64."""
    if expr.primitive != reduce_prod or expr.dtype != F32:
        return expr
    total = make_expr(_WIDE_PRODUCT, (make_expr(_WIDEN, expr.arguments, I64),), I64)
    return make_expr(_ROUND_WIDE, (total,), F32)


def start_of(reduction: Expr) -> str:
    first = 0 if reduction.primitive == _WIDE_PRODUCT else identity(reduction)
    return literal(first, reduction.dtype)


def wrapped(text: str, dtype: DType) -> str:
    """An i32, cut to the bits of a narrower integer."""
    spare = 32 - 8 * dtype.itemsize
    if dtype.kind not in "iu" or spare <= 0:
        return text
    if dtype.kind == "u":
        return f"(({text}) & {np.iinfo(dtype).max})"
    return f"((({text}) << {spare}u) >> {spare}u)"


def applied(name: str, dtype: DType, *arguments: str) -> str:
    """A primitive, or one step of a reduction, on variables of `dtype`."""
    forms = _FORMS[wgsl_type(dtype)]
    text = (forms.get(name) or forms[_COMBINERS[name]]).format(*arguments)
    return text if name in _ORDER else wrapped(text, dtype)


def converted(x: str, source: DType, target: DType) -> str:
    if target == BOOL:
        bits = f"(bitcast<u32>({x}) << 1u)" if source.kind == "f" else x
        return f"any({x} != vec2u())" if source == I64 else f"{bits} != 0"
    if target.kind == "f":
        real = f"float_of_long({x})" if source == I64 else f"f32({x})"
        return f"to_half({real})" if target == F16 else real
    if target == I64:
        if source.kind in "fi":
            return f"long_of_{'float' if source.kind == 'f' else 'integer'}({x})"
        return f"vec2u(u32({x}), 0u)"
    return wrapped(f"{wgsl_type(target)}({x}{'.x' * (source == I64)})", target)


def statements(root: Expr, known: dict[Expr, str], load: Loader) -> str:
    """Those that compute `root`. They add a variable to `known` for each of its parts."""
    lines = []
    for expr in walk([root], known):
        text = _text(expr, [known[argument] for argument in expr.arguments], load)
        known[expr] = f"t{len(known)}"
        lines.append(f"let {known[expr]} = {text};")
    return "\n".join(lines)


def _text(expr: Expr, arguments: Sequence[str], load: Loader) -> str:
    primitive = expr.primitive
    if primitive in (INPUT, LOOKUP, WHOLE_EXPONENT) or expr is COUNT:
        return load(expr, arguments)
    if primitive == CONSTANT:
        return literal(expr.value, expr.dtype)
    source = expr.arguments[-1].dtype
    if primitive == CAST:
        return converted(arguments[0], source, expr.dtype)
    if primitive == REINTERPRET:
        if source.itemsize < I32.itemsize:
            return wrapped(arguments[0], expr.dtype)
        return f"bitcast<{wgsl_type(expr.dtype)}>({arguments[0]})"
    if primitive.name == "where":
        return "select({2}, {1}, {0})".format(*arguments)
    if primitive == equal and source.kind == "f" and arguments[0] == arguments[1]:
        return f"!is_nan({arguments[0]})"
    return applied(primitive.name, source, *arguments)

"""Generated element-wise math, against float64 and exact integers."""

import math

import numpy as np
import pytest

from tests.cpu.native.harness import TARGETS, check_native
from tests.models import model, node, one_op, random

_erf = np.vectorize(math.erf)
_erfc = np.vectorize(math.erfc)
SPECIAL = [0, -0.0, 1e-40, -1e-40, 1e-20, 1, -1, 88.7, 89, -87, -104, 1e4, -1e9, 3e38, -3e38]
POINTS = np.float32(
    [
        *SPECIAL,
        np.inf,
        -np.inf,
        np.nan,
        *np.linspace(-12, 12, 4001),
        *np.geomspace(1e-30, 1e30, 999),
    ]
)
# Each function, with its relative and its absolute error bound.
FUNCTIONS = {
    "Exp": (np.exp, 3e-7, 1e-44),
    "Log": (np.log, 4e-7, 0),
    "Tanh": (np.tanh, 5e-7, 1e-44),
    "Erf": (_erf, 5e-7, 1e-44),
    "Sigmoid": (lambda x: np.exp(-np.logaddexp(0, -x)), 1e-5, 1e-38),
    "Softplus": (lambda x: np.logaddexp(0, x), 1e-6, 1e-44),
    "Sin": (np.sin, 0, 3e-7),
    "Cos": (np.cos, 0, 3e-7),
    "Gelu": (lambda x: 0.5 * x * _erfc(-x / math.sqrt(2)), 1e-6, 1e-7),
    "Elu": (lambda x: np.where(x < 0, np.expm1(x), x), 1e-6, 1e-44),
    "Tan": (np.tan, 1e-6, 1e-44),
    "Atan": (np.arctan, 3e-7, 1e-44),
    "Asin": (np.arcsin, 4e-7, 1e-44),
    "Acos": (np.arccos, 4e-7, 0),
    "Sinh": (np.sinh, 5e-7, 1e-44),
    "Cosh": (np.cosh, 5e-7, 0),
    "Asinh": (np.arcsinh, 6e-7, 1e-44),
    "Acosh": (np.arccosh, 6e-7, 0),
    "Atanh": (np.arctanh, 6e-7, 1e-44),
    "Relu": (lambda x: np.maximum(x, 0), 0, 0),
    "Round": (np.rint, 0, 0),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("op_type", FUNCTIONS)
def test_function_is_accurate_and_keeps_special_values(op_type, target):
    function, rtol, atol = FUNCTIONS[op_type]
    with np.errstate(all="ignore"):
        exact = function(POINTS.astype(float)).astype(np.float32)
    check_native(
        *one_op(op_type, POINTS), target=target, expected=lambda *_: [exact], rtol=rtol, atol=atol
    )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "op_type", ["Exp", "Log", "Tanh", "Sigmoid", "Sin", "Cos", "Softplus", "Elu"]
)
def test_float64_function_is_accurate(op_type, target):
    x = np.array([*POINTS * np.float64(1.1), 709.7, 710, -700, -746, 5e-324, 1e-310, 1e308])
    with np.errstate(all="ignore"):
        exact = 1 / (1 + np.exp(-x)) if op_type == "Sigmoid" else FUNCTIONS[op_type][0](x)
    source, feeds = one_op(op_type, x, opset=22)
    check_native(source, feeds, target=target, expected=lambda *_: [exact], rtol=2e-15, atol=1e-320)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("op_type", "function", "rtol"), [("Pow", np.power, 1.5e-7), ("Mod", np.fmod, 0)]
)
def test_function_of_two_floats_is_that_of_c(op_type, function, rtol, target):
    edges = np.float32([*POINTS[:18], 0.5, -0.5, 2, -2, 3, -3, 1.0001, 2**24 - 1, *random(40) * 9])
    a, b = (grid.ravel() for grid in np.meshgrid(edges, edges))
    with np.errstate(all="ignore"):
        exact = function(a.astype(float), b.astype(float)).astype(np.float32)
    source, feeds = one_op(op_type, a, b, **({"fmod": 1} if op_type == "Mod" else {}))
    check_native(source, feeds, target=target, expected=lambda *_: [exact], rtol=rtol, atol=2e-45)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize(
    ("op_type", "attributes", "function"),
    [
        ("Mod", {"fmod": 0}, np.remainder),
        ("Mod", {"fmod": 1}, np.fmod),
        ("BitShift", {"direction": "LEFT"}, np.left_shift),
        ("BitShift", {"direction": "RIGHT"}, np.right_shift),
    ],
)
def test_remainders_and_shifts_are_numpys(op_type, attributes, function, dtype):
    limits = np.iinfo(dtype)
    small = np.array([0, 1, 7, -1, -7, limits.bits - 1, limits.bits]).astype(dtype)
    edges = np.array([limits.min, limits.max, *small, *random(9, dtype=dtype)], dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(edges, edges))
    with np.errstate(all="ignore"):
        exact = function(a, b)
    check_native(*one_op(op_type, a, b, **attributes), expected=lambda *_: [exact])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_integer_division_never_traps(dtype):
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.max, 0, 1, 7, -1 if limits.min else 2], dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(edges, edges))

    def quotient(p, q):
        whole = 0 if q == 0 else abs(p) // abs(q) * (1 if (p < 0) == (q < 0) else -1)
        return whole if whole <= limits.max else limits.min

    exact = np.array([quotient(*pair) for pair in zip(a.tolist(), b.tolist(), strict=True)], dtype)
    check_native(*one_op("Div", a, b), expected=lambda *_: [exact])


@pytest.mark.parametrize("exponent", [0.5, -0.5, -1, -2, 3])
def test_constant_power_of_special_values(exponent):
    x = np.float32([0, -0.0, np.inf, -np.inf, np.nan, -1, 4])
    check_native(*one_op("Pow", x, np.float32(exponent), constant=[1]))


@pytest.mark.parametrize("op_type", ["Max", "Min"])
def test_extremes_keep_any_constant_nan(op_type):
    x, nan = random(9), np.int32(-1).view(np.float32)
    check_native(*one_op(op_type, x, nan, constant=[1]), expected=lambda *_: [x * np.nan])


@pytest.mark.parametrize("op_type", ["Max", "Min"])
def test_extremes_keep_nan_from_either_side(op_type):
    a, b = np.float32([np.nan, 1, 2] * 9), np.float32([1, np.nan, 3] * 9)
    exact = (np.maximum if op_type == "Max" else np.minimum)(a, b)
    check_native(*one_op(op_type, a, b), expected=lambda *_: [exact])


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int16, np.int64])
def test_half_precision_converts_to_and_from_integers(dtype):
    whole = random(70, dtype=dtype) % 70_000 if dtype == np.int64 else random(70, dtype=dtype)
    check_native(*one_op("Cast", whole, to=10), rtol=0, atol=0)
    check_native(*one_op("CastLike", abs(random(70, dtype=np.float16)) * 30, whole))


def test_half_precision_is_rounded_only_where_the_model_casts_or_returns():
    x = random(3, 50, dtype=np.float16)
    nodes = [node("Mul", "x x", "s"), node("Sub", "s x", "d"), node("Softmax", "d", "y")]
    wide = np.exp(x.astype(float) ** 2 - x)
    exact = (wide / wide.sum(1, keepdims=True)).astype(np.float16)
    target = TARGETS[0]
    check_native(
        model(nodes, {"x": x}, "y"),
        {"x": x},
        target=target,
        expected=lambda *_: [exact],
        rtol=1e-3,
        atol=1e-7,
    )

"""A model whose real values fit 16 bits does not overflow on the way, and no other goes wrong."""

import re

import numpy as np
import onnx
import pytest

from ort_core import errors
from ort_qnn.network import watching
from plugins.qnn.tests.sessions import NO_FALLBACK, QNN, check, qnn_session
from tests.models import model, one_op, oracle, random

LOWEST = np.finfo(np.float32).min
CONSTANTS = {"one": 1, "two": 2, "half": 0.5, "minus_half": -0.5, "eps": 1e-12, "n": 384, "zero": 0}
CONSTANTS |= {"lowest": LOWEST, "billion": 1e9, "tiny": 1e-7}


def spelled(body, constants=None, **feeds):
    """A model from ONNX's text form, whose output is `y`, and its feeds."""
    nodes = list(onnx.parser.parse_graph(f"g () => () {{{body}}}").node)
    for node in nodes:
        node.name = node.output[0]
    known = {k: np.float32(v) for k, v in CONSTANTS.items()} | {"last": [-1], "first": [0]}
    known = {
        k: v for k, v in (known | (constants or {})).items() if any(k in n.input for n in nodes)
    }
    return model(nodes, feeds, "y", known, opset=23), feeds


def with_outlier():
    x = random(4, 384)
    x[1, 7], x[2] = 795, 0
    return x


ROWS = {
    "outlier": with_outlier(),
    "large": random(4, 384) * 2000,
    "small": random(4, 384) / 2000,
    "offset": np.float16(random(4, 384) * 100 + 300).astype(np.float32),
}
SQUARE, CENTRED = "p = Mul (x, x)", "m = ReduceMean (x, last) d = Sub (x, m)"
ROOT = "e = Add (v, eps) s = Sqrt (e)"
NORMS = {
    "rms": f"p = Pow (x, two) v = ReduceMean (p, last) {ROOT} r = Div (one, s) y = Mul (x, r)",
    "rms by a quotient": f"{SQUARE} v = ReduceMean (p, last) {ROOT} y = Div (x, s)",
    "rms by a power": f"{SQUARE} v = ReduceMean (p, last) e = Add (eps, v) r = Pow (e, minus_half)"
    " y = Mul (r, x)",
    "rms by a sum": f"{SQUARE} t = ReduceSum (p, last) v = Div (t, n) {ROOT} y = Div (x, s)",
    "rms of columns": f"{SQUARE} v = ReduceMean (p, first) {ROOT} y = Div (x, s)",
    "rms, weighted": f"{SQUARE} v = ReduceMean (p, last) {ROOT} w = Mul (x, two) y = Div (w, s)",
    "rms, reshaped": f"{SQUARE} t = ReduceMean <keepdims = 0> (p, last) v = Unsqueeze (t, last)"
    f" {ROOT} y = Div (x, s)",
    "layer": f"{CENTRED} p = Mul (d, d) v = ReduceMean (p, last) {ROOT} y = Div (d, s)",
    "layer by moments": f"{CENTRED} {SQUARE} q = ReduceMean (p, last) u = Mul (m, m) t = Sub (q, u)"
    f" v = Max (zero, t) {ROOT} y = Div (d, s)",
    "l2": f"{SQUARE} t = ReduceSum (p, last) v = Max (t, eps) s = Sqrt (v) y = Div (x, s)",
    "l2 by one op": "v = ReduceSumSquare (x, last) y = Sqrt (v)",
    "l2, clipped": "t = ReduceL2 (x, last) s = Clip (t, eps) y = Div (x, s)",
    "deviation": f"{CENTRED} p = Pow (d, two) v = ReduceMean (p, last) y = Pow (v, half)",
    "magnitude": f"{SQUARE} o = Neg (x) q = Pow (o, two) v = Add (p, q) y = Sqrt (v)",
    "mean by a sum": "a = Abs (x) t = ReduceSum (a, last) y = Div (t, n)",
}


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("name", NORMS)
def test_spelled_out_norm(name, rows):
    check(*spelled(NORMS[name], x=ROWS[rows]), tolerance=0.01)


def test_variance_of_which_one_square_overflows():
    body = f"{CENTRED} p = Mul (d, d) y = ReduceMean (p, last)"
    check(*spelled(body, x=ROWS["outlier"]), tolerance=0.01)


@pytest.mark.parametrize(
    "body",
    [
        "y = Softplus (x)",
        "y = Mish (x)",
        "y = ReduceLogSumExp (x, last)",
        "e = Exp (x) a = Add (one, e) y = Log (a)",
        "e = Exp (x) t = ReduceSum (e, last) y = Log (t)",
        "e = Exp (x) t = ReduceSum (e, last) y = Div (e, t)",
        "s = Softmax (x) y = Log (s)",
        "s = Sigmoid (x) y = Log (s)",
        "m = Neg (x) e = Exp (m) a = Add (one, e) y = Div (x, a)",
        "e = Exp (x) a = Add (one, e) y = Div (e, a)",
        "e = Exp (x) a = Add (one, e) y = Reciprocal (a)",
    ],
)
def test_exponentials_that_cancel(body):
    x = np.float32([[-30, -12, 0, 1], [10, 12, 15, 30]])
    source, feeds = spelled(body, x=x)
    expected = [np.minimum(x, 0) - np.log1p(np.exp(-abs(x)))] if "Sigmoid" in body else None
    check(source, feeds, expected=expected)


MASK = np.float32([[1, 1, 0, 1], [0, 0, 0, 0]])


@pytest.mark.parametrize(
    ("body", "mask"),
    [
        ("s = Add (x, m)", (1 - MASK) * LOWEST),
        ("o = Sub (one, m) p = Mul (o, lowest) s = Add (x, p)", MASK),
        ("o = Sub (one, m) p = Mul (o, billion) s = Sub (x, p)", MASK),
        ("s = Where (m, x, lowest)", MASK > 0),
    ],
)
def test_wholly_masked_row_has_equal_shares(body, mask):
    x = np.float32([[1, 2, 3, 0], [30, -25, 0, 7]])
    check(*spelled(f"{body} y = Softmax (s)", x=x, m=mask))


@pytest.mark.parametrize("constant", [(), (3,)])
@pytest.mark.parametrize("hidden", [LOWEST, -np.inf])
def test_attention_tells_the_lowest_float_from_an_infinity(hidden, constant):
    q, k, v = random(1, 1, 2, 4) * 8, random(1, 1, 4, 4) * 8, random(1, 1, 4, 4, seed=1)
    mask = np.where(MASK, 0, hidden).astype(np.float32)
    (expected,) = oracle(*one_op("Attention", q, k, v, mask[[0, 0]], opset=23))
    expected[:, :, 1] = v.mean(2) if hidden == LOWEST else 0
    source, feeds = one_op("Attention", q, k, v, mask, opset=23, constant=constant)
    check(source, feeds, expected=[expected], tolerance=0.03)


def test_every_16_bit_float_comes_out_as_it_went_in():
    x = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    check(*one_op("Neg", x), tolerance=0)


@pytest.mark.parametrize("before", ["Neg", "Transpose", "Flatten"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("zero", [np.int8(0), np.uint8(100), np.uint16(1000)])
def test_quantization_rounds_to_the_nearest_step(before, dtype, zero):
    x = (np.arange(-50, 50) / 8 + 0.09).astype(dtype).reshape(2, 5, 10)
    body = f"a = {before} (x) y = QuantizeLinear (a, s, z)"
    check(*spelled(body, {"s": dtype(1 / 8), "z": zero}, x=x), tolerance=0)


@pytest.mark.parametrize(
    ("body", "x", "message"),
    [
        ("y = Mul (x, half)", np.float32([1, 1e6]), "'x' holds 1000000"),
        ("y = Sigmoid (x)", np.float32([1, np.nan]), "'x' holds nan"),
        ("y = Mul (x, x)", np.float32([1, 1000]), "'y' is infinite or NaN"),
        ("y = Log (x)", np.float32([1, 0]), "'y' is infinite or NaN"),
        ("y = Pow (x, minus_half)", np.float32([1, -2]), "'y' is infinite or NaN"),
        ("y = Pow (x, x)", np.float32([-2, -1.5]), "'y' is infinite or NaN"),
        ("y = Add (x, x)", np.full(2049, 2**24 + 1), "may reach 16777217"),
        ("y = Add (x, x)", np.int64([1, 2**40]), "'x' holds 1099511627776"),
        ("p = Mul (x, x) y = Div (p, x)", np.int64([1, 10**6]), "'p' may reach 1000000000000"),
        ("c = Cast <to = 1> (x) y = Div (c, n)", np.int32([1, 10**6]), "'c' may reach 1000000"),
    ],
)
def test_run_that_does_not_fit_goes_to_the_cpu_or_is_an_error(body, x, message, capsys):
    source, feeds = spelled(body, x=x)
    ours = qnn_session(source, {})
    np.testing.assert_allclose(ours.run(None, feeds), oracle(source, feeds), 1e-6)
    assert (ours.explain()["y"].provider, message in capsys.readouterr().err) == (QNN, True)
    with pytest.raises(errors.InvalidArgument, match=message):
        qnn_session(source).run(None, feeds)


@pytest.mark.parametrize(
    ("body", "x"),
    [
        ("p = Mul (x, x) r = Transpose (p) v = ReduceMean (r, first) y = Sqrt (v)", "outlier"),
        ('p = Einsum <equation = "ij,ij->i"> (x, x) y = Sqrt (p)', "outlier"),
        ("t = Transpose (x) p = MatMul (x, t) s = Div (p, n) y = Softmax (s)", "offset"),
        ("p = Exp (x) a = Add (p, two) y = Div (p, a)", "moderate"),
        ("p = MatMul (x, columns) y = Div (p, n)", "offset"),
        ("p = Mul (x, n) y = Div (p, n)", "large"),
        ("p = Mul (x, n) y = RMSNormalization (p, row)", "large"),
    ],
)
def test_overflow_that_later_ops_would_hide_is_seen(body, x, capsys, tmp_path):
    x = random(4, 384) * 10 if x == "moderate" else ROWS[x]
    ones = np.ones((384, 2), np.float32)
    source, feeds = spelled(body, {"row": ones[:, 0], "columns": ones}, x=x)
    ours = check(source, feeds, config={})
    assert re.search("'p(/.*)?' is infinite or NaN", capsys.readouterr().err)
    tame = {"x": random(4, 384)}
    np.testing.assert_allclose(ours.run(None, tame), oracle(source, tame), 0.01, 0.01)
    assert (ours.explain()["p"].provider, capsys.readouterr().err) == (QNN, "")
    qnn_session(source, {"ep.context_enable": 1, "ep.context_file_path": tmp_path / "m_ctx.onnx"})
    for alone in qnn_session(source), qnn_session(tmp_path / "m_ctx.onnx"):
        with pytest.raises(errors.InvalidArgument, match="is infinite or NaN"):
            alone.run(None, feeds)
        np.testing.assert_allclose(alone.run(None, tame), oracle(source, tame), 0.01, 0.01)


INDEX = "p = Mul (x, n) f = Floor (p) i = Cast <to = 7> (f)"
DYNAMIC = """a, s, z = DynamicQuantizeLinear (x) m = MatMulInteger (a, w, z) c = Cast <to = 1> (m)
             k = Mul (s, t) p = Mul (c, k) y = Relu (p)"""


@pytest.mark.parametrize(
    ("body", "x", "reason", "config"),
    [
        (f"{INDEX} y = Gather (table, i)", np.float32([7.0027, 9.9999]), "an index", NO_FALLBACK),
        ("p = Mul (x, n) y = Range (zero, p, one)", np.array(7.0027, "f"), "a shape", NO_FALLBACK),
        (DYNAMIC, abs(random(4, 768)), "integer sums", None),
        ("p = Div (x, billion) y = Relu (p)", np.float32([6e4]), "beyond the range", NO_FALLBACK),
        ("p = Mul (x, tiny) y = Relu (p)", np.float32([6e4]), "too small", NO_FALLBACK),
        ("c = Cast <to = 1> (x) p = Div (c, two) y = Cos (p)", np.int64([4099]), "magnify", None),
        ("p = Add (x, eps) y = Log (p)", np.float32([0, 1]), "magnify", None),
        ("p = Neg (x) y = ArgMin (p)", np.float32([1.0001, 1.0002]), "magnify", None),
        ("p = Sub (x, one) y = NonZero (p)", np.float32([1, 1.0001]), "magnify", None),
        ("p = MatMul (x, small) y = Mul (p, n)", random(2, 4), "too small", NO_FALLBACK),
        ("p = MatMul (x, large) y = Tanh (p)", random(2, 4) / 1e4, "beyond the", NO_FALLBACK),
    ],
)
def test_what_16_bits_would_get_wrong_is_left_to_the_cpu(body, x, reason, config):
    constants = {"table": random(4000), "w": random(768, 8, dtype=np.int8) // 4 + 32}
    constants |= {"small": random(4, 3) / 1e7, "large": random(4, 3) * 1e5}
    source, feeds = spelled(body, constants | {"t": np.float32(1e-3)}, x=x)
    assert reason in check(source, feeds, config={}).explain()["p"].refusals[QNN]
    if config:
        with pytest.raises(errors.Fail, match=reason):
            qnn_session(source, config)


def ways_without_fallback(source, tmp_path):
    qnn_session(source, {"ep.context_enable": 1, "ep.context_file_path": tmp_path / "m_ctx.onnx"})
    return qnn_session(source), qnn_session(tmp_path / "m_ctx.onnx")


SHIFTED = (
    "m = ReduceMax (x, last) d = Sub (x, m) e = Exp (d) t = ReduceSum (e, last) y = Div (e, t)"
)
STEPS = {"s": np.float32(0.1), "z": np.uint8(0)}


@pytest.mark.parametrize(
    ("body", "x", "message"),
    [
        ("y = Softmax (x)", [10000, 10001, 10002], "score"),
        ("y = LogSoftmax (x)", [-10000, -10001, -10002], "score"),
        ("p = Mul (x, two) y = Softmax (p)", [500.1, 500.3, 499], "score"),
        (SHIFTED, [10000, 10001, 10002], "score"),
        ("p = Relu (x) t = PRelu (p, two) y = Sin (t)", [4099, 1, 2], "angle"),
        ("p = Relu (x) y = Div (p, p)", [0, 1, 2], "infinite or NaN"),
        ("p = Exp (x) y = IsNaN (p)", [20, 1, 2], "infinite or NaN"),
        ("p = PRelu (x, n) y = IsNaN (p)", [-6e4, 1, 2], "infinite or NaN"),
        ("y = IsNaN (x)", [np.inf, np.nan, 2], "holds inf"),
        (
            "p = Mul (x, x) q = Abs (p) r = Neg (q) y = Greater (r, x)",
            [400, 1, 2],
            "infinite or NaN",
        ),
        ("p = MatMul (x, wide) y = ArgMax <axis = 1> (p)", [400, 1, 2], "infinite or NaN"),
        ("p = Exp (x) r = Sqrt (p) y = QuantizeLinear (r, s, z)", [20, 1, 2], "infinite or NaN"),
        ("y = Mul (x, n)", [1e-7, 3e-8, 0], "too small"),
    ],
)
def test_run_that_16_bits_would_get_wrong_is_refused(body, x, message, tmp_path):
    wide = np.diag(np.float32([300, 400, 500])) + 200
    source, feeds = spelled(body, {"wide": wide, **STEPS}, x=np.float32([x]))
    check(source, feeds, config={}, tolerance=1e-5)
    tame = {"x": np.float32([[1, 2, 3]])}
    for alone in ways_without_fallback(source, tmp_path):
        with pytest.raises(errors.InvalidArgument, match=message):
            alone.run(None, feeds)
        np.testing.assert_allclose(alone.run(None, tame), oracle(source, tame), 0.01, 0.01)


@pytest.mark.parametrize(
    ("body", "x"),
    [
        ("a = Abs (x) p = Add (a, eps) y = Div (x, p)", [0, 1, -2]),
        ("p = Transpose (x) y = Add (p, two)", [1e-7, 3e-8, 0]),
        ("y = QuantizeLinear (x, s, z)", [1e-7, 3e-8, 0]),
        ("y = Softmax (x)", [100, 101, -10000]),
    ],
)
def test_what_16_bits_lose_without_harm_is_no_error(body, x):
    check(*spelled(body, STEPS, x=np.float32([x])))


def test_row_that_an_infinity_hides_is_zero_after_a_test_for_nan():
    body = "a = Add (x, m) s = Softmax (a) i = IsNaN (s) y = Where (i, zero, s)"
    mask = np.float32([[0, -np.inf], [-np.inf, -np.inf], [LOWEST, LOWEST]])
    check(*spelled(body, x=random(3, 2) * 30, m=mask))


def large_bytes(*shape):
    return np.random.default_rng(0).integers(200, 256, shape, np.uint8)


@pytest.mark.parametrize("constant", [[], [1]])
@pytest.mark.parametrize(
    ("op_type", "a", "b"),
    [("MatMulInteger", (3, 1001), (1001, 5)), ("ConvInteger", (2, 70, 4, 4), (3, 70, 3, 3))],
)
def test_integer_sums_beyond_24_bits_are_exact(op_type, a, b, constant):
    check(*one_op(op_type, large_bytes(*a), large_bytes(*b), constant=constant), tolerance=0)


def test_sum_of_cast_bytes_is_exact():
    body = "c = Cast <to = 6> (x) y = ReduceSum (c, last)"
    check(*spelled(body, x=large_bytes(2, 100001)), tolerance=0)


@pytest.mark.parametrize(
    ("body", "x"),
    [
        ("y = MatMulInteger (x, column)", large_bytes(1, 50001)),
        ("c = Cast <to = 7> (x) p = Mul (c, k) y = Mul (p, k)", large_bytes(4)),
        (
            "s = Sqrt (x) c = Cast <to = 7> (s) p = Mul (c, k) y = Cast <to = 1> (p)",
            np.float32([1, 110]),
        ),
    ],
)
def test_integers_that_start_as_floats_or_bytes_are_bounded_too(body, x, tmp_path):
    source, feeds = spelled(body, {"k": np.int64(10000), "column": large_bytes(50001, 1)}, x=x)
    check(source, feeds, config={}, tolerance=0)
    tame = {"x": x * 0 + 2}
    for alone in ways_without_fallback(source, tmp_path):
        with pytest.raises(errors.InvalidArgument, match="may reach"):
            alone.run(None, feeds)
        np.testing.assert_array_equal(alone.run(None, tame), oracle(source, tame))


def test_product_after_a_norm_is_watched_only_if_it_could_overflow(monkeypatch):
    def run(weight):
        body = "r = RMSNormalization (x, row) p = MatMul (r, w) y = Tanh (p)"
        constants = {"row": np.ones(384, np.float32), "w": np.full((384, 2), weight, np.float32)}
        check(*spelled(body, constants, x=np.ones((1, 384), np.float32)))

    with pytest.raises(errors.InvalidArgument, match="'p' is infinite"):
        run(200)
    monkeypatch.setattr(watching, "_peak", None)
    run(80)

"""Corners in which runtimes have given wrong answers. The answers follow the specification."""

import contextlib
import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from ort_core.errors import Fail, InvalidArgument
from tests.cases.text_models import check_text, from_text, residual_block, softmax
from tests.models import assert_same, check, model, node, random, session

f32, i64 = np.float32, np.int64


def test_zeros_from_a_pad_take_part_in_a_max_pool():
    x = -1 - np.abs(random(1, 2, 4, 4))
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    y = sliding_window_view(padded, (3, 3), (2, 3)).max((4, 5))
    text = "p = Pad(x, pads) y = MaxPool<kernel_shape=[3,3]>(p)"
    check_text(text, {"x": x}, y, {"pads": i64([0, 0, 1, 1] * 2)})


@pytest.mark.parametrize("perm", [[1, 0], [0, 1]])
@pytest.mark.parametrize("tail", ["y = Gemm(t, w, b)", "p = MatMul(t, w) y = Add(p, b)"])
def test_a_transpose_before_a_product(perm, tail):
    x, w, b = random(4, 4), random(4, 4, seed=1), random(4)
    text = f"t = Transpose<perm={perm}>(x) {tail}"
    check_text(text, {"x": x}, x.transpose(perm) @ w + b, {"w": w, "b": b})


@pytest.mark.parametrize(
    "text",
    [
        "a = Identity(x) b = Mul(a, one) c = Dropout(b) y = Div(c, one)",
        "a = Cast<to=1>(x) r = Div(one, one) y = Mul(r, a)",
    ],
)
def test_a_chain_that_does_nothing(text):
    check_text(text, {"x": random(2, 3)}, random(2, 3), {"one": f32(1)})


@pytest.mark.parametrize("shown", ["y", "yc", "yn"])
def test_values_inside_a_fusion_can_be_outputs(shown):
    x, w = random(1, 3, 6, 6), random(8, 3, 3, 3)
    g, b, m, v = (np.abs(random(8, seed=seed)) + f32(0.5) for seed in range(4))
    c = np.einsum("nchwij,ocij->nhwo", sliding_window_view(x, (3, 3), (2, 3)), w)
    n = (c - m) / np.sqrt(v + f32(1e-5)) * g + b
    values = {"c": c, "n": n, "y": np.maximum(n, 0)}
    expected = {name: values[name].transpose(0, 3, 1, 2) for name in shown}
    text = "c = Conv(x, w) n = BatchNormalization(c, g, b, m, v) y = Relu(n)"
    check_text(text, {"x": x}, expected, {"w": w, "g": g, "b": b, "m": m, "v": v})


def test_an_initializer_that_is_an_input_is_not_folded():
    x, default, other = (random(3, seed=seed) for seed in range(3))
    source = from_text("n = Neg(k) y = Mul(x, n)", {"x": x, "k": x}, "y", {"k": default}, False)
    ours = session(source)
    for extra, k in [({}, default), ({"k": other}, other), ({}, default)]:
        assert_same(ours.run(None, {"x": x, **extra}), [-k * x])


@pytest.mark.parametrize(
    ("mode", "scale", "positions"),
    [
        ("align_corners", None, np.arange(7) * 4 / 6),
        ("asymmetric", 1.5, np.arange(7) / 1.5),
        ("half_pixel", 1.5, (np.arange(7) + 0.5) / 1.5 - 0.5),
        ("half_pixel", 1.125, (np.arange(5) + 0.5) / 1.125 - 0.5),  # the length stays
    ],
)
def test_where_a_linear_resize_samples(mode, scale, positions):
    x = random(1, 1, 1, 5)
    y = f32(np.interp(positions, np.arange(5), x.ravel())).reshape(1, 1, 1, -1)
    operands, target = ("x, , k", f32([1, 1, 1, scale])) if scale else ("x, , , k", i64(y.shape))
    text = f'y = Resize<coordinate_transformation_mode="{mode}", mode="linear">({operands})'
    check_text(text, {"x": x}, y, {"k": target})


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_padding_several_axes(mode):
    x, text = random(3, 4), f'y = Pad<mode="{mode}">(x, p)'
    check_text(text, {"x": x}, np.pad(x, [(2, 0), (1, 3)], mode), {"p": i64([2, 1, 0, 3])})


def test_negative_padding_crops():
    x = random(3, 4)
    y = np.pad(x[1:, :-2], [(0, 2), (1, 0)])
    check_text("y = Pad(x, p)", {"x": x}, y, {"p": i64([-1, 1, 2, -2])})


@pytest.mark.parametrize("opset", [17, 22])
@pytest.mark.parametrize(
    ("ceil", "counts", "pads"), [(1, 0, [1, 1]), (0, 0, [0, 2]), (0, 1, [0, 2])]
)
def test_what_an_average_pool_divides_by(opset, ceil, counts, pads):
    x, (before, after) = random(1, 16, 6, 8) + 3, pads

    def windows(size):
        count = (math.ceil if ceil else math.floor)((size + before + after - 3) / 2) + 1
        low, high = (0, before + size + after) if counts else (before, before + size)
        starts = [start for start in range(0, 2 * count, 2) if start < before + size]
        return [slice(max(start, low), min(start + 3, high)) for start in starts]

    padded = np.pad(x, [(0, 0), (0, 0), pads, pads])
    y = f32([[padded[..., r, c].mean((2, 3)) for c in windows(8)] for r in windows(6)])
    flags = f"ceil_mode={ceil}, count_include_pad={counts}, pads={[before] * 2 + [after] * 2}"
    text = f"y = AveragePool<{flags}, kernel_shape=[3,3], strides=[2,2]>(x)"
    check_text(text, {"x": x}, y.transpose(2, 3, 0, 1), opset=opset)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ijk,kl,lmn->ijl", [(2, 3, 2), (2, 4), (4, 2, 3)]),
        ("iij->ji", [(3, 3, 2)]),
        ("...ij,...jk->...ik", [(2, 1, 2, 3), (1, 4, 3, 2)]),
        ("cb,ba", [(2, 3), (3, 4)]),
    ],
)
def test_einsum(equation, shapes):
    feeds = {f"x{index}": random(*shape) for index, shape in enumerate(shapes)}
    text = f'y = Einsum<equation="{equation}">({", ".join(feeds)})'
    check_text(text, feeds, np.einsum(equation, *feeds.values()))


@pytest.mark.parametrize(
    ("exclusive", "reverse", "axis"), list(itertools.product((0, 1), (0, 1), (1, -1)))
)
def test_cumulative_sums(exclusive, reverse, axis):
    x = random(3, 1, 5)
    total = np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)
    text = f"y = CumSum<exclusive={exclusive}, reverse={reverse}>(x, axis)"
    check_text(text, {"x": x}, total - x * exclusive, {"axis": i64(axis)})


@pytest.mark.parametrize("real", [np.float32, np.float16])
@pytest.mark.parametrize("level", [np.int8, np.uint8])
def test_quantizing_rounds_to_even_before_the_zero_point_and_saturates(real, level):
    steps = np.tile(
        [-3e4, -300, -131.5, -2.5, -1.5, -0.75, -0.5, 0.5, 1.5, 2.5, 123.5, 300, 3e4], 3
    )
    y = np.clip(np.rint(steps) + 3, np.iinfo(level).min, np.iinfo(level).max).astype(level)
    constants = {"scale": real(0.5), "zero": level(3)}
    check_text("y = QuantizeLinear(x, scale, zero)", {"x": real(steps / 2)}, y, constants)


def test_integer_products_do_not_saturate_in_16_bits():
    rng = np.random.default_rng(0)
    a = rng.choice(np.uint8([0, 254, 255]), (5, 67))
    b = rng.choice(np.int8([-128, 126, 127]), (67, 19))
    y = (np.int32(a) - 7) @ (np.int32(b) + 3)
    constants = {"b": b, "p": np.uint8(7), "q": np.int8(-3)}
    check_text("y = MatMulInteger(a, b, p, q)", {"a": a}, y, constants)


@pytest.mark.parametrize(
    ("kind", "identity"), [("Sum", 0), ("Prod", 1), ("Max", -np.inf), ("Min", np.inf)]
)
def test_reducing_nothing(kind, identity):
    text = f"y = Reduce{kind}<keepdims=0>(x, axes)"
    check_text(text, {"x": random(2, 0)}, f32([identity] * 2), {"axes": i64([1])})


def test_scalars_stay_arrays():
    feeds = {"x": random(4), "i": np.array(-1, i64), "k": np.array(3, f32)}
    text = "g = Gather(x, i) m = Mul(g, k) y = ReduceSum(m) s = Shape(y)"
    check_text(text, feeds, {"y": feeds["x"][-1] * 3, "s": i64([])})


def test_a_nan_wins_a_reduction_wherever_it_stands():
    x = random(19, 19)
    np.fill_diagonal(x, np.nan)
    text = "a = ReduceMax<keepdims=0>(x, axes) b = ReduceMin<keepdims=0>(x, axes)"
    check_text(text, {"x": x}, {"a": x.max(1), "b": x.min(1)}, {"axes": i64([1])})


def test_activations_do_not_overflow():
    x = f32([[-np.inf, 0, 1, -np.inf], [1e4, 9999, -1e4, 100], [-3e38, 3e38, -100, 89]])
    y = {"a": softmax(x), "b": 0.5 + 0.5 * np.tanh(x / 2), "c": np.tanh(x), "d": np.logaddexp(x, 0)}
    check_text("a = Softmax(x) b = Sigmoid(x) c = Tanh(x) d = Softplus(x)", {"x": x}, y)


def test_exact_questions_see_float16_values_rounded():
    x = np.float16([300, 1.001, 0.3, -7.77])
    with np.errstate(over="ignore"):
        square = x * x
    text = """s = Mul(x, x) wide = Cast<to=1>(s) again = Cast<to=10>(wide)
        same = Equal(s, again) endless = IsInf(s) bits = BitCast<to=5>(s)"""
    y = {"same": [True] * 4, "endless": np.isinf(square), "bits": square.view(np.int16)}
    check_text(text, {"x": x}, y, opset=26)


def test_integer_division_truncates_exactly():
    a, b = i64([9, -9, 9, -9, 2**62 + 3, -(2**55) - 1, 2**31 - 1]), i64([4, 4, -4, -4, 7, 3, 13])
    q = i64([math.trunc(Fraction(int(p), int(d))) for p, d in zip(a, b, strict=True)])
    check_text("q = Div(a, b) r = Mod(a, b)", {"a": a, "b": b}, {"q": q, "r": a % b})


@pytest.mark.parametrize("op_type", ["Div", "Mod"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_undefined_integer_division_spares_the_session(op_type, dtype):
    feeds = {"a": dtype([7, np.iinfo(dtype).min]), "b": dtype([0, -1])}
    ours = session(from_text(f"y = {op_type}(a, b)", feeds))
    with contextlib.suppress(Fail, InvalidArgument):
        ours.run(None, feeds)
    assert_same(ours.run(None, {"a": dtype([8]), "b": dtype([3])}), [dtype([2])])


def test_any_layout_of_an_input_reads_as_its_values():
    source, expected = residual_block(16)
    ours, x = session(source), random(6, 16)
    for view in (
        np.asfortranarray(x),
        random(12, 32)[::2, ::2],
        x[::-1, ::-1],
        np.broadcast_to(x[0], x.shape),
        np.frombuffer(x.tobytes(), f32).reshape(x.shape),
        np.frombuffer(b"\0" + x.tobytes(), f32, offset=1).reshape(x.shape),
    ):
        assert_same(ours.run(None, {"x": view}), expected(view))


@pytest.mark.parametrize("op_type", ["Div", "Mod", "Max", "Less"])
def test_arithmetic_on_sizes_wraps_around(op_type):
    nodes = [
        node("Shape", "x", "size"),
        node("Mul", "size size", "square"),
        node("Mul", "square multiplier", "hash"),
        node(op_type, "hash prime", "y"),
    ]
    constants = {"multiplier": [2654435761], "prime": [1009]}
    source = model(nodes, {"x": (np.uint8, ["n"])}, "y", constants)
    for size in (10, 70_000, 100_000):
        check(source, {"x": np.zeros(size, np.uint8)})

"""Long sums and normalisations on unkind data, on both tiers, against float64."""

import math
from fractions import Fraction

import numpy as np
import pytest

from tests.cpu.native.harness import TARGETS, native_session, on_array_tier
from tests.models import model, node, one_op, session

ARRAY_TIER = "array tier"
TIERS = [TARGETS[0], ARRAY_TIER]
ULP = 2.0**-23


def run(tier, source, feeds):
    if tier == ARRAY_TIER:
        return session(source, [("cpu", {"codegen": 0})]).run(None, feeds)[0]
    ours = native_session(source, tier)
    assert not on_array_tier(ours)
    return ours.run(None, feeds)[0]


def unkind(rng, shape):
    """Data on which a sum that takes one term after another drifts."""
    level = rng.uniform(0.1, 1) * 10.0 ** rng.integers(-3, 7)
    match rng.integers(4):
        case 0:  # a blank page
            x = np.full(shape, level)
        case 1:  # a mask
            x = level * (rng.random(shape) < 0.9)
        case 2:  # an offset
            x = level * (1 + 1e-3 * rng.standard_normal(shape))
        case 3:  # an outlier that comes first
            x = level * rng.random(shape)
            x.flat[0] *= 1e6
    return x.astype(np.float32)


# The shape in memory, the order in which the op sees its axes, and those that it reduces.
LAYOUTS = [
    ((1, 1_000_003), (0, 1), (1,)),
    ((500_001, 2), (0, 1), (0,)),
    ((300_000, 3), (1, 0), (1,)),
    ((700, 2, 701), (0, 1, 2), (0, 2)),
    ((600, 601, 3), (2, 0, 1), (1, 2)),
    ((50, 60, 70, 3), (3, 1, 0, 2), (0, 1, 2, 3)),
]
REDUCTIONS = {
    "ReduceSum": lambda x, axes: x.sum(axes),
    "ReduceMean": lambda x, axes: x.mean(axes),
    "ReduceL2": lambda x, axes: np.sqrt((x * x).sum(axes)),
}


def permuted(rng, x, perm, nodes, constants=None):
    """A model whose `nodes` make y from t, the transposed input."""
    declared = (x.dtype, [None if rng.random() < 0.5 else size for size in x.shape])
    nodes = [node("Transpose", "x", "t", perm=perm), *nodes]
    return model(nodes, {"x": declared}, "y", constants, opset=23), {"x": x}


@pytest.mark.parametrize("tier", [*TIERS, TARGETS[-1]])
@pytest.mark.parametrize("op_type", REDUCTIONS)
def test_long_reduction(op_type, tier):
    rng = np.random.default_rng([*map(ord, op_type + tier)])
    for shape, perm, axes in LAYOUTS:
        x, nodes = unkind(rng, shape), [node(op_type, "t axes", "y", keepdims=0)]
        y = run(tier, *permuted(rng, x, perm, nodes, {"axes": axes}))
        np.testing.assert_allclose(
            y, REDUCTIONS[op_type](np.float64(x).transpose(perm), axes), 5 * ULP
        )


@pytest.mark.parametrize("tier", [*TIERS, TARGETS[-1]])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("axis", [0, 1])
def test_product_whose_parts_leave_the_range(axis, dtype, tier):
    rng, limits = np.random.default_rng(axis), np.finfo(dtype)
    powers = rng.integers(limits.maxexp - 1, size=(8, 101))
    x = np.ldexp(rng.uniform(0.7, 1.4, (8, 202)), np.hstack([powers, -powers])).astype(dtype)
    x[1], x[2], x[3, -1] = np.sort(x[1]), -np.sort(x[2])[::-1], 0
    x[4, :4] = limits.smallest_subnormal, 1, limits.max, 2**20
    x[4, 101:105] = 1
    expected = [float(math.prod(map(Fraction, row.tolist()))) for row in x[:5]]
    x[5], x[6], x[7, :2] = limits.max, limits.tiny, (0, np.inf)
    y = run(tier, *one_op("ReduceProd", x if axis else x.T.copy(), [axis], constant=[1]))
    np.testing.assert_allclose(y.ravel(), [*expected, np.inf, 0, np.nan], 50 * limits.eps)


@pytest.mark.parametrize("tier", [*TIERS, TARGETS[-1]])
@pytest.mark.parametrize("length", [3, 4, 8, 9])
@pytest.mark.parametrize("axis", [0, 1])
def test_short_product_of_extremes(axis, length, tier):
    powers = np.random.default_rng(length).choice([-149, -120, 0, 127, -9999], (300, length))
    x = np.ldexp(1.0, powers).astype(np.float32)
    y = run(tier, *one_op("ReduceProd", x if axis else x.T.copy(), [axis], constant=[1]))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(y.ravel(), np.ldexp(1.0, powers.sum(1)).astype(np.float32))


@pytest.mark.parametrize("tier", TIERS)
def test_long_sum_by_einsum(tier):
    x = np.full((500_000, 2), 0.1, np.float32)
    y = run(tier, *one_op("Einsum", x, equation="ab->b"))
    assert y.dtype == np.float32
    np.testing.assert_allclose(y, np.float64(x).sum(0), 5 * ULP)


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("axis", [0, 1])
def test_long_sum_of_float64(axis, tier):
    x = np.full((500_000, 2), 0.1).swapaxes(0, axis).copy()
    y = run(tier, *one_op("ReduceSum", x, [axis], constant=[1]))
    np.testing.assert_allclose(y, math.fsum([0.1] * 500_000), 5e-14)


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize(("shape", "axis"), [((1, 1_000_000), 1), ((300_000, 3), 0)])
def test_long_softmax_and_running_sum(shape, axis, tier):
    x = np.float32(np.random.default_rng(axis).random(shape) < 0.01) * np.float32(0.7) + 0.1
    powers = np.exp(np.float64(x))
    shares = powers / powers.sum(axis, keepdims=True)
    np.testing.assert_allclose(run(tier, *one_op("Softmax", x, axis=axis)), shares, 8 * ULP)
    np.testing.assert_allclose(
        run(tier, *one_op("LogSoftmax", x, axis=axis)), np.log(shares), 2 * ULP
    )
    sums = run(tier, *one_op("CumSum", x, axis, constant=[1]))
    np.testing.assert_allclose(sums, np.float64(x).cumsum(axis), ULP)


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize(
    ("op_type", "kernel"),
    [("GlobalAveragePool", None), ("AveragePool", (600, 600)), ("AveragePool", (1, 599))],
)
def test_large_pool(op_type, kernel, tier):
    rng = np.random.default_rng(len(tier))
    x = unkind(rng, (1, 601, 600, 2))
    pool = node(op_type, "t", "y", **{"kernel_shape": kernel} if kernel else {})
    source = model([node("Transpose", "x", "t", perm=[0, 3, 1, 2]), pool], {"x": x}, "y")
    planes = np.float64(x).transpose(0, 3, 1, 2)
    windows = np.lib.stride_tricks.sliding_window_view(planes, kernel or (601, 600), (2, 3))
    np.testing.assert_allclose(run(tier, source, {"x": x}), windows.mean((4, 5)), 2 * ULP)


def spelled_out(mean):
    return [
        mean("t", "m"),
        node("Sub", "t m", "d"),
        node("Mul", "d d", "s"),
        mean("s", "v"),
        node("Add", "v epsilon", "w"),
        node("Sqrt", "w", "r"),
        node("Div", "d r", "y"),
    ]


# Each normalises the planes of [1, 2, height, width].
NORMALIZATIONS = {
    "instance": [node("InstanceNormalization", "t ones zeros", "y")],
    "group": [node("GroupNormalization", "t ones zeros", "y", num_groups=2)],
    "layer": [node("LayerNormalization", "t one", "y", axis=2)],
}
SPELLED_OUT = {
    "mean and variance": [node("MeanVarianceNormalization", "t", "y", axes=[2, 3])],
    "by means": spelled_out(lambda x, y: node("ReduceMean", [x, "axes"], y)),
    "by pools": spelled_out(lambda x, y: node("GlobalAveragePool", x, y)),
}


def normalizer(form, perm, dtype=np.float32):
    numbers = {"ones": [1, 1], "zeros": [0, 0], "one": [1], "epsilon": 1e-5}
    constants = {name: np.array(n, dtype) for name, n in numbers.items()} | {"axes": [2, 3]}
    nodes = [node("Transpose", "x", "t", perm=perm), *(NORMALIZATIONS | SPELLED_OUT)[form]]
    shape = np.array([1, 2, None, None])[np.argsort(perm)].tolist()
    return model(nodes, {"x": (dtype, shape)}, "y", constants)


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("perm", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["planar", "channels last"])
@pytest.mark.parametrize("form", NORMALIZATIONS | SPELLED_OUT)
def test_normalization(form, perm, tier):
    rng, source = np.random.default_rng(len(form)), normalizer(form, perm)

    def normalized(planes):
        return run(tier, source, {"x": np.float32(planes).transpose(np.argsort(perm))})

    for level in (0.96, -1234.567, 1.7e9, -3.4e38):
        assert not normalized(np.full((1, 2, *rng.integers(1, 500, 2)), level)).any()
    for offset in (0, 1e3, 1e6):
        x = np.float64(np.float32(offset + rng.standard_normal((1, 2, *rng.integers(9, 500, 2)))))
        exact = (x - x.mean((2, 3), keepdims=True)) / np.sqrt(x.var((2, 3), keepdims=True) + 1e-5)
        # A model that spells the mean out asks for it in float32.
        slack = 3e-5 + offset * ULP if form in SPELLED_OUT else 2e-6
        np.testing.assert_allclose(normalized(x), exact, 0, slack)


@pytest.mark.parametrize("tier", TIERS)
def test_constant_row_of_float64_normalizes_to_zero(tier):
    source = normalizer("layer", (0, 1, 2, 3), np.float64)
    y = run(tier, source, {"x": np.full((1, 2, 301, 703), 1e12 / 7)})
    np.testing.assert_allclose(y, 0, atol=1e-15)


@pytest.mark.parametrize("tier", TIERS)
def test_batch_normalization_with_a_large_mean(tier):
    steps = np.float32([[0, 0], [1, 128], [-2, -256]])
    centre, variance = np.float32([1234567, 1.7e9]), np.float32([3, 7e4])
    operands = centre + steps, np.ones(2, "f4"), np.zeros(2, "f4"), centre, variance
    y = run(tier, *one_op("BatchNormalization", *operands, constant=[1, 2, 3, 4]))
    np.testing.assert_allclose(y, steps / np.sqrt(np.float64(variance) + 1e-5), 2 * ULP)

"""Paired products against float64. Each result must round well for its own row and column."""

from unittest import mock

import numpy as np
import pytest

from ort_cpu.arithmetic import paired, paired_bounds
from ort_cpu.arithmetic.paired import Paired
from tests.cpu.array.test_against_onnxruntime import Choices
from tests.cpu.native import generators
from tests.cpu.native.harness import (
    PAIRING_TARGETS,
    check_native,
    guard_pages,
    guarded_copy,
    native_session,
)
from tests.models import one_op

pytestmark = pytest.mark.parametrize("target", PAIRING_TARGETS)


@pytest.fixture(autouse=True)
def small_products():
    with mock.patch.object(paired, "FEWEST_ROWS", 5), mock.patch.object(paired_bounds, "_GAIN", 1):
        yield


@pytest.fixture
def surveys():
    """Counts the matrices that are planned for pairing."""
    with mock.patch.object(Paired, "table_of", side_effect=Paired.table_of) as table_of:
        yield table_of


def multiplied(x, w, target, threads=2):
    source, feeds = one_op("MatMul", x, w, constant=[1], free=True)
    with guard_pages():
        session = native_session(source, target, threads)
        return session.run(None, {name: guarded_copy(x) for name in feeds})[0]


def assert_rounds_well(y, x, w):
    """The unit is the size that a row and a column of these sizes would usually give."""
    x, w = x.astype(float), w.astype(float)
    usual = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(w, axis=0)) / len(w) ** 0.5
    assert (np.abs(y - x @ w) <= 1e-5 * usual).all()


@pytest.mark.parametrize("seed", range(12))
def test_rows_and_columns_of_any_size_round_well(seed, target, surveys):
    c, random = Choices(seed), np.random.default_rng(seed)
    rows, depth = c.choice([10, 23, 64, 211]), c.choice([96, 101, 256, 700, 2100])
    w = generators.weights(c, depth, c.choice([64, 96, 127, 160, 450]))
    x = c.choice([np.positive, np.abs])(c.array(rows, depth))
    x *= np.exp2(random.integers(-60, 60, (rows, 1)) // c.choice([1, 4])).astype(np.float32)
    x[c.randrange(rows)] = 0
    if c.flag():
        w *= np.exp2(random.integers(-20, 1, w.shape[1])).astype(np.float32)
        w[:, c.randrange(w.shape[1])] = 0
    assert_rounds_well(multiplied(x, w, target, c.randint(1, 3)), x, w)
    assert surveys.called


def test_the_sums_are_paired_and_the_same_on_any_number_of_threads(target):
    x, w = Choices(0).array(300, 192), Choices(1).array(192, 128)
    one, three = (multiplied(x, w, target, threads) for threads in (1, 3))
    assert np.array_equal(one, three)
    with mock.patch.object(paired, "FEWEST_ROWS", 301):
        assert (one != multiplied(x, w, target)).mean() > 0.5


def test_large_neighbours_and_inputs_that_the_weights_ignore_round_well(target):
    x, w = Choices(0).array(80, 1500), Choices(1).array(1500, 64)
    w[50] *= 1e-6
    x[3, 6:8], x[40, 50] = 1e4, 1e6
    y, exact = multiplied(x, w, target), x.astype(float) @ w
    assert (np.abs(y - exact).max(1) < 1e-5 * exact.std(1)).all()


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_stays_in_its_row(odd, target):
    x, w = Choices(0).array(40, 128), Choices(1).array(128, 64)
    x[17, 5] = odd
    np.testing.assert_allclose(multiplied(x, w, target), x.astype(float) @ w, atol=1e-4)


@pytest.mark.parametrize("kept", [np.eye(128), np.tri(128), np.tri(128, k=4) - np.tri(128, k=-4)])
def test_weights_that_select_keep_plain_sums(kept, target, surveys):
    x, w = Choices(0).array(40, 128), (Choices(1).array(128, 128) * kept).astype(np.float32)
    x[:, 0] = 1e12
    np.testing.assert_allclose(
        multiplied(x, w, target)[:, 8:], (x @ w.astype(float))[:, 8:], atol=1e-4
    )
    assert not surveys.called


def test_convolutions_agree_with_onnxruntime(target, surveys):
    for seed in range(8):
        c = Choices(seed)
        kernel = c.choice([[1, 1], [3, 3], [2, 3], [5]])
        attributes = {"kernel_shape": kernel, "strides": [2] * len(kernel)}
        sizes = c.sizes(len(kernel), 15, 24)
        widths = (c.choice([100, 128]), c.choice([64, 96, 130]))
        source, feeds, options = generators.convolution(c, attributes, sizes, 1, *widths)
        check_native(source, feeds, target=target, **options)
    assert surveys.called


@pytest.mark.parametrize("bits", [4, 8])
def test_block_quantized_weights_agree_with_onnxruntime(bits, target, surveys):
    c, depth, columns = Choices(bits), 160, 100
    levels = c.array(columns, depth // 32, 4 * bits, dtype=np.uint8)
    scales = np.abs(c.array(columns, 1)) ** 3 * np.ones(depth // 32, np.float32) / 2**bits / 99
    form = {"K": depth, "N": columns, "bits": bits, "block_size": 32, "domain": "com.microsoft"}
    source, feeds = one_op(
        "MatMulNBits", c.array(47, depth), levels, scales, constant=[1, 2], **form
    )
    check_native(source, feeds, target=target, **generators.SUMS)
    assert surveys.called

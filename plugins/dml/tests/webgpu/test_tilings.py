"""Each tiling of each kind of kernel, against onnxruntime, and the choice among them."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

from ort_dml.adapters import choose_adapter
from ort_dml.options import DmlOptions
from ort_dml.webgpu import device, timing, tuning
from plugins.dml.tests.cases import NO_FALLBACK, variant, with_stale_memory
from tests.models import check, one_op, random, session
from tests.passes.decomposed import group_query_attention, matmul_n_bits

PRODUCTS = dict.fromkeys(
    tiling for kind, each in tuning.GPU.tilings.items() if "product" in kind for tiling in each
)
TILINGS = [
    *(("large_product", tiling) for tiling in PRODUCTS),
    *((k, t) for k, each in tuning.GPU.tilings.items() if "product" not in k for t in each),
]


def products(rows):
    yield one_op("MatMul", random(rows, 70), random(70, 75, seed=1), constant=[1])
    x, w = random(1, 6, 1, rows, dtype=np.uint8), random(80, 3, 3, 3, dtype=np.int8)
    attributes = {"group": 2, "pads": [1] * 4}
    yield one_op("ConvInteger", x, w, np.uint8(7), constant=[1, 2], **attributes)


def attention(queries):
    q, k, v = random(1, 4, queries, 6), random(1, 2, 70, 6, seed=1), random(1, 2, 70, 10, seed=2)
    mask = np.where(random(queries, 70) > 1, -np.inf, random(queries, 70, seed=3))
    yield one_op("Attention", q, k, v, mask.astype(np.float32), opset=23)


CASES = {
    "large_product": lambda: products(67),
    "few_rows": lambda: products(3),
    "attention": lambda: attention(67),
    "few_queries": lambda: attention(2),
}


def tuned(monkeypatch, kind, *tilings):
    tilings = {**tuning.SOFTWARE.tilings, kind: tilings}
    chosen = dataclasses.replace(tuning.SOFTWARE, tilings=tilings, few_rows=4)
    monkeypatch.setattr(tuning, "tuning_for", lambda _: chosen)
    with_stale_memory(monkeypatch)


@pytest.mark.parametrize(("kind", "tiling"), TILINGS, ids=str)
def test_each_tiling(webgpu, monkeypatch, kind, tiling):
    tuned(monkeypatch, kind, tiling)
    for case in CASES[kind]():
        check(*case, webgpu, NO_FALLBACK, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("tiling", [tuning.Tiling(4), tuning.Tiling(2, across=8)], ids=str)
def test_a_deep_product_is_summed_in_blocks(webgpu, monkeypatch, tiling):
    tuned(monkeypatch, "large_product", tiling)
    x, w = np.full((5, 30_000), 0.1, np.float32), np.ones((30_000, 40), np.float32)
    source, feeds = one_op("MatMul", x, w, constant=[1])
    (y,) = session(source, webgpu, NO_FALLBACK).run(None, feeds)
    np.testing.assert_allclose(y, 3000, rtol=2e-5)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_packed_integers_with_zero_points(webgpu, dtype):
    x, w = random(5, 23, dtype=dtype), random(23, 6, dtype=np.int8, seed=1)
    zeros = dtype(np.iinfo(dtype).max - 3), random(6, dtype=np.int8, seed=2)
    source, feeds = one_op("MatMulInteger", x, w, *zeros, constant=[1, 3])
    (y,) = session(source, webgpu, NO_FALLBACK).run(None, feeds)
    np.testing.assert_array_equal(y, (x.astype(int) - zeros[0]) @ (w.astype(int) - zeros[1]))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_weights_that_16_bits_hold(webgpu, dtype):
    w = random(9, 7, seed=1).astype(dtype).astype(np.float32)
    check(*one_op("MatMul", random(3, 9), w, constant=[1]), webgpu, NO_FALLBACK)


@pytest.mark.parametrize(("shape", "axis"), [((2, 9000), 1), ((700, 19), 0)])
@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMean", "ArgMin", "Softmax"])
def test_few_long_rows_are_divided_among_workgroups(op, shape, axis):
    along = {"axes": [axis]} if op.startswith("Reduce") else {"axis": axis}
    with variant("gpu") as providers:
        check(*one_op(op, random(*shape), opset=13, **along), providers, NO_FALLBACK)


def test_a_product_may_leave_the_range_on_the_way(webgpu):
    x = np.float32([[1e30, 1e30, 0, 2], [1e30, -1e30, 1e-30, 1e-30], [1e-30, 1e-30, 1e30, 3e30]])
    source, feeds = one_op("ReduceProd", x, axes=[1], keepdims=0, opset=13)
    (y,) = session(source, webgpu, NO_FALLBACK).run(None, feeds)
    np.testing.assert_allclose(y, x.astype(float).prod(1), rtol=1e-6)


def test_running_products_of_unkind_values(webgpu):
    x = np.float32([[3, -5, 7, 0, 2], [1e-42, 1e30, -np.inf, 0, 1], [2, np.nan, 0, 1, 1]])
    source, feeds = one_op("CumProd", x, np.int64(1), constant=[1], opset=26)
    (y,) = session(source, webgpu, NO_FALLBACK).run(None, feeds)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(y, x.astype(float).cumprod(1), rtol=1e-7, atol=1e-38)


def test_an_offset_does_not_spoil_a_norm_whose_channels_are_free(webgpu):
    x, ones = random(2, 6, 5) + np.float32(1e3), np.ones(6, np.float32)
    source, feeds = one_op("GroupNormalization", x, ones, ones, num_groups=2, opset=21, free=True)
    (y,) = session(source, webgpu, NO_FALLBACK).run(None, feeds)
    rows = x.astype(float).reshape(4, 15)
    expected = (rows - rows.mean(1, keepdims=True)) / rows.std(1, keepdims=True) + 1
    np.testing.assert_allclose(y.reshape(4, 15), expected, atol=1e-3)


@pytest.mark.parametrize("draw", [matmul_n_bits, group_query_attention])
def test_packed_weights_and_caches_as_on_a_gpu(draw):
    with variant("gpu") as providers:
        for seed in range(3):
            check(*draw(seed), providers, NO_FALLBACK)


def test_wide_heads(webgpu):
    q, k, v = (random(1, 1, 3, 134, seed=seed) for seed in range(3))
    check(*one_op("Attention", q, k, v, opset=23), webgpu, NO_FALLBACK, atol=1e-5)


@pytest.mark.parametrize("kind", ["few_rows", "few_queries"])
def test_the_fastest_tiling_is_found_once_for_a_device(webgpu, monkeypatch, kind):
    tilings = tuning.Tiling(), tuning.Tiling(splits=2), tuning.Tiling(splits=4)
    tuned(monkeypatch, kind, *tilings)
    monkeypatch.setitem(timing.PROBLEMS, kind, ((*timing.PROBLEMS[kind][0][:-1], 8), 8))
    delays, seconds = [60, 0, 60], timing._seconds
    monkeypatch.setattr(timing, "_seconds", lambda region: seconds(region) + delays.pop())
    for _ in range(2):
        check(*next(CASES[kind]()), webgpu, NO_FALLBACK, rtol=1e-4, atol=1e-4)
    adapter = choose_adapter(device.adapters(), DmlOptions("webgpu", allow_software_adapter=True))
    assert device.device_for(adapter).tilings[kind, tilings] == tilings[1]

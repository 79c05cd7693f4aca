"""Each tiling of each kind of kernel, against onnxruntime, and the choice among them."""

import dataclasses

import numpy as np
import pytest

from ort_dml.webgpu import timing, tuning
from plugins.dml.tests.cases import NO_FALLBACK, variant
from tests.models import check, one_op, random
from tests.passes.decomposed import group_query_attention, matmul_n_bits

TILINGS = [
    (kind, number) for kind, each in tuning.GPU.tilings.items() for number in range(len(each))
]


def products(rows):
    yield one_op("MatMul", random(rows, 70), random(70, 75, seed=1), constant=[1])
    x, w = random(1, 6, 1, rows, dtype=np.uint8), random(10, 3, 3, 3, dtype=np.int8)
    attributes = {"group": 2, "pads": [1] * 4}
    yield one_op("ConvInteger", x, w, np.uint8(7), constant=[1, 2], **attributes)


def attention(queries):
    q, k, v = random(1, 4, queries, 6), random(1, 2, 70, 6, seed=1), random(1, 2, 70, 10, seed=2)
    mask = np.where(random(queries, 70) > 1, -np.inf, random(queries, 70, seed=3))
    yield one_op("Attention", q, k, v, mask.astype(np.float32), opset=23)


CASES = {
    "product": lambda: products(67),
    "few_rows": lambda: products(3),
    "attention": lambda: attention(19),
    "few_queries": lambda: attention(2),
}


@pytest.mark.parametrize(("kind", "number"), TILINGS)
def test_each_tiling(kind, number):
    with variant("gpu", number) as providers:
        for case in CASES[kind]():
            check(*case, providers, NO_FALLBACK, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("draw", [matmul_n_bits, group_query_attention])
def test_packed_weights_and_caches_as_on_a_gpu(draw):
    with variant("gpu") as providers:
        for seed in range(3):
            check(*draw(seed), providers, NO_FALLBACK)


def test_wide_heads(webgpu):
    q, k, v = (random(1, 1, 3, 134, seed=seed) for seed in range(3))
    check(*one_op("Attention", q, k, v, opset=23), webgpu, NO_FALLBACK, atol=1e-5)


def test_the_fastest_is_taken():
    tilings = tuple(tuning.Tiling(rows) for rows in (1, 2, 4))
    assert tuning.fastest(tilings, lambda tiling: abs(tiling.rows - 2)) == tilings[1]


@pytest.mark.parametrize("kind", ["few_rows", "few_queries"])
def test_tilings_are_timed_once_for_a_device(webgpu, monkeypatch, kind):
    tilings = {**tuning.SOFTWARE.tilings, kind: (tuning.Tiling(), tuning.Tiling(splits=2))}
    chosen = dataclasses.replace(tuning.SOFTWARE, tilings=tilings, few_rows=4)
    monkeypatch.setattr(tuning, "tuning_for", lambda _: chosen)
    monkeypatch.setitem(timing.PROBLEMS, kind, ((*timing.PROBLEMS[kind][0][:-1], 8), 8))
    timed, seconds = [], timing._seconds
    monkeypatch.setattr(timing, "_seconds", lambda *a: timed.append(a[-1]) or seconds(*a))
    for _ in range(2):
        check(*next(CASES[kind]()), webgpu, NO_FALLBACK, rtol=1e-4, atol=1e-4)
    assert tuple(timed) == tilings[kind]

"""Ops that reach the device through the core's decompositions, and idioms in its spellings."""

import numpy as np
import pytest

from plugins.dml.tests.cases import NO_FALLBACK
from tests.models import check
from tests.passes.decomposed import einsum, group_query_attention, matmul_n_bits
from tests.passes.spellings import SPELLINGS, Speller

DML = "DmlExecutionProvider"


@pytest.mark.parametrize(
    ("draw", "count"), [(einsum, 20), (matmul_n_bits, 9), (group_query_attention, 7)]
)
def test_with_fallback_off(draw, count, webgpu):
    for seed in range(count):
        check(*draw(seed), webgpu, NO_FALLBACK)


@pytest.mark.parametrize("seed", range(3))
def test_weights_of_few_bits_stay_on_the_device(seed, webgpu):
    assert check(*matmul_n_bits(seed), webgpu).explain()["y0"].provider == DML


def test_a_cache_that_grows_stays_on_the_device(webgpu):
    ours = check(*group_query_attention(0, free=True, constant=[]), webgpu)
    assert ours.explain()["y0"].provider == DML


@pytest.mark.parametrize("idiom", ["Gelu", "LayerNormalization"])
def test_spelled_out(idiom, webgpu):
    for seed in range(8):
        s = Speller(seed)
        source, feeds = s.model(SPELLINGS[idiom][0](s))
        tolerance = 2e-2 if feeds["x0"].dtype == np.float16 else 1e-4
        check(source, feeds, webgpu, NO_FALLBACK, rtol=tolerance, atol=tolerance)

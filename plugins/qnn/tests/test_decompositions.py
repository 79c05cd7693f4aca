"""Ops that reach QNN through the core's decompositions, and idioms in the core's spellings."""

import pytest

from plugins.qnn.tests.sessions import QNN, check, qnn_ops
from tests.passes.decomposed import einsum, group_query_attention, matmul_n_bits
from tests.passes.spellings import SPELLINGS, Speller


@pytest.mark.parametrize(
    ("draw", "count"), [(einsum, 16), (matmul_n_bits, 6), (group_query_attention, 7)]
)
def test_with_fallback_off(draw, count):
    for seed in range(count):
        check(*draw(seed))


def test_a_cache_that_grows_stays_on_the_cpu():
    ours = check(*group_query_attention(0, free=True, constant=[]), config={})
    assert "for each token" in ours.explain()["y0"].refusals[QNN]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("idiom", "op"), [("LayerNormalization", "LayerNorm"), ("RMSNormalization", "RmsNorm")]
)
def test_a_norm_is_one_op(idiom, op, seed, monkeypatch):
    s = Speller(seed)
    source, feeds = s.model(SPELLINGS[idiom][0](s))
    assert {each.type for each in qnn_ops(source, monkeypatch, feeds)} - {"Reshape"} == {op}

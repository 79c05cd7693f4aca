"""Ops that reach QNN through the core's decompositions, and idioms in the core's spellings."""

import pickle
import subprocess
import sys
from pathlib import Path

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


def test_idioms_and_decompositions_import_no_part_of_the_loop_ir():
    s = Speller(1)
    models = einsum(0), group_query_attention(1), s.model(SPELLINGS["LayerNormalization"][0](s))
    script = """
import pickle, sys
from plugins.qnn.tests.sessions import qnn_session
for source, feeds in pickle.load(sys.stdin.buffer):
    qnn_session(source).run(None, feeds)
print(*sys.modules)
"""
    command, root = [sys.executable, "-c", script], Path(__file__).parents[3]
    modules = subprocess.check_output(command, input=pickle.dumps(models), cwd=root).split()
    assert b"ort_core.passes.idioms" in modules
    assert b"ort_core.loop_ir" not in modules

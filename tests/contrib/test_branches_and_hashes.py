"""Hyper-connections, Engram's layers and grouped routing, against onnxruntime."""

import itertools

import numpy as np
import pytest

from tests.contrib.checks import MS, check_everywhere
from tests.models import check, model, node, one_op, random

STREAMS = random(2, 3, 4, 5)
LAYOUTS = pytest.mark.parametrize(
    ("x", "form"), [(STREAMS, {}), (STREAMS.reshape(2, 3, 20), {"num_branches": 4})]
)


@LAYOUTS
@pytest.mark.parametrize("scale", [None, random(20), random(4, 5), random(5)])
def test_branchwise_rms_norm(x, form, scale):
    check_everywhere("BranchwiseRMSNorm", x, scale, epsilon=0.01, **form)


@LAYOUTS
@pytest.mark.parametrize("last", [(4,), (4, 1), (4, 5)])
def test_mixing(x, form, last):
    gates = random(2, 3, *last, seed=1)
    check_everywhere("HyperConnectionPreMix", x, gates, reduction_scale=0.25, **form)
    for mix in None, random(2, 3, 4, 4):
        check_everywhere("HyperConnectionPostMix", x, random(2, 3, 5), gates, mix, **form)


def test_flat_gates_for_each_feature():
    x, gates = random(3, 20), random(3, 20, dtype=np.float16)
    check_everywhere("HyperConnectionPreMix", x, gates, num_branches=4)


def test_scaled_silu():
    check_everywhere("ScaledSiLU", STREAMS, alpha=0.3)
    check_everywhere("ScaledSiLU", STREAMS, np.float16(1.5), alpha=0.3)


@pytest.mark.parametrize("outputs", [1, 2])
def test_engram_gate(outputs):
    scales = [random(4, 5, seed=seed) for seed in range(outputs + 1)]
    operands = STREAMS, random(2, 3, 4, 5, seed=1), random(2, 3, 5), *scales
    check_everywhere("EngramGate", *operands, outputs=outputs)


@pytest.mark.parametrize(
    "form",
    [{}, {"n_group": 4, "topk_group": 2}, {"n_group": 3, "group_topk": 9, "router_sentinel": -7.0}],
)
def test_group_router(form):
    check_everywhere("MoEGroupRouter", random(2, 5, 12), random(12) / 3, top_k=3, **form)
    check_everywhere("MoEGroupRouter", random(5, 12).round(), np.zeros(12, "f4"), top_k=3, **form)


def test_full_routing_scores_after_a_projection():
    operands = {"x": random(5, 256) / 9, "b": random(12), "w": random(12, 256)}
    router = node(
        "MoEGroupRouter", "x b w", ["", "scores", "weights"], name="r", domain=MS, top_k=2
    )
    check(model([router], operands, "scores weights"), operands)


def ids(*shape, below=5, dtype=np.int32, seed=0):
    return (random(*shape, dtype=np.uint8, seed=seed) % below).astype(dtype)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_n_gram_hashes(dtype):
    tables = random(4, dtype=dtype), dtype([11, 13, 17, 19, 23, 29])
    form = {"max_ngram_size": 4, "n_head_per_ngram": 2, "pad_id": 9, "domain": MS, "free": True}
    for flags in itertools.product((False, True), repeat=4):
        given = ids(3, 3, dtype=dtype), dtype(2), True, ids(3, 3, below=2, seed=1)
        past, eos, has_segments, past_segments = (
            x if f else None for x, f in zip(given, flags, strict=True)
        )
        extras = past, ids(6, dtype=dtype), eos
        resets = {"reset_on_eos": int(flags[3]), **form}
        segments = has_segments and ids(3, 7, below=4) // 3
        operands = ids(3, 7, dtype=dtype), *tables, *extras, segments
        check(*one_op("NGramHashMapping", *operands, outputs=2, **resets))
        segments = (ids(12, below=4) // 3, past_segments) if has_segments else (None, None)
        operands = ids(12, dtype=dtype), *tables, np.int32([0, 7, 8, 12]), *extras, *segments
        captures = {"state_update_capacity": 3, "outputs": 4 if has_segments else 2, **resets}
        check(*one_op("VarlenNGramHashMapping", *operands, np.int32([9, 2, 2]), **captures))

"""A provider with only plain ops runs Einsum, MatMulNBits and GroupQueryAttention."""

import os

import ml_dtypes
import numpy as np
import pytest

import ort_core
from ort_core.errors import Fail, InvalidArgument
from ort_core.provider import hookimpl
from ort_cpu.array.builders import ops
from tests.models import assert_same, check, one_op, random, session
from tests.passes.decomposed import einsum, group_query_attention, matmul_n_bits

ROUNDS = int(os.environ.get("ORT_CORE_FUZZ_ROUNDS", "1"))
NAME, NO_FALLBACK = "PlainExecutionProvider", {"session.disable_cpu_ep_fallback": 1}
PLAIN = """
    Add And Cast Concat DequantizeLinear Div Equal Expand Gather Greater Identity Less LessOrEqual
    MatMul
    Max Min Mul Pad Range Reciprocal ReduceMean ReduceSum Reshape Shape Size Slice Softmax Split
    Sqrt Squeeze Sub Tanh Transpose Unsqueeze Where
"""
offered = []


@hookimpl
def ort_op_builders():
    return ops


@hookimpl
def ort_check_unit(unit):
    offered.append(unit.node)
    return None if unit.node.is_op(*PLAIN.split()) else "it is not plain"


@pytest.fixture(scope="module", autouse=True)
def provider():
    plugin = type(os)("plain")
    plugin.ort_op_builders, plugin.ort_check_unit = ort_op_builders, ort_check_unit
    ort_core.register_provider(NAME, plugin)
    yield
    ort_core.unregister_provider(NAME)


@pytest.mark.parametrize(
    ("draw", "count"), [(einsum, 80), (matmul_n_bits, 18), (group_query_attention, 42)]
)
def test_results_are_onnxruntimes(draw, count):
    for seed in range(count * ROUNDS):
        check(*draw(seed), [NAME], NO_FALLBACK)


@pytest.mark.parametrize("shapes", [[(2, 1), (3, 4)], [(2, 3), (1, 4)]])
def test_a_free_axis_that_einsum_sums_may_broadcast(shapes):
    a, b = (random(*shape) for shape in shapes)
    source, feeds = one_op("Einsum", a, b, equation="ij,jk", free=True)
    for providers in [NAME], ["cpu"]:
        found = session(source, providers, NO_FALLBACK).run(None, feeds)
        assert_same(found, [np.einsum("ij,jk", a, b)])


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("width", [4, 8])
@pytest.mark.parametrize("shape", [(2, 3, 16), (2, 2, 3, 8)])
def test_rotary_embedding(shape, width, interleaved):
    tables = (random(5, width // 2, seed=seed) for seed in range(2))
    operands = random(*shape), *tables, np.int64([[0, 1, 2], [4, 3, 1]])
    form = {"num_heads": 2, "rotary_embedding_dim": width % 8, "interleaved": interleaved}
    check(*one_op("RotaryEmbedding", *operands, opset=23, free=True, **form), [NAME], NO_FALLBACK)


def test_weights_of_4_bits_stay_so():
    offered.clear()
    session(matmul_n_bits(0)[0], [NAME], NO_FALLBACK)
    weights = next(node for node in offered if node.is_op("DequantizeLinear"))
    assert (weights.input(0).dtype, weights.attributes["block_size"]) == (ml_dtypes.uint4, 16)


@pytest.mark.parametrize("seed", range(4))
def test_the_total_length_may_be_an_input(seed):
    check(*group_query_attention(seed, constant=[7, 8]), [NAME], NO_FALLBACK)


def test_positions_a_bias_and_norms():
    extras = [np.int64([[3], [9]]), random(2, 1, 1, 7), None, None, None, random(16), random(16)]
    source, feeds = group_query_attention(2, extras=extras)
    found = session(source, [NAME], NO_FALLBACK).run(None, feeds)
    assert_same(found, session(source, [("cpu", {"codegen": "0"})]).run(None, feeds))


@pytest.mark.parametrize("last", [-1, 7])
def test_a_length_beyond_the_cache_fails_the_run(last):
    source, feeds = group_query_attention(1)
    with pytest.raises((Fail, InvalidArgument), match="out of"):
        session(source, [NAME], NO_FALLBACK).run(None, feeds | {"x5": np.int32([6, last])})

"""Ops with builders of their own, at the feature levels that Windows and the last release have."""

import numpy as np
import pytest

from ort_core import errors
from ort_core.testing import node_tests
from plugins.dml.tests.cases import NO_FALLBACK, all_node_tests
from plugins.dml.tests.stand_in.windows import directml
from tests.models import assert_same, check, model, node, one_op, oracle, random, session
from tests.passes.decomposed import einsum, group_query_attention, matmul_n_bits
from tests.passes.spellings import SPELLINGS, Speller

DML, MICROSOFT = "DmlExecutionProvider", "com.microsoft"
WINDOWS_22H2, WINDOWS_24H2, LAST_RELEASE = 0x5000, 0x6200, 0x6400


@pytest.fixture(params=[WINDOWS_22H2, WINDOWS_24H2, LAST_RELEASE], ids=hex)
def each_level(request, windows):
    windows.level = request.param
    return windows


def names(windows):
    return [operator.name for operator in windows.operators]


@pytest.mark.parametrize(
    ("op_type", "least"),
    {
        "Attention": 81,
        "Col2Im": 5,
        "EyeLike": 2,
        "GRU": 6,
        "GridSample": 9,
        "LSTM": 5,
        "OneHot": 5,
        "RNN": 6,
        "ReverseSequence": 2,
        "RoiAlign": 2,
        "RotaryEmbedding": 8,
        "ScatterElements": 3,
        "ScatterND": 1,
        "TensorScatter": 3,
        "TopK": 6,
    }.items(),
)
def test_node_tests_pass_or_are_refused(op_type, least, windows):
    passed = 0
    for test in (t for t in all_node_tests() if t.op_type == op_type and "expanded" not in t.name):
        if op_type == "Attention" and test.expected[0].dtype == np.float16:
            continue  # its figures were rounded at other places, and may be two steps off
        try:
            outputs = session(test.model, directml(), NO_FALLBACK).run(None, test.feeds)
        except errors.Fail as error:
            assert "fallback" in str(error), test.name
            continue
        node_tests.assert_same(outputs, test.expected, test.rtol, test.atol)
        passed += 1
    assert passed >= least


@pytest.mark.parametrize(("draw", "count"), [(einsum, 4), (group_query_attention, 7)])
def test_decomposed_ops(draw, count, each_level):
    for seed in range(count):
        check(*draw(seed), directml(), NO_FALLBACK)


def test_weights_of_few_bits_stay_packed(each_level):
    for seed in range(12):
        each_level.graphs.clear()
        assert check(*matmul_n_bits(seed), directml()).explain().counts() == {DML: 1}
        (graph,) = each_level.graphs
        assert any(t.dtype.itemsize == 1 and np.prod(t.sizes) >= 6 * 32 for t in graph.inputs)
    assert ("DEQUANTIZE" in names(each_level)) == (each_level.level == LAST_RELEASE)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gathering_packed_rows(bits, has_zeros, windows):
    zeros = random(5, -(-3 * bits // 8), dtype=np.uint8) if has_zeros else None
    operands = random(5, 6 * bits, dtype=np.uint8), np.int64([[0, 4, -1]]), random(5, 3), zeros
    attributes = {"domain": MICROSOFT, "bits": bits, "block_size": 16}
    source, feeds = one_op("GatherBlockQuantized", *operands, constant=[0, 2, 3], **attributes)
    ours = check(source, feeds, directml(), NO_FALLBACK)
    with pytest.raises(errors.InvalidArgument, match="out of bounds"):
        ours.run(None, {"x1": feeds["x1"] + 1})


@pytest.mark.parametrize("idiom", SPELLINGS)
def test_spelled_out(idiom, each_level):
    for seed in range(6):
        s = Speller(seed)
        source, feeds = s.model(SPELLINGS[idiom][0](s))
        tolerance = 2e-2 if feeds["x0"].dtype == np.float16 else 1e-4
        check(source, feeds, directml(), NO_FALLBACK, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1), (np.float16, 70)])
def test_attention_is_one_operator_from_level_6_1(dtype, size, each_level):
    """In float16, the scores fit only once they are scaled."""
    x, bias = (size * np.sign(random(2, 5, 32))).astype(dtype), random(2, 1, 5, 5, dtype=dtype)
    case, wide = (
        one_op("MultiHeadAttention", a, a, a, None, None, b, num_heads=2, domain=MICROSOFT)
        for a, b in ((x, bias), (x.astype(np.float32), bias.astype(np.float32)))
    )
    (y,) = session(case[0], directml(), NO_FALLBACK).run(None, case[1])
    assert_same([y], [oracle(*wide)[0].astype(dtype)], rtol=1e-3, atol=1e-3)
    assert ("MULTIHEAD_ATTENTION" in names(each_level)) == (each_level.level >= 0x6100)


@pytest.mark.parametrize(("op_type", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_recurrent_cells(op_type, gates, direction, windows):
    count = 2 if direction == "bidirectional" else 1
    shapes = [(5, 2, 3), (count, 4 * gates, 3), (count, 4 * gates, 4), (count, 8 * gates), None]
    shapes += [(count, 2, 4)] + [(count, 2, 4), (count, 12)] * (gates == 4)
    operands = [shape and random(*shape, seed=n) for n, shape in enumerate(shapes)]
    form = {"direction": direction, "outputs": 2 + (gates == 4), "hidden_size": 4}
    form |= {"linear_before_reset": count - 1} if op_type == "GRU" else {}
    check(*one_op(op_type, *operands, **form), directml(), NO_FALLBACK, atol=1e-5)


@pytest.mark.parametrize(
    ("parts", "length", "axis", "attributes"),
    [(1, None, 1, {}), (2, 9, 2, {}), (2, 4, 1, {"inverse": 1}), (1, 7, -2, {"onesided": 1})],
)
def test_fourier_transforms(parts, length, axis, attributes, windows):
    operands = random(2, 6, 5, parts), length and np.int64(length), np.int64(axis)
    check(*one_op("DFT", *operands, **attributes), directml(), NO_FALLBACK, atol=1e-5)


@pytest.mark.parametrize("window", [None, random(16)])
def test_short_time_fourier_transforms(window, windows):
    operands = random(2, 70, 1), np.int64(6), window, np.int64(16)
    check(*one_op("STFT", *operands, constant=[1, 3]), directml(), NO_FALLBACK, atol=1e-5)


def test_int64_arithmetic_keeps_all_its_bits(windows):
    a = np.array([1, -1, 1 << 40, (1 << 55) + 1, -(1 << 50), 7, -(1 << 32)])
    for op_type in ("Mul", "Div", "Mod", "Max", "Min"):
        check(*one_op(op_type, a[:, None], a), directml(), NO_FALLBACK)
    for op_type in ("Abs", "Neg", "Sign"):
        check(*one_op(op_type, a), directml(), NO_FALLBACK)
    source, feeds = one_op("ReduceSum", a, keepdims=0)
    assert session(source, directml(), NO_FALLBACK).run(None, feeds) == [a.sum()]


def test_common_ops_need_no_recent_level(windows):
    windows.level = WINDOWS_22H2
    nodes = [
        node("AveragePool", "x", "a", kernel_shape=[2, 2]),
        node("Gelu", "a", "b"),
        node("Softmax", "b", "c"),
        node("QuantizeLinear", "c s", "y"),
    ]
    feeds = {"x": random(1, 2, 4, 4)}
    check(model(nodes, feeds, "y", {"s": np.float32(0.01)}), feeds, directml(), NO_FALLBACK)


def test_a_refusal_names_the_level(windows):
    windows.level = WINDOWS_22H2
    ours = check(*one_op("LpPool", random(1, 2, 4, 4), kernel_shape=[2, 2]), directml())
    assert "level 6.2, and this library has 5.0" in ours.explain()["y0"].refusals[DML]

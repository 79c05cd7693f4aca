"""Every op on the HTP library, with fallback off, against onnxruntime's CPU provider."""

import re
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from plugins.qnn.tests.op_cases import CASES, IN_FLOAT, IN_FLOAT_WITH_16_BITS, MS
from plugins.qnn.tests.random_models import random_chain
from plugins.qnn.tests.sessions import QNN, as_qdq, check, qnn_session
from tests.models import node, one_op, oracle, random

DOCS = (Path(__file__).parents[3] / "docs" / "qnn.md").read_text("utf-8")
RANDOM = {"RandomNormalLike", "RandomUniformLike"}
QUANTIZED = [name for name, case in CASES.items() if case.quantized is not None]


@pytest.mark.parametrize("name", CASES)
def test_op(name):
    source, feeds = CASES[name].build()
    if name.startswith("QLinear"):  # near a tie it may round to the other step
        (result,), (expected,) = qnn_session(source).run(None, feeds), oracle(source, feeds)
        assert abs(result.astype(int) - expected).max() <= 1
    else:
        check(source, feeds)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.uint8, 0.017), (np.uint16, 0.005)])
@pytest.mark.parametrize("name", QUANTIZED)
def test_qdq_unit(name, dtype, tolerance):
    """With 8 bits the tolerance is two steps of a signed output."""
    source, feeds = CASES[name].build()
    quantized = as_qdq(source, feeds, dtype, **CASES[name].quantized)
    note = check(quantized, feeds, tolerance=tolerance).explain()["target"].note
    in_float = IN_FLOAT | (IN_FLOAT_WITH_16_BITS if dtype == np.uint16 else set())
    assert note.startswith("in float: ") == (name in in_float), note


def test_every_listed_op_has_a_case():
    listed = set(re.findall(r"`(\w+)`", DOCS.split("<!-- ops -->")[1]))
    assert len(listed) >= 108
    assert listed == {case.op_type for case in CASES.values()} | RANDOM


def test_random_uniform_like():
    source, feeds = one_op("RandomUniformLike", random(40, 50), low=2.0, high=6.0)
    (values,) = qnn_session(source).run(None, feeds)
    assert (values.shape, values.dtype) == ((40, 50), np.float32)
    assert 2 <= values.min() < values.max() <= 6
    assert np.abs(np.histogram(values, 4, (2, 6))[0] - 500).max() < 100


def test_random_normal_like():
    source, feeds = one_op("RandomNormalLike", random(100, 200), mean=2.0, scale=3.0, seed=1.0)
    values = (qnn_session(source).run(None, feeds)[0] - 2) / 3
    shares = [(values < bound).mean() for bound in (-2, -1, 0, 1, 2)]
    np.testing.assert_allclose(shares, [0.023, 0.159, 0.5, 0.841, 0.977], atol=0.012)


@pytest.mark.parametrize("op_type", sorted(RANDOM))
def test_each_run_and_seed_draws_anew(op_type):
    def two_runs(**attributes):
        source, feeds = one_op(op_type, random(2000), **attributes)
        ours = qnn_session(source)
        return [ours.run(None, feeds)[0] for _ in range(2)]

    first, second = two_runs(seed=1.0)
    np.testing.assert_array_equal(two_runs(seed=1.0), [first, second])
    assert len(set(first)) > 1000
    assert all((first == other).mean() < 0.01 for other in (second, two_runs(seed=2.0)[0]))


def test_gather_from_signed_blocks():
    table = (np.arange(6 * 32).reshape(32, 6) % 16 - 8).astype(ml_dtypes.int4)
    scales, rows = random(2, 6), np.int64([[4, -1]])
    attributes = {"block_size": 16, "gather_axis": 1, "quantize_axis": 0, **MS}
    case = one_op("GatherBlockQuantized", table, rows, scales, constant=[0, 2], **attributes)
    check(*case, expected=[(table.astype(np.float32) * scales.repeat(16, 0))[:, rows]])


@pytest.mark.parametrize("activation", ["", "Relu", "Sigmoid", "Tanh", "Gelu"])
@pytest.mark.parametrize("constant", [(), (1, 2)])
@pytest.mark.parametrize("dtype", [None, np.uint8, np.uint16])
def test_fused_matmul_with_bias_and_activation(activation, constant, dtype):
    """onnxruntime has no such form, so the oracle runs it spelled out.

    The HTP's Tanh is off by up to 0.008 when it joins a product.
    """
    a, b, bias = random(2, 3, 8), random(8, 5), random(5)
    source, feeds = one_op("FusedMatMul", a, b, constant=constant[:1], alpha=0.5, **MS)
    fused = onnx.load_from_string(as_qdq(source, feeds, dtype) if dtype else source)
    (target,) = (n for n in fused.graph.node if n.op_type == "FusedMatMul")
    fused.graph.initializer.append(numpy_helper.from_array(bias, "bias"))
    plain = onnx.load_from_string(fused.SerializeToString())
    position = list(fused.graph.node).index(target)
    plain.graph.node[position].output[0] = "product"
    plain.graph.node.insert(position + 1, node("Add", "product bias", "sum"))
    plain.graph.node.insert(
        position + 2, node(activation or "Identity", "sum", target.output, name="last")
    )
    target.input.append("bias")
    target.attribute.append(onnx.helper.make_attribute("activation", activation))
    expected = oracle(plain.SerializeToString(), feeds)
    tolerance = 0.017 * np.abs(a @ b / 2).max() / np.abs(expected[0]).max()
    check(
        fused.SerializeToString(),
        feeds,
        expected=expected,
        tolerance=tolerance if dtype == np.uint8 else 1e-2,
    )


@pytest.mark.parametrize("op_type", ["LSTM", "GRU"])
def test_recurrent_layer_with_the_batch_first(op_type):
    """onnxruntime has no layout 1, so the oracle's operands and results are transposed."""
    case = CASES[f"{op_type}-4"]
    swapped = [np.swapaxes(x, 0, 1) if i == 0 or i > 4 else x for i, x in enumerate(case.operands)]
    expected = [np.moveaxis(y, -2, 0) for y in oracle(*case.build())]
    check(*one_op(op_type, *swapped, layout=1, **case.arguments), expected=expected)


@pytest.mark.parametrize(("lengths", "constant"), [([4, 2], (1, 2, 4)), ([3, 3], (1, 2))])
def test_lstm_lengths_that_cannot_be_honoured_are_refused(lengths, constant):
    operands = random(4, 2, 3), random(1, 20, 3), random(1, 20, 5), None, np.int32(lengths)
    source, feeds = one_op("LSTM", *operands, constant=constant, hidden_size=5)
    assert "sequence_lens" in check(source, feeds, config={}).explain()["y0"].refusals[QNN]


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(None, 0.02), (np.uint8, 0.08), (np.uint16, 0.02)]
)
@pytest.mark.parametrize("seed", range(40))
def test_random_chain(seed, dtype, tolerance):
    chain = random_chain(seed, dtype)
    check(chain.source(), chain.feeds, tolerance=tolerance)


@pytest.mark.parametrize(
    "name",
    ["Conv-0", "Gemm-0", "Softmax-0", "Gather-1", "LSTM-4", "GRU-4", "ConvTranspose-2", "Resize-8"],
)
def test_cpu_back_end(name, old_sdk):
    path = str(old_sdk / "libQnnCpu.so")
    ours = check(*CASES[name].build(), tolerance=1e-5, backend_path=path)
    assert ours.explain()["y0"].note == "CPU, SDK v2.47.0"


def test_backend_type_cpu_finds_the_library_in_the_wheel(old_sdk, monkeypatch):
    monkeypatch.syspath_prepend(old_sdk.parent)
    monkeypatch.delitem(sys.modules, "onnxruntime_qnn", raising=False)
    source, feeds = CASES["Conv-0"].build()
    check(source, feeds, tolerance=1e-5, backend_type="cpu")
    check(as_qdq(source, feeds, np.uint8), feeds, tolerance=0.017, backend_type="cpu")

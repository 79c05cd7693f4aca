"""What `ort quantize` writes for QNN stays on the HTP, and is as accurate there as on a CPU."""

import sys

import pytest

from benchmarks.agreement import relative_error
from ort_core.inspection.comparison import Side, compare_runs
from ort_core.quantize import quantize
from plugins.qnn.tests.sessions import qnn_session
from tests.docs.examples import follow
from tests.models import model, node, oracle, random, session
from tests.quantize.networks import (
    BLIND_ROWS,
    MASKINGS,
    attention,
    bottleneck,
    branching,
    convolutional,
    normalizing,
    transformer,
)


def on_the_htp(network, path, feed=None, chip="60", **options):
    """Checks the quantized model there, and returns its report."""
    source, make_feed = network
    feeds, feed = map(make_feed, range(8)), feed or make_feed(100)
    report = quantize(
        source, path, feeds, provider="qnn", provider_options={"soc_model": chip}, **options
    )
    device = qnn_session(path, soc_model=chip)
    (expected,), (on_cpu,) = oracle(source, feed), oracle(path.read_bytes(), feed)
    error = relative_error(device.run(None, feed)[0], expected)
    assert error <= 1.5 * relative_error(on_cpu, expected) + 0.01
    assert {node.partition for node in device.explain()} - {None} == {0}
    products = [node for node in device.explain() if node.op_type in ("Conv", "Gemm")]
    assert not [node for node in products if "in float" in node.note]
    return report


@pytest.mark.parametrize("network", [convolutional, transformer])
@pytest.mark.parametrize(("activations", "weights"), [(8, 8), (16, 8), (16, 4)])
def test_each_width(network, activations, weights, tmp_path):
    on_the_htp(network(), tmp_path / "qdq.onnx", activations=activations, weights=weights)


@pytest.mark.parametrize("masking", MASKINGS)
@pytest.mark.parametrize("chip", ["60", "35"], ids=["with floats", "without"])
def test_a_mask_that_calibration_did_not_see(masking, chip, tmp_path):
    network = transformer(masking)
    on_the_htp(network, tmp_path / "qdq.onnx", network[1](100, length=5), chip)


@pytest.mark.parametrize("masking", BLIND_ROWS)
def test_a_row_that_is_wholly_masked(masking, tmp_path):
    network = attention(masking)
    on_the_htp(network, tmp_path / "qdq.onnx", network[1](100, [0, 0, 0, 0, 1, 3, 5, 8]))


@pytest.mark.parametrize("flag", [True, False])
def test_branches(flag, tmp_path):
    network = branching()
    on_the_htp(network, tmp_path / "qdq.onnx", network[1](100, flag))


def test_a_variance_whose_terms_cancel(tmp_path):
    assert on_the_htp(normalizing(), tmp_path / "qdq.onnx", activations=16).error < 0.01


def test_compare_does_not_make_an_output_of_a_sum_that_would_overflow():
    nodes = [node("Mul", "x x", "p"), node("ReduceSum", "p", "sum"), node("Sqrt", "sum", "y")]
    feeds = {"x": random(64, 64) * 10}
    source = model(nodes, feeds, "y")
    sides = (Side(load(source), load) for load in (session, qnn_session))
    found = compare_runs(*sides, feeds, 1e-6, lambda stage: None)
    assert [row.value for row in found.values] == ["y"]


def test_mixed_widths(tmp_path):
    report = on_the_htp(bottleneck(), tmp_path / "qdq.onnx", max_error=0.2)
    assert report.widened == {"c": 16, "d": 16}


def test_the_recipe_in_the_docs(tmp_path):
    source, make_feed = convolutional("batch")
    (tmp_path / "model.onnx").write_bytes(source)
    programs = {"python": [sys.executable], "ort": [sys.executable, "-m", "ort_core"]}
    follow("qnn.md", tmp_path, programs, section="From a float model to a context")
    context, feed = session(tmp_path / "model_qdq_ctx.onnx", ["QNNExecutionProvider"]), make_feed(0)
    assert relative_error(context.run(None, feed)[0], oracle(source, feed)[0]) < 0.05

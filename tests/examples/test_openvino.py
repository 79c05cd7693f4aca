"""The example provider whose vendor compiles ONNX."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from tests.models import assert_same, check, model, node, oracle, random
from tests.packages import Plugin, registered

pytest.importorskip("openvino", reason="this machine has no wheel of OpenVINO")
EXAMPLE = Path(__file__).parents[2] / "examples/openvino/ort_openvino.py"
OURS = "OpenVINOExecutionProvider"


@pytest.fixture(scope="module", autouse=True)
def provider():
    hooks = {
        name: hook for name, hook in runpy.run_path(str(EXAMPLE)).items() if name.startswith("ort_")
    }
    with registered(**{OURS: Plugin(**hooks)}):
        yield


def places(ours):
    return [(placement.provider == OURS) for placement in ours.explain()]


def test_a_network_with_a_free_batch_runs_whole():
    nodes = [
        node("Conv", "x k", "c", pads=[1] * 4),
        node("Relu", "c", "r"),
        node("GlobalAveragePool", "r", "p"),
        node("Flatten", "p", "f"),
        node("Gemm", "f w", "g"),
        node("Softmax", "g", "y"),
    ]
    weights = {"k": random(8, 3, 3, 3), "w": random(8, 5)}
    source = model(nodes, {"x": (np.float32, ["n", 3, 6, 6])}, "y r", weights)
    ours = check(source, {"x": random(2, 3, 6, 6)}, ["openvino"])
    assert all(places(ours))
    first, feeds = ours.run(None, {"x": random(3, 3, 6, 6)}), {"x": random(3, 3, 6, 6, seed=1)}
    assert_same(ours.run(None, feeds), oracle(source, feeds))
    assert_same(first, oracle(source, {"x": random(3, 3, 6, 6)}))


def test_an_op_that_it_does_not_know_is_left_with_the_reason():
    feeds = {"x": random(2, 3, 3)}
    nodes = [node("Relu", "x", "a"), node("Det", "a", "b"), node("Neg", "b", "y")]
    ours = check(model(nodes, feeds, "y"), feeds, ["openvino"])
    assert places(ours) == [True, False, True]
    assert ours.explain()["b"].refusals == {OURS: "OpenVINO cannot convert it"}


def test_float64_is_not_rounded():
    feeds = {"x": 1 + random(4, dtype=np.float64) * 1e-10}
    ours = check(model([node("Log", "x", "y")], feeds, "y"), feeds, ["openvino"], atol=0)
    assert places(ours) == [False]

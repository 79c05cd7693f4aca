"""Another package's op, as docs/qnn.md shows it."""

import re
import types
from pathlib import Path

import numpy as np
import onnx
import pytest

import ort_core
from ort_qnn import plugin
from tests.models import assert_same, model, node, session

DOCS = (Path(__file__).parents[3] / "docs" / "qnn.md").read_text("utf-8")
X = np.float32([[1, 4], [16, 25]])


@pytest.fixture
def extended():
    extension = types.ModuleType("extension")
    exec(re.findall(r"```python\n(.*?)```", DOCS, re.DOTALL)[-1], vars(extension))
    ort_core.register_provider("ExtendedExecutionProvider", plugin, extension)
    yield ["ExtendedExecutionProvider"]
    ort_core.unregister_provider("ExtendedExecutionProvider")


def test_custom_op_in_a_qdq_unit(extended):
    nodes = [
        node("QuantizeLinear", "x s z", "xq"),
        node("DequantizeLinear", "xq s z", "xd"),
        node("Rsqrt", "xd", "r", domain="my.domain"),
        node("QuantizeLinear", "r s2 z", "rq"),
        node("DequantizeLinear", "rq s2 z", "y"),
    ]
    constants = {"s": np.float32(0.1), "s2": np.float32(0.005), "z": np.uint8(0)}
    source = onnx.load_from_string(model(nodes, {"x": X}, {"y": X}, constants))
    source.graph.value_info.append(onnx.helper.make_tensor_value_info("r", 1, X.shape))
    ours = session(source.SerializeToString(), extended)
    assert ours.explain()["r"].note.startswith("HTP")
    assert_same(ours.run(None, {"x": X}), [X**-0.5], atol=0.01)

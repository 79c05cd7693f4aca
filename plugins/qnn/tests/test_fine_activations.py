"""Gelu and HardSigmoid on every 16-bit integer."""

import numpy as np
import pytest

from plugins.qnn.tests.sessions import as_qdq, qnn_session
from tests.models import model, node, one_op, oracle


@pytest.mark.parametrize(("low", "high"), [(-0.3, 0.3), (-12, 5), (-3000, 3), (0, 4)])
@pytest.mark.parametrize(
    ("op_type", "attributes", "limit"),
    [
        ("Gelu", {}, 3e-4),  # the HTP's own is 1.5e-3 off
        ("Gelu", {"approximate": "tanh"}, 3e-4),
        ("HardSigmoid", {"alpha": -0.3, "beta": 0.4}, 4 * 2**-16),
    ],
)
def test_it_is_right_to_a_few_steps(op_type, attributes, limit, low, high):
    x = np.linspace(low, high, 1 << 16, dtype=np.float32).reshape(1, 16, 64, 64)
    source, feeds = one_op(op_type, x, **attributes)
    quantized = as_qdq(source, feeds, np.uint16)
    ours = qnn_session(quantized, {})
    assert abs(ours.run(None, feeds)[0] - oracle(quantized, feeds)[0]).max() < limit
    assert "in float" not in ours.explain()["target"].note


def test_gelu_of_large_negative_inputs_is_zero():
    nodes = [node("DequantizeLinear", "x step high", "d"), node("Gelu", "d", "g")]
    nodes += [node("QuantizeLinear", "g step low", "y")]
    constants = {"step": np.float32(1e-3), "high": np.uint16(64000), "low": np.uint16(400)}
    feeds = {"x": np.arange(0, 1 << 16, 64, dtype=np.uint16)}
    source = model(nodes, feeds, "y", constants, opset=22)
    np.testing.assert_allclose(qnn_session(source).run(None, feeds), oracle(source, feeds), atol=2)

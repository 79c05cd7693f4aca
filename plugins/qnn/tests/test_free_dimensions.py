"""Shapes that are compiled in a run: they come from the start-up cache, or fall back."""

import numpy as np
import pytest

from ort_core import errors
from plugins.qnn.tests.sessions import QNN, as_qdq, qnn_session
from tests.cache.conftest import cache  # noqa: F401
from tests.cache.processes import in_new_process, wait_for_writes
from tests.models import assert_same, model, node, one_op, oracle, random


@pytest.mark.usefixtures("cache")
def test_a_second_process_finds_the_binary_for_each_shape(tmp_path):
    source, first = one_op("MatMul", random(4, 32), random(32, 8), constant=[1], free=True)
    source = as_qdq(source, first, np.uint8)
    feeds = [first, {"x0": first["x0"][:3]}]
    cold = qnn_session(source, {})
    expected = [cold.run(None, feed) for feed in feeds]
    wait_for_writes()
    outputs, has_compiled = in_new_process(source, [(QNN, {"soc_model": "60"})], feeds, tmp_path)
    assert not has_compiled
    assert_same(outputs, expected, rtol=0, atol=0)
    assert_same(outputs[0], oracle(source, first), atol=0.3)


@pytest.mark.usefixtures("cache")
def test_a_binary_for_another_chip_is_not_used():
    """Chip 30 has no 16-bit floats, so it is the more exact."""
    source, feeds = one_op("MatMul", random(4, 32), random(32, 8), constant=[1], free=True)
    for soc, is_exact in [("60", False), ("30", True)] * 2:
        (result,) = qnn_session(source, soc_model=soc).run(None, feeds)
        assert (abs(result - oracle(source, feeds)[0]).max() < 1e-5) == is_exact
        wait_for_writes()


def test_a_shape_that_fails_at_finalize_runs_on_the_cpu(capfd):
    feeds, nodes = {"x": random(2, 3, 8)}, [node("Sub", "x a", "t"), node("Mul", "t b", "y")]
    source = model(nodes, {"x": ("f4", ["n", 3, 8])}, "y", {"a": random(3, 1), "b": random()})
    assert_same(qnn_session(source, {}, soc_model="30").run(None, feeds), oracle(source, feeds))
    log = capfd.readouterr().err
    assert "could not create op" in log and "CPUExecutionProvider took over" in log
    with pytest.raises(errors.Fail, match=r"shapes 'x' \[2, 3, 8\].*could not create op"):
        qnn_session(source, soc_model="30").run(None, feeds)

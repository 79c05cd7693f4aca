"""Sessions and shapes from the start-up cache."""

import gc

import numpy as np
import pytest

from ort_dml.lowering import partition
from plugins.dml.tests.cases import FAMILIES, NO_FALLBACK, family_tests
from plugins.dml.tests.stand_in.windows import directml
from plugins.dml.tests.test_sessions import TOKENS, device_bytes, ids
from tests.cache.conftest import cache  # noqa: F401
from tests.cache.processes import in_new_process, wait_for_writes
from tests.models import assert_same, model, node, oracle, random, session

pytestmark = pytest.mark.usefixtures("cache")


def convolution(*sizes):
    """Its filter is dequantized and rearranged on the host."""
    nodes = [node("DequantizeLinear", "q scale", "w", axis=0), node("Conv", "x w", "y")]
    weights = {"q": random(64, 64, 3, 3, dtype=np.int8), "scale": abs(random(64)) / 1000}
    return model(nodes, {"x": (np.float32, [1, 64, *sizes])}, "y", weights)


def image(*sizes):
    return {"x": random(1, 64, *sizes)}


@pytest.mark.parametrize(
    ("source", "feeds"),
    [(TOKENS, [ids(2, 3), ids(1, 5), ids(0, 3)]), (convolution(4, 5), [image(4, 5)])],
    ids=["free", "fixed"],
)
def test_a_second_process_compiles_nothing(webgpu, tmp_path, source, feeds):
    cold = session(source, webgpu)
    expected = [cold.run(None, feed) for feed in feeds]
    wait_for_writes()
    outputs, has_compiled = in_new_process(source, webgpu, feeds, tmp_path)
    assert not has_compiled
    assert_same(outputs, expected, rtol=0, atol=0)
    assert_same(outputs[0], oracle(source, feeds[0]), atol=1e-4)


def test_new_shapes_share_their_weights_and_store_nothing(webgpu, tmp_path):
    source, weight_bytes = convolution("h", "w"), 64 * 64 * 9
    gc.collect()
    before, ours = device_bytes(), session(source, webgpu)
    for size in 3, 4, 5:
        feeds = image(size, size)
        assert_same(ours.run(None, feeds), oracle(source, feeds), atol=1e-4)
    wait_for_writes()
    assert not list(tmp_path.glob("cache/*.*.entry"))
    assert 4 * weight_bytes <= device_bytes() - before < 8 * weight_bytes


@pytest.mark.parametrize("backend", ["webgpu", "windows"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_of_ops_can_be_stored(request, monkeypatch, family, backend):
    """The directml back end runs on its stand-in."""
    chosen = request.getfixturevalue(backend)
    providers, tests = chosen if backend == "webgpu" else directml(), family_tests(family)[::9]

    def results():
        return [session(t.model, providers, NO_FALLBACK).run(None, t.feeds) for t in tests]

    expected = results()
    wait_for_writes()
    monkeypatch.delattr(partition, "_emitted")
    monkeypatch.delattr("ort_dml.webgpu.compiler.plan_region")
    assert_same(results(), expected, rtol=0, atol=0)

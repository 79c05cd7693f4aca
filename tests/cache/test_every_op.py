"""Each op survives the start-up cache and a context model, as one of ONNX's node tests shows."""

import numpy as np

from ort_core import Fail, InvalidGraph, NotImplemented
from ort_core.testing.node_tests import assert_same, node_tests
from tests.models import session

ARRAY_TIER = [("cpu", {"codegen": 0})]  # so that every op's own kernel is pickled
RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def test_every_op_is_cached_and_saved(cache, compilations, tmp_path):
    samples = {test.op_type: test for test in node_tests() if not test.op_type.startswith(RANDOM)}
    checked = 0
    for number, test in enumerate(samples.values()):
        try:
            expected = session(test.model, ARRAY_TIER).run(None, test.feeds)
        except (Fail, InvalidGraph, NotImplemented):
            continue  # the conformance tests account for these
        before = len(compilations)
        warm = session(test.model, ARRAY_TIER)
        assert len(compilations) == before, f"the kernel of {test.op_type} does not pickle"
        path = tmp_path / f"{number}.onnx"
        session(test.model, ARRAY_TIER, {"ep.context_enable": 1, "ep.context_file_path": path})
        for ours in (warm, session(path, ARRAY_TIER)):
            assert_same(ours.run(None, test.feeds), expected, 1e-6, np.finfo(np.float32).tiny)
        cache.clear()
        checked += 1
    assert checked > 180

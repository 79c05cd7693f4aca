"""Seeded random graphs, with the cpu provider for what is refused, against onnxruntime."""

from tests.models import session
from tests.rewrites.test_random_graphs import draw, smallest_fault


def test_random_graphs(each_variant):
    providers, on_device = [*each_variant, ("CPUExecutionProvider", {"codegen": "0"})], 0
    for seed in range(30):
        sketch, outputs = draw(seed)
        assert not smallest_fault(sketch, outputs, providers)
        counts = session(sketch.whole(outputs)[0], providers).explain().counts()
        on_device += counts.get("DmlExecutionProvider", 0)
    assert on_device > 100

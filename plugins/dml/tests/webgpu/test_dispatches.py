"""How many dispatches a run takes."""

import numpy as np
import pytest

from ort_dml.webgpu import region
from plugins.dml.tests.cases import NO_FALLBACK, variant
from tests.models import check, model, node, one_op, random


@pytest.fixture
def dispatches(monkeypatch):
    seen, encode = [], region.encode_dispatches

    def counted(encoder, commands):
        seen.extend(commands)
        encode(encoder, commands)

    monkeypatch.setattr(region, "encode_dispatches", counted)
    return seen


@pytest.mark.parametrize(("rows", "count"), [(3, 3), (700, 4)])
def test_dynamic_quantization(dispatches, rows, count):
    """The extremes, in two stages if they are many; all that follows; and packing the bytes."""
    source, feeds = one_op("DynamicQuantizeLinear", random(rows, 40), outputs=3, free=True)
    with variant("gpu") as providers:
        check(source, feeds, providers, NO_FALLBACK)
    assert len(dispatches) == count


def test_a_loop_does_not_wait_for_a_scalar(dispatches, webgpu):
    nodes = [node("Sqrt", "a", "s"), node("Exp", "s", "t"), node("Mul", "x t", "y")]
    feeds = {"a": np.float32([2]), "x": random(5, 8)}
    check(model(nodes, feeds, "s t y"), feeds, webgpu, NO_FALLBACK)
    assert len(dispatches) == 1

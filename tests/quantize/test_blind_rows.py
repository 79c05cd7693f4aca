"""A row that is wholly masked gives what it gives in the float model, however it is masked."""

import numpy as np
import pytest

from tests.models import model, node, random
from tests.quantize.networks import BLIND_ROWS, LOWEST, attention


@pytest.mark.parametrize("masking", BLIND_ROWS)
@pytest.mark.parametrize(
    "rules", [{}, {"has_floats": False}, {"ops": ["Gemm", "MatMul"]}], ids=["all", "ints", "floats"]
)
def test_calibration_need_not_see_one(toy, quantized, masking, rules):
    toy(**rules)
    result = quantized(attention(masking), activations=16)
    assert result.error(lengths=[0, 0, 0, 0, 1, 3, 5, 8]) < 0.015


@pytest.mark.parametrize("masking", BLIND_ROWS)
def test_calibration_may_see_one(quantized, masking):
    source, feed = attention(masking)
    assert quantized((source, lambda seed: feed(seed, range(8)))).error() < 0.06


@pytest.mark.parametrize("masking", ["mild", "guarded infinity", "guarded lowest"])
def test_the_scores_stay_on_integers(quantized, masking):
    result = quantized(attention(masking))
    (add,) = (each for each in result.nodes("Add") if each.name == "masked")
    assert all(map(result.encoding, add.input))
    assert not result.nodes("IsNaN")


def test_a_fed_mask_that_was_all_zeros_still_masks(quantized):
    def feed(seed, length=8):
        mask = np.where(np.arange(8) < length, np.float32(0), LOWEST)
        return {"x": random(16, 8, seed=seed), "mask": mask}

    nodes = [node("MatMul", "x w", "s"), node("Add", "s mask", "m"), node("Softmax", "m", "y")]
    result = quantized((model(nodes, feed(0), "y", {"w": random(8, 8) / 3}), feed))
    assert result.error(length=3) < 0.03

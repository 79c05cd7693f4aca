"""The cache never takes one set of a model's weights for another."""

import time

import pytest

import ort_core
from tests.session.test_given_weights import (
    TUNED,
    W,
    as_value,
    by_folder,
    from_memory,
    saved_apart,
    uses,
)


def test_each_folder_has_its_own_entry(tmp_path, cache, compilations):
    path, options = saved_apart(tmp_path), ort_core.SessionOptions()
    for weights in TUNED, -TUNED:
        by_folder(ort_core, options, weights, tmp_path / "tuned")
        time.sleep(0.05)  # a file that is newer is not stored
        for _ in range(2):
            uses(ort_core.InferenceSession(path, options), weights)
            uses(ort_core.InferenceSession(path), W)
    assert len(compilations) == 3


@pytest.mark.parametrize("give", [from_memory, as_value])
def test_weights_in_memory_are_neither_stored_nor_looked_up(tmp_path, cache, give):
    path = saved_apart(tmp_path)
    time.sleep(0.05)
    uses(ort_core.InferenceSession(path), W)
    stored = set(cache.path.rglob("*"))
    give(ort_core, options := ort_core.SessionOptions(), TUNED, None)
    uses(ort_core.InferenceSession(path, options), TUNED)
    assert stored and set(cache.path.rglob("*")) == stored

"""Samples follow the distribution that the options define."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ort_core.errors import Fail
from ort_core.genai.sampling import Sampler, largest
from ort_core.genai.search import SearchOptions
from tests.models import random

HISTORY = np.array([3, 3, 7, 11])
DRAWS = 3000


def distribution(logits, temperature=1, top_k=0, top_p=1, repetition_penalty=1):
    scores = logits.astype(float)
    for token in set(HISTORY):
        scores[token] *= repetition_penalty if scores[token] < 0 else 1 / repetition_penalty
    order = np.argsort(-scores)[: top_k or None]
    weights = np.exp((scores[order] - scores.max()) / temperature)
    weights[(weights.cumsum() - weights) / weights.sum() >= top_p] = 0
    return np.bincount(order, weights / weights.sum(), len(logits))


@pytest.mark.parametrize("size", [20, 5003])
@pytest.mark.parametrize(
    "search",
    [
        {},
        {"temperature": 0.6},
        {"temperature": 2.5, "top_k": 8},
        {"top_p": 0.8},
        {"temperature": 1.5, "top_k": 100, "top_p": 0.6},
        {"repetition_penalty": 1.5, "top_k": 5},
    ],
    ids=str,
)
def test_the_distribution(search, size):
    logits = 2 * random(size)
    logits[[3, 7, 11, -1]] = logits.max(), -1, logits.max() - 1, logits.max() - 0.5
    sampler = Sampler(SearchOptions(do_sample=True, random_seed=0, **{"top_k": 0, **search}), [])
    counts = np.bincount([sampler.choose(logits, HISTORY, 4) for _ in range(DRAWS)], None, size)
    expected = DRAWS * distribution(logits, **search)
    assert not counts[expected == 0].any()
    order = np.argsort(-expected)[: np.count_nonzero(expected)]
    bins = np.unique((expected[order].cumsum() - expected[order]) // 60, return_inverse=True)[1]
    assert stats.chisquare(*(np.bincount(bins, x[order]) for x in (counts, expected))).pvalue > 1e-3


@given(st.integers(1, 3000), st.integers(1, 70), st.sampled_from([2, 50, 10**6]))
def test_the_largest_are_those_of_a_sort(size, count, levels):
    values = (random(size, dtype=np.uint32) % levels).astype(np.float32)
    values[::5] = -np.inf
    assert largest(values, count).tolist() == np.argsort(-values, kind="stable")[:count].tolist()


@pytest.mark.parametrize("search", [{}, {"temperature": 1e-300}, {"top_p": 0.5}, {"top_k": 0}])
def test_unkind_logits(search):
    def choose(*logits):
        sampler = Sampler(SearchOptions(do_sample=True, **search), [])
        return sampler.choose(np.array(logits, np.float32), HISTORY[:0], 0)

    assert choose(-np.inf, 3e38, -3e38) == choose(0, np.inf, 5) == 1
    for logits in [1, np.nan], [-np.inf, -np.inf]:
        with pytest.raises(Fail, match="no token can be chosen"):
            choose(*logits)

"""A support vector machine's class probabilities."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Array
from ort_cpu.array.registry import INNER, ops

_MAX_SWEEPS, _TOLERANCE, _LEAST_CHANCE = 100, 0.005, 1e-7


@ops.kernel("PairwiseCoupling", domain=INNER)
def pairwise_coupling(chances: Array, *, classes: int) -> Array:
    """From the chance that each class beats each later one, by Wu, Lin and Weng's second method.

    It stops where libsvm does, well before it converges, since models are checked against that.
    """
    first, second = np.triu_indices(classes, 1)
    each = np.arange(classes)
    beats = np.zeros((len(chances), classes, classes))
    beats[:, first, second] = chances.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    beats[:, second, first] = 1 - beats[:, first, second]
    form = -beats * beats.swapaxes(1, 2)
    form[:, each, each] = np.square(beats).sum(axis=1)
    p = np.full((len(chances), classes), 1 / classes)

    def slopes() -> Array:
        gradient = np.einsum("rij,rj->ri", form, p)
        return np.asarray(gradient - (gradient * p).sum(axis=1, keepdims=True))

    for _ in range(_MAX_SWEEPS):
        is_open = np.abs(slopes()).max(axis=1) >= _TOLERANCE / classes
        if not is_open.any():
            break
        for index in each:
            p[:, index] -= is_open * slopes()[:, index] / form[:, index, index]
            p /= p.sum(axis=1, keepdims=True)
    return p.astype(chances.dtype)

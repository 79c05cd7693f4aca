"""Random tensors and Dropout."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ort_core.provider import Array, Kernel, Node, dtype_from_code
from ort_core.provider.op_tables import bind_attributes
from ort_cpu.array.precision import wide
from ort_cpu.array.registry import ops

if TYPE_CHECKING:
    from numpy.random import RandomState


def _uniform(
    source: RandomState, like: Array | None = None, *, low: float, high: float, **form: Any
) -> Array:
    return _drawn(partial(source.uniform, low, high), like, form)


def _normal(
    source: RandomState, like: Array | None = None, *, mean: float, scale: float, **form: Any
) -> Array:
    return _drawn(partial(source.normal, mean, scale), like, form)


def _drawn(draw: Callable[[Any], Any], like: Array | None, form: dict[str, Any]) -> Array:
    dtype = (
        like.dtype if like is not None and "dtype" not in form else dtype_from_code(form["dtype"])
    )
    return np.asarray(draw(form["shape"] if like is None else like.shape)).astype(dtype)


def _bernoulli(source: RandomState, chances: Array, *, dtype: int = 0) -> Array:
    hits = np.asarray(source.random_sample(chances.shape) < wide(chances))
    return hits.astype(dtype_from_code(dtype) if dtype else chances.dtype)


def _multinomial(source: RandomState, logits: Array, *, sample_size: int, dtype: int) -> Array:
    rows, classes = logits.shape
    weights = wide(logits)
    weights = np.exp(weights - np.maximum.reduce(weights, 1, keepdims=True))
    # One running total over all rows, with no NaN in it, lets one search serve them all.
    totals = np.zeros(rows * classes + 1)
    np.fmax(weights.ravel(), 0, out=totals[1:])
    edges = np.add.accumulate(totals, out=totals)[::classes, None]
    draws = source.random_sample((rows, sample_size)) * (edges[1:] - edges[:-1]) + edges[:-1]
    found = totals[1:].searchsorted(draws, "right")
    return np.asarray(found % classes, dtype_from_code(dtype))


def _dropout(
    source: RandomState, x: Array, ratio: Array | None = None, training: Array | None = None
) -> tuple[Array, Array]:
    share = 0.5 if ratio is None else float(ratio.item())
    if training is None or not training.item() or share == 0:
        return x, np.ones(x.shape, bool)
    if not 0 <= share < 1:
        raise ValueError(f"the ratio is {share}, and must be in [0, 1)")
    mask = np.asarray(source.random_sample(x.shape) >= share)
    return np.asarray(wide(x) * mask / (1 - share)).astype(x.dtype), mask


_DRAWS: dict[str, Callable[..., Any]] = {
    "Bernoulli": _bernoulli,
    "Dropout": _dropout,
    "Multinomial": _multinomial,
    "RandomNormal": _normal,
    "RandomNormalLike": _normal,
    "RandomUniform": _uniform,
    "RandomUniformLike": _uniform,
}


@ops.builder(*_DRAWS)
def random(node: Node, *, seed: float | None = None) -> Kernel:
    """With a seed, each session yields the same series of results from run to run."""
    draw = partial(_DRAWS[node.op_type], **bind_attributes(_DRAWS[node.op_type], node))
    if node.op_type == "Dropout" and node.version < 10:
        return _dropout_with_float_mask
    return (
        partial(_unseeded, draw)
        if seed is None
        else partial(draw, np.random.RandomState(int(seed) % 2**32))
    )


def _unseeded(draw: Kernel, *inputs: Array | None) -> Any:
    return draw(_source_of_process(os.getpid()), *inputs)


@lru_cache(maxsize=1)
def _source_of_process(pid: int) -> RandomState:
    """One that a kernel held would repeat its numbers in forked or cached sessions."""
    return np.random.RandomState(np.random.PCG64())


def _dropout_with_float_mask(x: Array) -> tuple[Array, Array]:
    return x, np.ones_like(x)

"""Choosing a product's integers and bias for the error of its output, not of its weights.

Three steps share one covariance of the inputs. A ridge regression moves the weights, so that on
the quantized graph's inputs they give what the float graph gives. GPTQ (Frantar et al., 2022)
rounds them one input at a time, and lets the inputs still to come make up for each error. The
bias then takes the mean of the error that is left.
"""

from __future__ import annotations

import numpy as np

from ort_core.graph.types import Array

MAX_DEPTH = 5120  # of a product whose covariance is kept. Deeper ones round to the nearest
_BLOCK = 64
_DAMPING = 0.01
_NOISY_WORTH = 0.25  # of a noisy sample, against a clean one
_OUTLYING = 3  # times the upper quartile of the errors
_REGRESSION_PRIOR, _ROUNDING_PRIOR = 0.5, 0.05  # more damping, for each weight over each sample


class Moments:
    """Sums over samples of a product's inputs. `weights` have the axes (group, output, depth).

    Inputs that are `noisy`, from 8-bit activations, are trusted less.
    """

    def __init__(self, weights: Array, noisy: bool) -> None:
        self.noisy = noisy
        groups, outputs, depth = weights.shape
        self.weights, self.count = weights, 0
        self.has_covariance = depth <= MAX_DEPTH
        kept = depth if self.has_covariance else 0
        self._origin = np.zeros((groups, 1, depth), np.float32)  # near the mean, for accuracy
        self._total = np.full((groups, 1, 1), 1e-20, np.float32)  # of the samples' shares
        self._inputs, self._errors = np.zeros((2, groups, 1, depth), np.float32)
        self._squares = np.zeros((groups, kept, kept), np.float32)
        self._products = np.zeros((groups, kept, min(outputs, depth)), np.float32)

    def add(self, exact: Array, rounded: Array) -> None:
        """The same inputs in the float and in the quantized graph: (group, sample, depth)."""
        if not exact.size:
            return
        if not self.count:
            self._origin = rounded.mean(1, keepdims=True)
        errors = exact - rounded
        narrowed = self._narrowed(errors)
        roots = _trust(narrowed) if self.noisy else np.ones_like(narrowed[..., :1])
        x = (rounded - self._origin) * roots
        self.count += x.shape[1]
        self._total += roots.mT @ roots
        self._inputs += roots.mT @ x
        self._errors += np.square(roots).mT @ errors
        if self.has_covariance:
            self._squares += x.mT @ x
            self._products += x.mT @ (narrowed * roots)

    def covariances(self) -> tuple[Array, Array]:
        """That of the inputs, and theirs with the errors that the outputs inherit."""
        mean, error = self._inputs / self._total, self._errors / self._total
        inputs = self._squares / self._total - mean.mT * mean
        errors = self._products / self._total - mean.mT * self._narrowed(error)
        return inputs, errors if self._has_few_outputs else errors @ self.weights.mT

    def mean_error(self, weights: Array) -> Array:
        """By how much each output falls short if `weights` take the place of the float ones."""
        lost = (self._origin + self._inputs / self._total) @ (self.weights - weights).mT
        shortfall: Array = ((self._errors / self._total) @ self.weights.mT + lost).ravel()
        return shortfall

    @property
    def _has_few_outputs(self) -> bool:
        return bool(self.weights.shape[1] <= self.weights.shape[2])

    def _narrowed(self, errors: Array) -> Array:
        return errors @ self.weights.mT if self._has_few_outputs else errors


def _trust(errors: Array) -> Array:
    """The root of each sample's share in the sums.

    A clipped outlier has an error far beyond the rest. Least squares would spread it over them all.
    """
    sizes = np.sqrt(np.vecdot(errors, errors))[..., None]
    usual = _OUTLYING * np.quantile(sizes, 0.75, axis=1, keepdims=True).astype(np.float32)
    is_outlier = (sizes > usual) & (usual > 0)
    shares: Array = np.divide(usual, sizes, out=np.ones_like(sizes), where=is_outlier)
    return shares**2


def rounded_weights(
    moments: Moments, bits: int, per_channel: bool, least_scale: Array
) -> tuple[Array, Array]:
    """Whole numbers in the shape of the weights, and a scale for each (group, output)."""
    weights, top = moments.weights, 2 ** (bits - 1) - 1
    if not (moments.has_covariance and moments.count):
        scale = _scales(weights, np.ones_like(weights[:, :1]), top, per_channel, least_scale)
        return np.rint(weights / scale).clip(-top, top), scale[..., 0]
    covariance, inherited = moments.covariances()
    variances = np.diagonal(covariance, axis1=1, axis2=2)[:, None].clip(0)
    samples = moments.count * (_NOISY_WORTH if moments.noisy else 1)
    level, scarcity = variances.mean(2), weights.shape[2] / samples
    level = np.where(level > 1e-20, level, 1)
    regularized = _damped(covariance, level * (_DAMPING + _REGRESSION_PRIOR * scarcity))
    weights = weights + np.linalg.solve(regularized, inherited).mT
    del regularized
    damping = level * (_DAMPING + _ROUNDING_PRIOR * scarcity)
    scale = _scales(weights, variances + damping[..., None], top, per_channel, least_scale)
    order = np.argsort(-(variances[:, 0] / level).sum(0), kind="stable")
    hessian = _damped(covariance.take(order, 1).take(order, 2), damping)
    integers = _with_feedback((weights / scale).mT.take(order, 1), hessian, top)
    return integers.take(np.argsort(order), 1).mT, scale[..., 0]


def _damped(covariance: Array, damping: Array) -> Array:
    result = covariance.copy()
    np.einsum("gii->gi", result)[...] += damping
    return result


def _scales(weights: Array, importance: Array, top: int, per_channel: bool, least: Array) -> Array:
    """With few bits, it pays to clip the largest weights."""
    axes = (2,) if per_channel else (0, 1, 2)
    least = np.maximum(least[..., None], 1e-20).max(axes, keepdims=True)
    widest = abs(weights).max(axes, keepdims=True) / top
    shares = np.linspace(1, 0.4, 7) if top < 127 else np.ones(1)
    candidates = np.array([np.maximum(widest * share, least) for share in shares], np.float32)
    if len(candidates) > 1:
        misses = (np.rint(weights / s).clip(-top, top) * s - weights for s in candidates)
        errors = np.array([(miss**2 * importance).sum(axes, keepdims=True) for miss in misses])
        candidates = np.take_along_axis(candidates, errors.argmin(0)[None], 0)
    return np.broadcast_to(candidates[0], (*weights.shape[:2], 1))


def _with_feedback(wanted: Array, hessian: Array, top: int) -> Array:
    """Round (group, depth, output) along the depth.

    With `hessian = U D Uᵀ` and U upper triangular, column k of U says how much of each earlier
    error input k should take. That is GPTQ's update without an inverse.
    """
    upper = np.linalg.cholesky(hessian[:, ::-1, ::-1])[:, ::-1, ::-1]
    feedback = np.ascontiguousarray(upper.mT / np.diagonal(upper, axis1=1, axis2=2)[..., None])
    integers, errors = np.empty(wanted.shape, np.float32), np.empty(wanted.shape, np.float32)
    for start in range(0, wanted.shape[1], _BLOCK):
        block = slice(start, start + _BLOCK)
        targets = wanted[:, block] + feedback[:, block, :start] @ errors[:, :start]
        for k, target in enumerate(targets.swapaxes(0, 1), start):
            target += (feedback[:, k, None, start:k] @ errors[:, start:k])[:, 0]
            integers[:, k] = np.rint(target).clip(-top, top)
            errors[:, k] = wanted[:, k] - integers[:, k]
    return integers

"""Fourier transforms. DirectML has none, so they are products with a matrix."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ort_core.provider import Array, Node, Unsupported
from ort_core.provider.shapes import normal_axis
from ort_dml import operators as dml
from ort_dml.builders.registry import lowers
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.tensors import FLOAT32, Tensor

_LONGEST = 1024


@lowers("DFT", since=20)
def dft(
    emitter: Emitter,
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Tensor:
    along = normal_axis(axis.array().item() if axis else -2, x.rank)
    order = [*(a for a in range(x.rank - 1) if a != along), along, x.rank - 1]
    size = length.array().item() if length else None
    y = _transformed(emitter, emitter.widened(x).permuted(order), size, inverse, onesided)
    return y.permuted(np.argsort(order).tolist())


@lowers("STFT")
def stft(
    emitter: Emitter,
    signal: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    node: Node,
    onesided: int,
) -> Tensor:
    """The frames are a view, in which they overlap."""
    batch, samples = signal.sizes[:2]
    x = emitter.reshape(emitter.widened(signal), (batch, samples, signal.count // batch // samples))
    size = window.count if window else length.array().item() if length else samples
    sizes = batch, node.output.fixed_shape[1], size, x.sizes[2]
    strides = x.strides[0], step.array().item() * x.strides[1], *x.strides[1:]
    frames = Tensor.of(x.buffer, sizes, strides)
    if window:
        frames = emitter.map(dml.ElementWiseMultiply, frames, emitter.widened(window).along(2, 4))
    return _transformed(emitter, frames, None, 0, onesided)


def _transformed(
    emitter: Emitter, x: Tensor, size: int | None, inverse: int, onesided: int
) -> Tensor:
    """`x` is [..., samples, parts], with one part if it is real."""
    *outer, samples, parts = x.sizes
    if max(samples, size or 0) > _LONGEST:
        raise Unsupported(f"it transforms more than {_LONGEST} samples")
    if parts > 2 or (onesided and parts != 1 + bool(inverse)):
        raise Unsupported("its input is not real or complex as the transform needs")
    matrix = constant(_matrix(samples, parts, size, inverse, onesided))
    a = emitter.reshape(x, (1, 1, x.count // matrix.sizes[0], matrix.sizes[0]))
    b = emitter.reshape(matrix, (1, 1, matrix.sizes[0], matrix.count // matrix.sizes[0]))
    y = emitter.emit(dml.Gemm(a, b, None, emitter.new(FLOAT32, (*a.sizes[:3], b.sizes[3]))))
    return emitter.reshape(y, (*outer, *matrix.sizes[1:]))


@lru_cache(4)
def _matrix(samples: int, parts: int, size: int | None, inverse: int, onesided: int) -> Array:
    """The transform of each unit signal."""
    units = np.eye(samples * parts)
    units = units.view(complex) if parts == 2 else units
    if inverse and onesided:
        return np.fft.irfft(units, size)[..., None].astype(FLOAT32)
    y = (np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft)(units, size)
    return np.stack([y.real, y.imag], -1).astype(FLOAT32)

"""Fourier transforms. A complex tensor has a last axis of size 2."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ort_core.provider import Array
from ort_core.provider.shapes import normal_axis
from ort_cpu.array.precision import widened
from ort_cpu.array.registry import ops


def _numbers(x: Array) -> Any:
    if x.shape[-1] not in (1, 2):
        raise ValueError(f"the last axis has size {x.shape[-1]}, not 1 (real) or 2 (complex)")
    return (x if x.shape[-1] == 1 else np.ascontiguousarray(x).view(f"c{2 * x.itemsize}"))[..., 0]


def _parts(z: Array) -> Array:
    return np.ascontiguousarray(z)[..., None].view(z.real.dtype)


def _forward(z: Array, length: int | None, axis: int, onesided: int) -> Array:
    if onesided and z.dtype.kind == "c":
        raise ValueError("a one-sided transform needs a real signal")
    return _parts((np.fft.rfft if onesided else np.fft.fft)(z, length, axis))


@ops.kernel("DFT", since=20)
@widened
def dft(
    x: Array, length: Array | None = None, axis: Array | None = None, *, inverse: int, onesided: int
) -> Array:
    along = normal_axis(-2 if axis is None else axis.item(), x.ndim)
    if along == x.ndim - 1:
        raise ValueError("the last axis holds the real and imaginary parts, and is no signal")
    z, count = _numbers(x), None if length is None else length.item()
    if not inverse:
        return _forward(z, count, along, onesided)
    return (
        np.fft.irfft(z, count, along)[..., None]
        if onesided
        else _parts(np.fft.ifft(z, count, along))
    )


@ops.kernel("STFT")
@widened
def stft(
    signal: Array,
    step: Array,
    window: Array | None = None,
    length: Array | None = None,
    *,
    onesided: int,
) -> Array:
    z = signal if signal.ndim == 2 else _numbers(signal)  # exporters leave out the last axis
    size = length.item() if length is not None else z.shape[1] if window is None else len(window)
    if step.item() < 1 or not 0 < size <= z.shape[1]:
        raise ValueError(f"frames of {size}, {step.item()} apart, do not fit {z.shape[1]} samples")
    frames = sliding_window_view(z, size, 1)[:, :: step.item()]
    return _forward(frames if window is None else frames * window, None, -1, onesided)

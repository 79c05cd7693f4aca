"""Resize and Upsample.

The positions that ONNX samples are worked out here. QNN's own ops are used where they sample the
same ones, and otherwise each axis is resized by a Gather or a product with a constant matrix.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ort_core.provider import Array, Unsupported
from ort_qnn.builders.indexing import in_usual_rank, take
from ort_qnn.builders.matrices import matmul
from ort_qnn.builders.registry import ops
from ort_qnn.network.dtypes import INT32
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Shape, Tensor

_ROUNDINGS: Mapping[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
# The flags of ResizeBilinear and ResizeNearestNeighbor, and how the latter then rounds.
_NATIVE = {
    "asymmetric": (False, False, "floor"),
    "half_pixel": (False, True, "round_prefer_ceil"),
    "align_corners": (True, False, "round_prefer_ceil"),
}


@ops.lowering("Upsample", since=9)
def upsample(g: Emitter, x: Tensor, scales: Tensor, *, mode: str, shape: Shape) -> Tensor:
    mode = "nearest" if mode == "nearest" else "linear"
    return resize(g, x, None, scales, mode=mode, shape=shape)


@ops.lowering("Resize", since=11)
def resize(
    g: Emitter,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    antialias: int = 0,
    axes: Sequence[int] = (),
    shape: Shape,
) -> Tensor:
    factors = np.divide(shape, x.shape, dtype=np.float32)
    if scales and scales.size:
        factors[list(axes or range(x.rank))] = scales.array
    if antialias and mode != "nearest" and factors.min() < 1:
        raise Unsupported("QNN does not antialias")
    positions = {}
    for axis in np.flatnonzero(factors != 1).tolist():
        at = _positions(coordinate_transformation_mode, x.shape[axis], shape[axis], factors[axis])
        simple = "ceil" if factors[axis] < 1 else "floor"
        rounding = simple if nearest_mode == "simple" else nearest_mode
        positions[axis] = _sampled(at, x.shape[axis], mode, rounding)
    if positions and (y := _natively(g, x, shape, mode, positions)):
        return y
    for axis, at in positions.items():
        if mode == "nearest":
            x = take(g, x, Tensor.of(at.astype(INT32)), axis)
        else:
            weights = _weights(at, x.shape[axis], mode, cubic_coeff_a, exclude_outside)
            if mode == "cubic" and len(positions) > 1:  # room for an overshoot on the way
                weights *= {min(positions): 0.5, max(positions): 2}.get(axis, 1)
            lines, along = in_usual_rank(g, x, axis)
            lines = matmul(g, g.move_axis(lines, along, -1), g.constant(weights, x))
            x = g.reshape(
                g.move_axis(lines, -1, along), (*x.shape[:axis], len(at), *x.shape[axis + 1 :])
            )
    return x


def _positions(transformation: str, size: int, length: int, factor: float) -> Array:
    """Where each of the `length` outputs lies in the input."""
    index, scale = np.arange(length, dtype=np.float32), np.float32(factor)
    match transformation:
        case "asymmetric":
            return index / scale
        case "align_corners":
            return index * (size - 1) / max(length - 1, 1)
        case "pytorch_half_pixel" if length == 1:
            return index
        case "half_pixel" | "pytorch_half_pixel":
            return (index + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            return (index + 0.5) / scale - 0.5 + size / 2 * (1 - length / (scale * size))
        case "tf_half_pixel_for_nn":
            return (index + 0.5) / scale
    raise Unsupported(f"QNN has no coordinate transformation {transformation!r}")


def _sampled(positions: Array, size: int, mode: str, rounding: str) -> Array:
    if mode == "cubic":
        return positions
    return np.clip(_ROUNDINGS[rounding](positions) if mode == "nearest" else positions, 0, size - 1)


def _natively(
    g: Emitter, x: Tensor, shape: Shape, mode: str, positions: Mapping[int, Array]
) -> Tensor | None:
    if mode == "cubic" or x.rank not in (3, 4) or min(positions) < 2 or not x.is_real:
        return None
    if any(x.shape[axis] == 1 for axis in positions):  # which the HTP gets wrong
        return None
    for transformation, (corners, centres, rounding) in _NATIVE.items():
        sizes = ((x.shape[axis], shape[axis], at) for axis, at in positions.items())
        if all(_samples_same(at, transformation, n, m, mode, rounding) for n, m, at in sizes):
            batch, channels = shape[:2]
            image = g.reshape(g.channels_last(x), (batch, *(1, *x.shape[2:])[-2:], channels))
            y = g.move(
                "ResizeNearestNeighbor" if mode == "nearest" else "ResizeBilinear",
                [image],
                (batch, *(1, *shape[2:])[-2:], channels),
                align_corners=corners,
                half_pixel_centers=centres,
            )
            return g.channels_first(g.reshape(y, (batch, *shape[2:], channels)))
    return None


def _samples_same(
    wanted: Array, transformation: str, size: int, length: int, mode: str, rounding: str
) -> bool:
    if mode == "nearest" and length % size:
        return False  # the device's own arithmetic might round a tie the other way
    if mode == "linear" and transformation == "asymmetric" and length > 2 * size:
        return False  # the HTP gets the last columns wrong
    native = _sampled(_positions(transformation, size, length, length / size), size, mode, rounding)
    return np.allclose(native, wanted, rtol=1e-6, atol=1e-5)


def _weights(positions: Array, size: int, mode: str, a: float, exclude_outside: int) -> Array:
    """The share of each input (a row) in each output (a column)."""
    taps = np.floor(positions).astype(np.int64) + np.arange(-1, 3)[:, None]
    distance = abs(taps - positions)
    if mode == "cubic":
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        shares = np.where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))
    else:
        shares = np.maximum(1 - distance, 0)
    if exclude_outside:
        shares *= (taps >= 0) & (taps < size)
    weights = np.zeros((size, len(positions)))
    np.add.at(weights, (taps.clip(0, size - 1), np.arange(len(positions))), shares / shares.sum(0))
    return weights

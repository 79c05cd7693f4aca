"""Resize.

QNN's own ops are used where they sample the positions that ONNX does, and otherwise each axis is
resized by a Gather or a product with a constant matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ort_core.provider import Array, Node, Unsupported
from ort_core.provider.resizing import ResizedAxis, fixed_resize
from ort_qnn.builders.indexing import in_usual_rank, take
from ort_qnn.builders.matrices import matmul
from ort_qnn.builders.registry import ops
from ort_qnn.network.dtypes import INT32
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Shape, Tensor

# The flags of ResizeBilinear and ResizeNearestNeighbor, and how the latter then rounds.
_NATIVE = {
    "asymmetric": (False, False, "floor"),
    "half_pixel": (False, True, "round_prefer_ceil"),
    "align_corners": (True, False, "round_prefer_ceil"),
}


@ops.lowering("Resize", since=11)
def resize(g: Emitter, x: Tensor, *_: Tensor | None, node: Node, mode: str, shape: Shape) -> Tensor:
    axes = fixed_resize(node)
    if any(axis.outside().any() for axis in axes):
        raise Unsupported("QNN does not extrapolate")
    out = g.result_encoding
    if mode == "linear" and x.encoding and out and out.scale < x.encoding.scale.max() / 2:
        raise Unsupported("the HTP interpolates in the input's steps, and the output's are finer")
    if axes and (y := _natively(g, x, shape, mode, axes)):
        return y
    for axis in axes:
        if mode == "nearest":
            x = take(g, x, Tensor.of(axis.nearest().astype(INT32)), axis.index)
            continue
        weights = _matrix(axis)
        if mode == "cubic" and len(axes) > 1:  # room for an overshoot on the way
            weights *= 0.5 if axis is axes[0] else 2 if axis is axes[-1] else 1
        lines, along = in_usual_rank(g, x, axis.index)
        lines = matmul(g, g.move_axis(lines, along, -1), g.constant(weights, x))
        resized = (*x.shape[: axis.index], axis.new, *x.shape[axis.index + 1 :])
        x = g.reshape(g.move_axis(lines, -1, along), resized)
    return x


def _matrix(axis: ResizedAxis) -> Array:
    """The share of each input (a row) in each output (a column)."""
    (indices, shares), matrix = axis.taps(np.float64), np.zeros((axis.old, axis.new))
    np.add.at(matrix, (indices, np.arange(axis.new)), shares)
    return matrix


def _natively(
    g: Emitter, x: Tensor, shape: Shape, mode: str, axes: Sequence[ResizedAxis]
) -> Tensor | None:
    if mode == "cubic" or x.rank not in (3, 4) or not x.is_real:
        return None
    if any(axis.index < 2 or axis.old == 1 for axis in axes):  # the HTP gets the latter wrong
        return None
    for transformation, (corners, centres, rounding) in _NATIVE.items():
        if all(_samples_same(axis, mode, transformation, rounding) for axis in axes):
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


def _samples_same(axis: ResizedAxis, mode: str, transformation: str, rounding: str) -> bool:
    form = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    native = replace(axis, scale=axis.new / axis.old, attributes=form, is_sized=True)
    if mode == "nearest":  # at any other ratio, the device might round a tie the other way
        return not axis.new % axis.old and np.array_equal(native.nearest(), axis.nearest())
    if axis.attributes.get("antialias") and axis.scale < 1:
        return False
    if transformation == "asymmetric" and axis.new > (2 - axis.old % 2) * axis.old:
        return False  # the HTP gets the last columns wrong
    theirs, wanted = (each.positions().clip(0, axis.old - 1) for each in (native, axis))
    return np.allclose(theirs, wanted, rtol=1e-6, atol=1e-5)

"""Resize.

DirectML's operator does plain linear interpolation. Every other form is a sum of gathered elements
along each axis, whose indices and weights the host works out. That also keeps the ties of `nearest`
away from the device's inexact division.
"""

from __future__ import annotations

import numpy as np

from ort_core.provider import Array, Node, Unsupported
from ort_core.provider.resizing import ResizedAxis, fixed_resize
from ort_dml import operators as dml
from ort_dml.builders.layout import repeated
from ort_dml.builders.registry import FLOATS, MOVABLE, lowers
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.tensors import INT32, UINT8, Tensor

_PIXEL_CENTRES = {"half_pixel": 0.5, "pytorch_half_pixel": 0.5, "asymmetric": 0, "align_corners": 0}


@lowers("Resize", types=MOVABLE, since=11)
def resize(emitter: Emitter, x: Tensor, *_: Tensor | None, node: Node, mode: str) -> Tensor:
    if mode != "nearest" and x.dtype not in FLOATS:
        raise Unsupported(f"the mode {mode!r} is not supported for {x.dtype}")
    axes = fixed_resize(node)
    if operator := _resample(emitter, x, node, axes):
        return emitter.emit(operator)
    counts, outside = [1] * x.rank, np.zeros((), bool)
    for axis in axes:
        if (beyond := axis.outside()).any():
            outside = outside | beyond.reshape(-1, *[1] * (x.rank - 1 - axis.index))
        indices, weights = _needed_taps(axis)
        count = axis.new // axis.old
        if np.array_equal(indices, [np.arange(axis.old).repeat(count)]):
            counts[axis.index] = count
        else:
            x = _filtered(emitter, x, axis.index, indices.T, weights.T)
    if max(counts) > 1:
        x = repeated(emitter, x, counts, each_element=True)
    if not outside.any():
        return x
    fill = constant(np.asarray(node.attributes["extrapolation_value"]).astype(x.dtype))
    return emitter.map(dml.ElementWiseIf, constant(outside, UINT8), fill, x, dtype=x.dtype)


def _resample(
    emitter: Emitter, x: Tensor, node: Node, axes: list[ResizedAxis]
) -> dml.Resample2 | None:
    attribute, sizes = node.attributes.get, node.output.fixed_shape
    transformation = node.attributes["coordinate_transformation_mode"]
    if (
        attribute("mode") != "linear"
        or attribute("antialias")
        or attribute("keep_aspect_ratio_policy", "stretch") != "stretch"
        or transformation not in _PIXEL_CENTRES
        or x.rank > 4
        or any(new != old and 1 in (new, old) for new, old in zip(sizes, x.sizes, strict=True))
    ):
        return None
    scales = [1.0] * x.rank
    for axis in axes:
        is_aligned = transformation == "align_corners"
        scales[axis.index] = (
            max(axis.new - 1, 1) / max(axis.old - 1, 1) if is_aligned else axis.scale
        )
    centre = _PIXEL_CENTRES[transformation]
    return dml.Resample2(
        x,
        emitter.new(x.dtype, sizes, x.order),
        dml.InterpolationMode.LINEAR,
        dml.AxisDirection.DECREASING,
        tuple(scales),
        (centre,) * x.rank,
        (-centre,) * x.rank,
    )


def _needed_taps(axis: ResizedAxis) -> tuple[Array, Array]:
    """A tap of weight 0 reads the heaviest one's element, and so meets no other infinity."""
    indices, weights = axis.taps(np.float64)
    heaviest = np.take_along_axis(indices, np.abs(weights).argmax(0)[None], 0)
    if (np.count_nonzero(weights, 0) <= 1).all():
        return heaviest, np.ones(heaviest.shape)
    return np.where(weights, indices, heaviest), weights


def _filtered(emitter: Emitter, x: Tensor, axis: int, indices: Array, weights: Array) -> Tensor:
    """Output `i` is the sum of `weights[i] * x[indices[i]]`."""
    gathered = emitter.gather(x, constant(indices, INT32), axis)
    outputs, width = indices.shape
    if width == 1:
        return gathered
    before, after = x.sizes[:axis], x.sizes[axis + 1 :]
    terms = emitter.reshape(gathered, (*before, outputs, width, *after))
    factors = constant(weights.reshape(outputs, width, *[1] * len(after)), x.dtype)
    products = emitter.map(dml.ElementWiseMultiply, terms, factors)
    sums = emitter.reduce(dml.ReduceFunction.SUM, products, [axis + 1])
    return emitter.reshape(sums, (*before, outputs, *after))

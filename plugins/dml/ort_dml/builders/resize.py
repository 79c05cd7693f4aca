"""Resize.

DirectML's operator does plain linear interpolation. Every other form is a sum of gathered elements
along each axis, and the host's own Resize says which, and with what weights, by resizing a probe.
That also keeps the ties of `nearest` away from the device's inexact division.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ort_core.provider import Array, BuildContext, Node, Unsupported, Value
from ort_core.provider.shapes import normal_axes
from ort_dml import operators as dml
from ort_dml.builders.layout import repeated
from ort_dml.builders.registry import FLOATS, MOVABLE, lowers
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.tensors import INT32, UINT8, Tensor

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_PIXEL_CENTRES = {"half_pixel": 0.5, "pytorch_half_pixel": 0.5, "asymmetric": 0, "align_corners": 0}


@dataclass(frozen=True)
class _Taps:
    """Along one axis, output `i` is the sum of `weights[i] * x[indices[i]]`, unless `outside`."""

    indices: Array
    weights: Array
    outside: Array


@lowers("Resize", types=MOVABLE, since=11)
def resize(
    emitter: Emitter, x: Tensor, *_: Tensor | None, node: Node, context: BuildContext, mode: str
) -> Tensor:
    if mode not in _TAPS or (mode != "nearest" and x.dtype not in FLOATS):
        raise Unsupported(f"the mode {mode!r} is not supported for {x.dtype}")
    axes = normal_axes(node.attributes.get("axes") or range(x.rank), x.rank)
    if operator := _resample(emitter, x, node, axes):
        return emitter.emit(operator)
    taps = {axis: _probed(context, node, axes, axis) for axis in axes}
    counts, outside = [1] * x.rank, np.zeros((), bool)
    for axis, found in taps.items():
        if found.outside.any():
            outside = outside | found.outside.reshape(-1, *[1] * (x.rank - 1 - axis))
        count = len(found.indices) // x.sizes[axis]
        repeats = np.arange(x.sizes[axis]).repeat(count)[:, None]
        if np.array_equal(found.indices, repeats):
            counts[axis] = count
        else:
            x = _filtered(emitter, x, axis, found)
    if max(counts) > 1:
        x = repeated(emitter, x, counts, each_element=True)
    if not outside.any():
        return x
    fill = constant(np.asarray(node.attributes["extrapolation_value"]).astype(x.dtype))
    return emitter.map(dml.ElementWiseIf, constant(outside, UINT8), fill, x, dtype=x.dtype)


def _given(node: Node, index: int) -> Array | None:
    value = node.optional_input(index)
    return value.array if value and value.array.size else None


def _resample(emitter: Emitter, x: Tensor, node: Node, axes: list[int]) -> dml.Resample2 | None:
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
    ends = transformation == "align_corners"
    scales = [
        (new - ends) / (old - ends) if new != old else 1.0
        for new, old in zip(sizes, x.sizes, strict=True)
    ]
    if not ends and _given(node, 3) is None:
        for axis, scale in zip(axes, node.input(2).array.tolist(), strict=True):
            scales[axis] = scale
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


def _probed(context: BuildContext, node: Node, axes: list[int], axis: int) -> _Taps:
    """Resize combs: as an output's taps are neighbours, it meets one tooth of each at most."""
    shape, outputs = node.input(0).fixed_shape, node.output.fixed_shape[axis]
    width = _TAPS[node.attributes["mode"]]
    if node.attributes.get("antialias") and width > 1:
        width = width * math.ceil(shape[axis] / outputs) + 2
    positions = np.arange(shape[axis], dtype=np.float64)[:, None]
    combs = positions % width == np.arange(width)
    probe = np.hstack([combs, combs * positions])
    # The other axes take part only where they may decide the scale.
    is_coupled = node.attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    kept = [other for other in axes if other != axis and is_coupled] + [axis]
    chosen = [axes.index(other) for other in kept]
    roi, scales, sizes = (_given(node, index) for index in (1, 2, 3))
    crop = None
    if roi is not None and roi.size == 2 * len(axes):
        crop = roi.reshape(2, -1)[:, chosen]
        crop[:, :-1] = [[0], [1]]  # or their first output could lie outside
    operands = (
        np.broadcast_to(probe, (*(shape[other] for other in kept), 2 * width)),
        None if crop is None else crop.ravel(),
        None if scales is None else scales[chosen],
        None if sizes is None else sizes[chosen],
    )
    changes = {"axes": tuple(range(len(kept))), "extrapolation_value": math.nan}
    inputs = tuple(None if array is None else Value.of(array) for array in operands)
    results = context.fold(
        replace(
            node,
            inputs=inputs,
            outputs=(Value("probe"),),
            attributes={**node.attributes, **changes},
        )
    )
    if not results:
        raise Unsupported("its attributes or scales are not valid")
    weights, moments = np.hsplit(results[0][(0,) * (len(kept) - 1)], 2)
    outside, weights = np.isnan(weights[:, 0]), np.nan_to_num(weights)
    indices = np.rint(np.nan_to_num(moments) / np.where(weights, weights, 1))
    heaviest = np.take_along_axis(indices, np.abs(weights).argmax(1, keepdims=True), 1)
    if (np.count_nonzero(weights, 1) <= 1).all():
        return _Taps(heaviest, np.ones_like(heaviest), outside)
    return _Taps(np.where(weights, indices, heaviest), weights, outside)


def _filtered(emitter: Emitter, x: Tensor, axis: int, taps: _Taps) -> Tensor:
    gathered = emitter.gather(x, constant(taps.indices, INT32), axis)
    outputs, width = taps.indices.shape
    if width == 1:
        return gathered
    before, after = x.sizes[:axis], x.sizes[axis + 1 :]
    terms = emitter.reshape(gathered, (*before, outputs, width, *after))
    weights = constant(taps.weights.reshape(outputs, width, *[1] * len(after)), x.dtype)
    products = emitter.map(dml.ElementWiseMultiply, terms, weights)
    sums = emitter.reduce(dml.ReduceFunction.SUM, products, [axis + 1])
    return emitter.reshape(sums, (*before, outputs, *after))

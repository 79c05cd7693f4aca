"""GridSample, RoiAlign and Col2Im, as gathers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_core.provider.shapes import windows
from ort_dml import operators as dml
from ort_dml.builders.elementwise import scaled, shifted
from ort_dml.builders.registry import lowers
from ort_dml.checks import IndexCheck
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.tensors import BOOL, FLOAT32, INT32, Tensor

Neighbours = list[tuple[Tensor, Tensor]]
"""The offset and the weight of the elements on either side of each position along an axis."""


@lowers("GridSample")
def grid_sample(
    emitter: Emitter,
    x: Tensor,
    grid: Tensor,
    *,
    node: Node,
    mode: str,
    padding_mode: str,
    align_corners: int,
) -> Tensor:
    """With a frame of zeros around the image, `zeros` is `border`."""
    if mode not in ("linear", "bilinear") or padding_mode not in ("zeros", "border"):
        raise Unsupported(f"the mode {mode!r} with {padding_mode!r} padding is not supported")
    (batch, channels, *sizes), margin = x.sizes, int(padding_mode == "zeros")
    x = emitter.padded(emitter.widened(x), (margin,) * len(sizes), (margin,) * len(sizes))
    points = grid.count // batch // len(sizes)
    grid = emitter.reshape(emitter.widened(grid), (batch, 1, points, len(sizes)))
    neighbours = []
    for axis, size in enumerate(sizes):
        part = len(sizes) - 1 - axis
        at = emitter.slice(grid, {3: range(part, part + 1)}).permuted([0, 1, 2])
        at = scaled(emitter, at, (size - bool(align_corners)) / 2)
        at = shifted(emitter, at, (size - 1) / 2 + margin)
        neighbours.append(_neighbours(emitter, at, x.sizes[2 + axis :]))
    flat = emitter.reshape(x, (batch, channels, math.prod(x.sizes[2:])))

    def take(offsets: Tensor) -> Tensor:
        taken = emitter.new(FLOAT32, (batch, channels, points))
        return emitter.emit(dml.GatherElements(flat, offsets.broadcast(taken.sizes), taken, 2))

    return emitter.reshape(_interpolated(emitter, neighbours, take), node.output.fixed_shape)


@lowers("RoiAlign")
def roi_align(
    emitter: Emitter,
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    node: Node,
    mode: str,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    """DirectML has its own, but its docs do not say that it treats the border as ONNX does."""
    if mode != "avg" or sampling_ratio < 1:
        raise Unsupported("it takes maxima, or its number of samples depends on the box")
    emitter.check(IndexCheck(images, np.array(x.sizes[0]), node.name, False))
    count, channels, *bins = node.output.fixed_shape
    is_centred = coordinate_transformation_mode == "half_pixel"
    boxes = shifted(
        emitter, scaled(emitter, emitter.widened(boxes), spatial_scale), -is_centred / 2
    )
    neighbours, inside = [], []
    for axis, size in enumerate(x.sizes[2:]):
        corners = (emitter.slice(boxes, {1: range(n - axis, n - axis + 1)}) for n in (1, 3))
        start, end = (corner.along(0, 3) for corner in corners)
        extent = emitter.map(dml.ElementWiseSubtract, end, start)
        extent = extent if is_centred else emitter.map(dml.ElementWiseClip, extent, min=1)
        samples = bins[axis] * sampling_ratio
        shares = constant((np.arange(samples) + 0.5) / samples, FLOAT32).along(1 + axis, 3)
        at = emitter.map(dml.ElementWiseMultiply, extent, shares)
        at = emitter.map(dml.ElementWiseAdd, at, start)
        near = emitter.map(dml.ElementWiseClip, at, min=-1, max=size)
        inside.append(emitter.map(dml.ElementWiseLogicalEquals, at, near, dtype=BOOL))
        neighbours.append(_neighbours(emitter, at, x.sizes[2 + axis :]))
    area = math.prod(x.sizes[2:])
    firsts = scaled(emitter, emitter.cast(images, INT32), area).along(0, 3)
    neighbours[0] = [(emitter.map(dml.ElementWiseAdd, at, firsts), w) for at, w in neighbours[0]]
    flat = emitter.reshape(emitter.widened(x).permuted([1, 0, 2, 3]), (channels, x.sizes[0] * area))

    def take(offsets: Tensor) -> Tensor:
        return emitter.reshape(emitter.gather(flat, offsets, 1), (channels, *offsets.sizes))

    y = _interpolated(emitter, neighbours, take)
    is_inside = emitter.map(dml.ElementWiseLogicalAnd, *inside)
    y = emitter.map(dml.ElementWiseIf, is_inside, y, constant(0, FLOAT32), dtype=FLOAT32)
    y = emitter.reshape(y, (channels, count, bins[0], sampling_ratio, bins[1], sampling_ratio))
    return emitter.reduce(dml.ReduceFunction.AVERAGE, y, [3, 5]).permuted([1, 0, 2, 4])


def _interpolated(
    emitter: Emitter, neighbours: Sequence[Neighbours], take: Callable[[Tensor], Tensor]
) -> Tensor:
    add, multiply = (partial(emitter.map, k) for k in (dml.ElementWiseAdd, dml.ElementWiseMultiply))
    terms = []
    for corner in product(*neighbours):
        offsets, weights = zip(*corner, strict=True)
        terms.append(multiply(take(reduce(add, offsets)), reduce(multiply, weights)))
    return reduce(add, terms)


def _neighbours(emitter: Emitter, at: Tensor, sizes: Sequence[int]) -> Neighbours:
    """Along the first of the axes that have `sizes`. A position outside it moves to its border."""
    at, stride = emitter.map(dml.ElementWiseClip, at, min=0, max=sizes[0] - 1), math.prod(sizes[1:])
    low, high = (emitter.map(kind, at) for kind in (dml.ElementWiseFloor, dml.ElementWiseCeil))
    share = emitter.map(dml.ElementWiseSubtract, at, low)
    rest = emitter.map(dml.ElementWiseSubtract, constant(1, FLOAT32), share)
    sides = (low, rest), (high, share)
    return [(scaled(emitter, emitter.cast(side, INT32), stride), weight) for side, weight in sides]


@lowers("Col2Im")
def column_to_image(
    emitter: Emitter, x: Tensor, image_shape: Tensor, block_shape: Tensor, *, node: Node
) -> Tensor:
    """For each tap of a block, a pixel takes one element, or else a zero."""
    image, block = (tuple(shape.array().tolist()) for shape in (image_shape, block_shape))
    axes, taps = windows(image, block, node.attributes), math.prod(block)
    columns = np.arange(taps * x.sizes[2])
    if x.sizes[1] % taps or x.sizes[2] != math.prod(axis.output for axis in axes):
        raise Unsupported("its columns do not fit the image")
    sources = np.full((*block, *image), columns.size)
    places = np.unravel_index(columns, (*block, *(axis.output for axis in axes)))
    triples = zip(axes, places[: len(axes)], places[len(axes) :], strict=True)
    pixels = np.array([tap * a.dilation + at * a.stride - a.before for a, tap, at in triples])
    is_inside = ((pixels.T >= 0) & (image > pixels.T)).all(1)
    sources[tuple(part[is_inside] for part in (*places[: len(axes)], *pixels))] = columns[is_inside]
    planes = x.count // columns.size
    x = emitter.padded(emitter.reshape(x, (planes, columns.size)), (0,), (1,))
    terms = emitter.gather(x, constant(sources, INT32), 1)
    terms = emitter.reshape(terms, (planes, taps, math.prod(image)))
    y = emitter.reduce(dml.ReduceFunction.SUM, terms, [1])
    return emitter.reshape(y, node.output.fixed_shape)

"""GridSample and Col2Im, as gathers."""

from __future__ import annotations

import math
from functools import partial, reduce
from itertools import product

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_core.provider.shapes import windows
from ort_dml import operators as dml
from ort_dml.builders.elementwise import scaled, shifted
from ort_dml.builders.registry import lowers
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.tensors import FLOAT32, INT32, Tensor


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
        at = emitter.map(dml.ElementWiseClip, at, min=0, max=x.sizes[2 + axis] - 1)
        neighbours.append(_neighbours(emitter, at, math.prod(x.sizes[3 + axis :])))
    flat, terms = emitter.reshape(x, (batch, channels, math.prod(x.sizes[2:]))), []
    add, multiply = (partial(emitter.map, k) for k in (dml.ElementWiseAdd, dml.ElementWiseMultiply))
    for corner in product(*neighbours):
        offsets, weights = zip(*corner, strict=True)
        taken = emitter.new(FLOAT32, (batch, channels, points))
        emitter.emit(
            dml.GatherElements(flat, reduce(add, offsets).broadcast(taken.sizes), taken, 2)
        )
        terms.append(multiply(taken, reduce(multiply, weights)))
    return emitter.reshape(reduce(add, terms), node.output.fixed_shape)


def _neighbours(emitter: Emitter, at: Tensor, stride: int) -> list[tuple[Tensor, Tensor]]:
    """The offset and the weight of the elements on either side of each position."""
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

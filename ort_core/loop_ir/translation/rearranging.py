"""Ops that move blocks of pixels between an image's plane and its channels."""

from __future__ import annotations

import itertools
import math
from functools import reduce

from ort_core.errors import Unsupported
from ort_core.expressions import expr as e
from ort_core.graph.dims import Dim, ceil_div, max_dim, product
from ort_core.graph.nodes import Value
from ort_core.graph.windows import windows
from ort_core.loop_ir.translation.movement import require_known
from ort_core.loop_ir.translation.translator import Translator, translations
from ort_core.shapes.inference import fixed_integers

_MAX_LAYERS = 32


@translations.register("SpaceToDepth")
def space_to_depth(t: Translator, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, _, rows, columns = t.shape
    split = t.reshape(x, (batch, x.shape[1], rows, blocksize, columns, blocksize))
    perm = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return t.reshape(t.transpose(split, perm), t.shape)


@translations.register("DepthToSpace")
def depth_to_space(t: Translator, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    if x.rank != 4 or not isinstance(x.shape[1], int) or blocksize < 1 or x.shape[1] % blocksize**2:
        raise Unsupported("its channels do not form blocks")
    (batch, depth, height, width), block = x.shape, (blocksize, blocksize)
    parts = (*block, depth // blocksize**2) if mode == "DCR" else (depth // blocksize**2, *block)
    perm = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    spaced = t.transpose(t.reshape(x, (batch, *parts, height, width)), perm)
    return t.reshape(spaced, (batch, depth // blocksize**2, height * blocksize, width * blocksize))


@translations.register("Col2Im")
def column_to_image(t: Translator, x: Value, image_shape: Value, block_shape: Value) -> Value:
    """A block is cut into layers, each one stride wide. The image is the sum of shifted layers."""
    require_known(image_shape)
    (batch, channels, *sizes), block = t.shape, fixed_integers(block_shape)
    axes, rank = windows(sizes, block, t.source.attributes), len(block)
    layers, counts = [math.ceil(a.kernel / a.stride) for a in axes], [a.output for a in axes]
    if any(axis.dilation != 1 for axis in axes) or math.prod(layers) > _MAX_LAYERS:
        raise Unsupported("it is dilated, or many blocks overlap")
    t.require_shape(x, (batch, channels * math.prod(block), product(counts)))
    within: list[tuple[Dim, Dim]] = []
    around: list[tuple[Dim, Dim]] = []
    steps = [ceil_div(axis.before + axis.size, axis.stride) for axis in axes]
    for axis, depth, count in zip(axes, layers, steps, strict=True):
        t.require(axis.output, 1, "a block is larger than the image")
        t.require(axis.before, 0, "a pad is negative")
        within.append((0, -axis.kernel % axis.stride))
        around.append((depth - 1, max_dim(count - axis.output, 0)))
    blocks = t.reshape(x, (batch * channels, *block, *counts))
    padded = t.pad(blocks, [(0, 0), *within, *around], t.constant(0, x.dtype))
    pairs = (
        size for axis, depth in zip(axes, layers, strict=True) for size in (depth, axis.stride)
    )
    split = t.reshape(padded, (batch * channels, *pairs, *padded.shape[1 + rank :]))
    # For each axis: the layer, the block and the place within the stride.
    perm = (axis for n in range(rank) for axis in (1 + 2 * n, 1 + 2 * rank + n, 2 + 2 * n))
    terms = [t.transpose(split, (0, *perm))]
    for number, (depth, count) in enumerate(zip(layers, steps, strict=True)):
        terms = [
            t.slice(
                t.slice(term, 1 + 3 * number, layer, 1), 2 + 3 * number, depth - 1 - layer, count
            )
            for term, layer in itertools.product(terms, range(depth))
        ]
    lengths = (count * axis.stride for axis, count in zip(axes, steps, strict=True))
    y = t.reshape(t.loop(lambda *terms: reduce(e.add, terms), *terms), (batch, channels, *lengths))
    for number, axis in enumerate(axes, 2):
        y = t.slice(y, number, axis.before, axis.size)
    return y

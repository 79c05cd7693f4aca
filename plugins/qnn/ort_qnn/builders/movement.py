"""Ops that rearrange elements."""

from __future__ import annotations

from itertools import accumulate, pairwise

import numpy as np

from ort_core.provider import Node
from ort_core.provider.shapes import Inference, axis_slices, permutation
from ort_qnn.builders.registry import ops
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Op, Shape, Tensor


@ops.lowering("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def reshape(g: Emitter, x: Tensor, *_: Tensor | None, shape: Shape) -> Tensor:
    return g.reshape(x, shape)


@ops.lowering("Transpose")
def transpose(g: Emitter, x: Tensor, *, node: Node) -> Tensor:
    return g.transpose(x, permutation(node))


@ops.lowering("Concat", since=4)
def concat(g: Emitter, *parts: Tensor, axis: int) -> Tensor:
    return g.concat([part for part in parts if part.size], axis % parts[0].rank)


@ops.lowering("Split", since=13)
def split(g: Emitter, x: Tensor, *_: Tensor | None, axis: int, node: Node) -> list[Tensor]:
    parts = [Tensor(x.dtype, value.fixed_shape, x.encoding) for value in node.outputs]
    if len(parts) == 1:
        return [x]
    *ends, size = accumulate(part.shape[axis] for part in parts)
    if size == 4 * ends[0]:  # the HTP can get a first quarter wrong, and slices are adjusted for it
        return [g.slice(x, {axis % x.rank: range(*pair)}) for pair in pairwise([0, *ends, size])]
    g.add(Op("Split", (x,), tuple(parts), {"axis": axis % x.rank, "split_index": ends}, g.origin))
    return parts


@ops.lowering("Slice", since=10)
def slice_(g: Emitter, x: Tensor, *_: Tensor | None, node: Node, shape: Shape) -> Tensor:
    ranges = {}
    for part in axis_slices(Inference(node, None)):
        assert isinstance(part.start, int)
        ranges[part.axis] = range(part.start, part.start + shape[part.axis] * part.step, part.step)
    return g.slice(x, ranges)


@ops.lowering("Expand", "Tile", since=6)
def tile(g: Emitter, x: Tensor, _: Tensor, *, shape: Shape) -> Tensor:
    return expanded(g, x, shape)


def expanded(g: Emitter, x: Tensor, shape: Shape) -> Tensor:
    """`x` repeated along each axis until it has `shape`."""
    x = g.with_rank(x, len(shape))
    ones = np.ones([whole if part == 1 else 1 for whole, part in zip(shape, x.shape, strict=True)])
    if ones.size > 1:  # the HTP may drop a Tile along an axis of size 1, as if a broadcast did it
        spread = Tensor(x.dtype, np.broadcast_shapes(x.shape, ones.shape), x.encoding)
        op_type = "ElementWiseAnd" if x.dtype == bool else "ElementWiseMultiply"
        x = g.emit(op_type, [x, g.weights(ones, like=x)], spread)
    multiples = [whole // part for whole, part in zip(shape, x.shape, strict=True)]
    return x if x.shape == shape else g.move("Tile", [x], shape, multiples=multiples)


@ops.lowering("DepthToSpace", "SpaceToDepth")
def move_blocks(
    g: Emitter, x: Tensor, *, blocksize: int, mode: str = "DCR", node: Node, shape: Shape
) -> Tensor:
    batch, channels, *sizes = shape
    y = g.move(
        node.op_type,
        [g.channels_last(x)],
        (batch, *sizes, channels),
        block_size=[blocksize] * 2,
        mode=int(mode == "CRD"),
    )
    return g.channels_first(y)

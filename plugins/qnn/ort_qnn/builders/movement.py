"""Ops that rearrange elements."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_core.provider.shapes import Inference, axis_slices, pad_amounts, permutation
from ort_qnn.builders.indexing import take
from ort_qnn.builders.registry import ops
from ort_qnn.fusions import FUSED
from ort_qnn.network.emitter import INT32, Emitter
from ort_qnn.network.ops import USUAL_RANK, Op, Shape, Tensor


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
    ends = list(accumulate(part.shape[axis] for part in parts[:-1]))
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
    x = g.with_rank(x, len(shape))
    ones = np.ones([whole if part == 1 else 1 for whole, part in zip(shape, x.shape, strict=True)])
    if ones.size > 1:  # the HTP may drop a Tile along an axis of size 1, as if a broadcast did it
        spread = Tensor(x.dtype, np.broadcast_shapes(x.shape, ones.shape), x.encoding)
        op_type = "ElementWiseAnd" if x.dtype == bool else "ElementWiseMultiply"
        x = g.emit(op_type, [x, g.weights(ones, like=x)], spread)
    multiples = [whole // part for whole, part in zip(shape, x.shape, strict=True)]
    return x if x.shape == shape else g.move("Tile", [x], shape, multiples=multiples)


@ops.lowering("Pad", since=11)
def pad(
    g: Emitter,
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: Any,
    node: Node,
) -> Tensor:
    amounts = np.array(pad_amounts(node), np.int64)
    crops = np.minimum(amounts, 0).tolist()
    x = g.slice(x, {axis: range(-a, x.shape[axis] + b) for axis, (a, b) in enumerate(crops)})
    amounts = np.maximum(amounts, 0)
    if mode == "constant":
        return padded(g, x, amounts, value.array.item() if value and value.size else 0)
    if mode not in ("reflect", "edge", "wrap"):
        raise Unsupported(f"there is no mode {mode!r}")
    # The HTP's own edge mode gives wrong floats, and it has no wrap mode.
    for axis in np.flatnonzero(amounts.any(1)).tolist():
        indices = np.pad(np.arange(x.shape[axis], dtype=INT32), amounts[axis], mode)
        x = take(g, x, Tensor.of(indices), axis)
    return x


def padded(g: Emitter, x: Tensor, pairs: object, value: float = 0) -> Tensor:
    """`pairs` has how many times to add `value` before and after each axis."""
    amounts = np.array(pairs, np.uint32)
    if not amounts.any():
        return x
    stored: Any = float(value) if x.is_real else value
    if x.encoding:
        integer = x.encoding.quantize(np.array(value))
        if abs(x.encoding.dequantize(integer) - value) > x.encoding.scale:
            raise Unsupported("the padding lies outside the range of the quantized input")
        stored = np.int32(integer)
    if x.rank > USUAL_RANK or not x.is_real:
        return g.pad(x, amounts.tolist(), stored)
    shape = (x.shape + amounts.sum(1, np.int64)).tolist()
    return g.move("Pad", [x], shape, scheme=0, pad_amount=amounts, pad_constant_value=stored)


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


@ops.lowering("ChannelShuffle", domain=FUSED)
def channel_shuffle(g: Emitter, x: Tensor, *, groups: int) -> Tensor:
    x = g.channels_last(x)
    y = g.move("ChannelShuffle", [x], x.shape, num_groups=groups, axis=x.rank - 1)
    return g.channels_first(y)

"""Ops that rearrange elements."""

from __future__ import annotations

from itertools import accumulate

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_core.provider.shapes import Inference, axis_slices, pad_amounts, permutation
from ort_qnn.builders.registry import ops
from ort_qnn.fusions import FUSED
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Op, Parameter, Shape, Tensor

_PAD_SCHEMES = {"constant": 0, "reflect": 2, "edge": 3}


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
    mode: str,
    node: Node,
) -> Tensor:
    amounts = np.array(pad_amounts(node), np.int64)
    if mode not in _PAD_SCHEMES:
        raise Unsupported(f"QNN's Pad has no mode {mode!r}")
    crops = np.minimum(amounts, 0).tolist()
    x = g.slice(x, {axis: range(-a, x.shape[axis] + b) for axis, (a, b) in enumerate(crops)})
    if mode == "reflect" and (amounts.max(1) >= x.shape).any():
        raise Unsupported("QNN's Pad reflects no further than the input's size")
    return padded(
        g, x, np.maximum(amounts, 0), mode, value.array.item() if value and value.size else 0
    )


def padded(
    g: Emitter, x: Tensor, pairs: object, mode: str = "constant", value: float = 0
) -> Tensor:
    """`pairs` has what to add before and after each axis."""
    amounts = np.array(pairs, np.uint32)
    if not amounts.any():
        return x
    parameters: dict[str, Parameter] = {"scheme": _PAD_SCHEMES[mode], "pad_amount": amounts}
    if mode == "constant" and x.encoding:
        stored = x.encoding.quantize(np.array(value))
        if abs(x.encoding.dequantize(stored) - value) > x.encoding.scale:
            raise Unsupported("the padding lies outside the range of the quantized input")
        parameters["pad_constant_value"] = np.int32(stored)
    elif mode == "constant":
        parameters["pad_constant_value"] = float(value) if x.is_real else np.int32(value)
    return g.move("Pad", [x], (x.shape + amounts.sum(1, np.int64)).tolist(), **parameters)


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

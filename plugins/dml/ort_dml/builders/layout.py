"""Ops that move elements. Most are views, and cost nothing."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Array, Node, Unsupported
from ort_core.provider.shapes import Inference, axis_slices, pad_amounts, permutation
from ort_dml import operators as dml
from ort_dml.builders.registry import MOVABLE, lowers
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.tensors import INT32, UINT8, Tensor, device_dtype

_PADDING_MODES = {
    "constant": dml.PaddingMode.CONSTANT,
    "edge": dml.PaddingMode.EDGE,
    "reflect": dml.PaddingMode.REFLECTION,
}


@lowers("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", types=MOVABLE)
def reshape(emitter: Emitter, x: Tensor, *_: Tensor | None, node: Node) -> Tensor:
    return emitter.reshape(x, node.output.fixed_shape)


@lowers("Dropout")
def dropout(
    _: Emitter, x: Tensor, _ratio: Tensor | None = None, training: Tensor | None = None
) -> list[Tensor]:
    if training and (not training.is_constant or training.array().any()):
        raise Unsupported("it may be in training mode")
    return [x, constant(1, UINT8).broadcast(x.sizes)]


@lowers("Transpose", types=MOVABLE)
def transpose(_: Emitter, x: Tensor, *, node: Node) -> Tensor:
    return x.permuted(permutation(node))


@lowers("Expand", types=MOVABLE)
def expand(_: Emitter, x: Tensor, _shape: Tensor, *, node: Node) -> Tensor:
    return x.broadcast(node.output.fixed_shape)


@lowers("ConstantOfShape")
def constant_of_shape(
    _: Emitter, _shape: Tensor, *, node: Node, value: Array | None = None
) -> Tensor:
    element = 0 if value is None else value.reshape(())
    return constant(element, node.output.dtype).broadcast(node.output.fixed_shape)


@lowers("Range")
def range_(_: Emitter, start: Tensor, _limit: Tensor, delta: Tensor, *, node: Node) -> Tensor:
    steps = np.arange(node.output.fixed_shape[0])
    return constant(start.array().item() + steps * delta.array().item(), start.dtype)


def repeated(emitter: Emitter, x: Tensor, counts: list[int], each_element: bool) -> Tensor:
    """`x` with each axis, or each element along it, repeated: one copy from a broadcast view."""
    sizes, strides, order = [], [], []
    for size, stride, count in zip(x.sizes, x.strides, counts, strict=True):
        sizes += [size, count] if each_element else [count, size]
        strides += [stride, 0] if each_element else [0, stride]
    for axis in x.order:
        order += [2 * axis, 2 * axis + 1]
    spread = Tensor(x.buffer, tuple(sizes), tuple(strides)).permuted(order)
    result_sizes = [size * count for size, count in zip(x.sizes, counts, strict=True)]
    return Tensor.dense(emitter.copy(spread).buffer, result_sizes, x.order)


@lowers("Tile", types=MOVABLE, since=6)
def tile(emitter: Emitter, x: Tensor, repeats: Tensor) -> Tensor:
    return repeated(emitter, x, repeats.array().tolist(), each_element=False)


@lowers("DepthToSpace", types=MOVABLE)
def depth_to_space(
    emitter: Emitter, x: Tensor, *, node: Node, blocksize: int, mode: str = "DCR"
) -> Tensor:
    batch, channels, _, _ = sizes = node.output.fixed_shape
    if mode == "DCR":
        split, axes = (blocksize, blocksize, channels), (0, 3, 4, 1, 5, 2)
    else:
        split, axes = (channels, blocksize, blocksize), (0, 1, 4, 2, 5, 3)
    return emitter.reshape(emitter.reshape(x, (batch, *split, *x.sizes[2:])).permuted(axes), sizes)


@lowers("SpaceToDepth", types=MOVABLE)
def space_to_depth(
    emitter: Emitter, x: Tensor, *, node: Node, blocksize: int, mode: str = "DCR"
) -> Tensor:
    _, _, height, width = sizes = node.output.fixed_shape
    blocks = emitter.reshape(x, (*x.sizes[:2], height, blocksize, width, blocksize))
    axes = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return emitter.reshape(blocks.permuted(axes), sizes)


@lowers("Concat", types=MOVABLE, since=4)
def concat(emitter: Emitter, *inputs: Tensor, node: Node, axis: int) -> Tensor:
    parts = tuple(tensor for tensor in inputs if tensor.count)
    if len(parts) == 1:
        return parts[0]
    leader = max(parts, key=lambda tensor: tensor.count)
    output = emitter.new(leader.dtype, node.output.fixed_shape, leader.order)
    return emitter.emit(dml.Join(parts, output, axis % leader.rank))


@lowers("Split", types=MOVABLE, since=13)
def split(
    emitter: Emitter, x: Tensor, *_: Tensor | None, node: Node, axis: int
) -> list[Tensor | None]:
    axis, start = axis % x.rank, 0
    parts: list[Tensor | None] = []
    for value in node.outputs:
        part = range(start, start := start + value.fixed_shape[axis])
        parts.append(emitter.slice(x, {axis: part}) if part else None)
    return parts


@lowers("Slice", types=MOVABLE, since=10)
def slice_(emitter: Emitter, x: Tensor, *_: Tensor | None, node: Node) -> Tensor:
    ranges = {}
    for part in axis_slices(Inference(node, None)):
        assert isinstance(part.start, int) and isinstance(part.length, int)
        ranges[part.axis] = range(part.start, part.start + part.length * part.step, part.step)
    return emitter.slice(x, ranges)


@lowers("Pad", types=MOVABLE, since=11)
def pad(
    emitter: Emitter,
    x: Tensor,
    _pads: Tensor,
    value: Tensor | None = None,
    _axes: Tensor | None = None,
    *,
    node: Node,
    mode: str,
) -> Tensor:
    amounts = np.array(pad_amounts(node), int).reshape(-1, 2)
    fill = x.dtype.type(value.array().item() if value and value.count else 0)
    cuts = enumerate(np.maximum(-amounts, 0).tolist())
    kept = {axis: range(before, x.sizes[axis] - after) for axis, (before, after) in cuts}
    if mode == "constant" and not all(kept.values()):
        return constant(fill).broadcast(node.output.fixed_shape)
    x, added = emitter.slice(x, kept), np.maximum(amounts, 0)
    if not added.any():
        return x
    if mode == "wrap":
        for axis in np.flatnonzero(added.any(1)).tolist():
            indices = np.pad(np.arange(x.sizes[axis]), added[axis], "wrap")
            x = emitter.gather(x, constant(indices, INT32), axis)
        return x
    if mode not in _PADDING_MODES:
        raise Unsupported(f"the mode {mode!r} is not known")
    output = emitter.new(x.dtype, node.output.fixed_shape, x.order)
    before, after = map(tuple, added.T.tolist())
    return emitter.emit(dml.Padding1(x, output, _PADDING_MODES[mode], fill, before, after))


@lowers("Trilu", types=MOVABLE)
def trilu(emitter: Emitter, x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    rows, columns = x.sizes[-2:]
    diagonal = np.clip(k.array().item() if k else 0, -rows, columns)
    is_kept = emitter.map(
        dml.ElementWiseLogicalGreaterThanOrEqual
        if upper
        else dml.ElementWiseLogicalLessThanOrEqual,
        constant(np.arange(columns), INT32),
        constant(np.arange(rows)[:, None] + diagonal, INT32),
        dtype=UINT8,
    )
    return emitter.map(dml.ElementWiseIf, is_kept, x, constant(0, x.dtype), dtype=x.dtype)


@lowers("EyeLike", types=MOVABLE)
def eye_like(emitter: Emitter, x: Tensor, *, node: Node, k: int) -> Tensor:
    rows, columns = x.sizes
    ones = np.arange(rows)[:, None] + np.clip(k, -rows, columns)
    operands = constant(np.arange(columns), INT32), constant(ones, INT32)
    is_one = emitter.map(dml.ElementWiseLogicalEquals, *operands, dtype=UINT8)
    return emitter.cast(is_one, device_dtype(node.output.dtype))

"""Shape rules for ops that make, move or select elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import zip_longest

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.dims import (
    Dim,
    Shape,
    ceil_div,
    max_dim,
    min_dim,
    nonzero_or,
    product,
    provably_at_least,
)
from ort_core.graph.nodes import Node, Value
from ort_core.graph.types import Array, TensorType, ValueType
from ort_core.shapes.inference import (
    INT64,
    Inference,
    distinct_axes,
    fixed_integers,
    is_known,
    normal_axes,
    normal_axis,
    shape_rules,
    with_dim,
)

_ENDLESS = 1 << 62
_PROBABLY_ENDLESS = 1 << 24

_MAX_FREE_LENGTHS = 64  # of a Concat's operands


@shape_rules.register("Identity")
def identity(_: Inference, x: Value) -> ValueType:
    return x.type


@shape_rules.register("Shape")
def shape_of(_: Inference, x: Value, *, start: int = 0, end: int | None = None) -> TensorType:
    return TensorType(INT64, (len(x.shape[start:end]),))


@shape_rules.register("Size")
def size_of(_: Inference, x: Value) -> TensorType:
    return TensorType(INT64, ())


@shape_rules.register("Reshape", since=5)
def reshape(infer: Inference, x: Value, shape: Value, *, allowzero: int = 0) -> Shape:
    wanted = list(shape.integers)
    if wanted.count(-1) > 1 or any(isinstance(dim, int) and dim < -1 for dim in wanted):
        raise ValueError(f"{wanted} is not a valid shape")
    for axis, dim in enumerate(wanted):
        if dim == -1:
            continue
        if not infer.likely_at_least(dim, 0):
            raise Unsupported("a size may be -1")
        if dim == 0 and not allowzero and axis >= x.rank:
            raise ValueError(f"{wanted} copies axis {axis} of an input of rank {x.rank}")
        may_copy = not allowzero and axis < x.rank and dim != x.shape[axis]
        if may_copy and not infer.likely_at_least(dim, 1):
            wanted[axis] = nonzero_or(dim, x.shape[axis])
    size = product(x.shape)
    if -1 in wanted:
        rest, source = [dim for dim in wanted if dim != -1], list(x.shape)
        for dim in list(rest):  # cancelled first, so that an axis of size 0 does no harm
            if dim in source:
                source.remove(dim)
                rest.remove(dim)
        wanted[wanted.index(-1)] = product(source) // product(rest)
    infer.equal(size, product(wanted), "the element counts before and after reshaping")
    return tuple(wanted)


@shape_rules.register("Flatten")
def flatten(_: Inference, x: Value, *, axis: int) -> Shape:
    axis = axis if axis == x.rank else normal_axis(axis, x.rank)
    return product(x.shape[:axis]), product(x.shape[axis:])


@shape_rules.register("Squeeze", since=13)
def squeeze(infer: Inference, x: Value, axes: Value | None = None) -> Shape:
    dropped = distinct_axes(fixed_integers(axes), x.rank)
    if not dropped:
        return tuple(dim for dim in x.fixed_shape if dim != 1)
    for axis in dropped:
        infer.equal(x.shape[axis], 1, "the size of a squeezed axis and 1")
    return tuple(dim for axis, dim in enumerate(x.shape) if axis not in dropped)


@shape_rules.register("Unsqueeze", since=13)
def unsqueeze(_: Inference, x: Value, axes: Value) -> Shape:
    rank = x.rank + axes.array.size
    added, sizes = normal_axes(fixed_integers(axes), rank), iter(x.shape)
    return tuple(1 if axis in added else next(sizes) for axis in range(rank))


def permutation(node: Node) -> list[int]:
    """The `perm` of a Transpose, whose default reverses the axes."""
    rank = node.input(0).rank
    perm = normal_axes(node.attributes.get("perm") or range(rank)[::-1], rank)
    if len(perm) != rank:
        raise ValueError(f"perm {perm} does not fit rank {rank}")
    return perm


@shape_rules.register("Transpose")
def transpose(infer: Inference, x: Value) -> Shape:
    return tuple(x.shape[axis] for axis in permutation(infer.node))


def adds_nothing(shape: Shape, axis: int) -> bool:
    """Whether Concat passes over an operand. PyTorch writes an empty vector at any rank."""
    return shape == (0,) or (-len(shape) <= axis < len(shape) and shape[axis] == 0)


@shape_rules.register("Concat", since=4)
def concat(infer: Inference, first: Value, *others: Value, axis: int) -> Shape:
    axis, shape = normal_axis(axis, first.rank), first.shape
    joined = {dim for other in others for dim in other.shape[axis : axis + 1]}
    if sum(not isinstance(dim, int) for dim in joined) > _MAX_FREE_LENGTHS:
        raise Unsupported("following the sum of so many sizes takes too long")
    for other in others:
        if other.rank != first.rank or other.dtype != first.dtype:
            raise ValueError(f"it joins {first.type} and {other.type}")
        lengths = shape[axis], other.shape[axis]
        shape = tuple(
            a + b
            if index == axis
            else infer.equal_unless_empty(a, b, lengths, f"the sizes along axis {index}")
            for index, (a, b) in enumerate(zip(shape, other.shape, strict=True))
        )
    return shape


@shape_rules.register("Split", since=13)
def split(infer: Inference, x: Value, sizes: Value | None = None, *, axis: int) -> list[Shape]:
    axis = normal_axis(axis, x.rank)
    total, count = x.shape[axis], infer.node.attributes.get("num_outputs", len(infer.node.outputs))
    if sizes is not None and not is_known(sizes):
        parts = [infer.fresh() for _ in infer.node.outputs]
    elif count < len(infer.node.outputs) or not count:
        raise ValueError(f"it makes {count} parts for {len(infer.node.outputs)} outputs")
    elif sizes is not None and sizes.integers:
        parts = list(sizes.integers)
        infer.equal(sum(parts), total, "the sum of the parts and the axis")
    else:
        share = ceil_div(total, count)
        parts = [*[share] * (count - 1), total - share * (count - 1)]
    return [with_dim(x.shape, axis, part) for part in parts]


def _check_image(x: Value, blocksize: int) -> None:
    if x.rank != 4 or blocksize < 1:
        raise ValueError(f"it needs rank 4 and a positive blocksize, not {x.rank} and {blocksize}")


@shape_rules.register("DepthToSpace")
def depth_to_space(infer: Inference, x: Value, *, blocksize: int) -> Shape:
    _check_image(x, blocksize)
    batch, depth, height, width = x.shape
    infer.equal(depth % blocksize**2, 0, "the channels that are left over and 0")
    return batch, depth // blocksize**2, height * blocksize, width * blocksize


@shape_rules.register("SpaceToDepth")
def space_to_depth(infer: Inference, x: Value, *, blocksize: int) -> Shape:
    _check_image(x, blocksize)
    for size in x.shape[2:]:
        infer.equal(size % blocksize, 0, "the rows or columns that are left over and 0")
    return x.shape[0], x.shape[1] * blocksize**2, *(size // blocksize for size in x.shape[2:])


@dataclass(frozen=True)
class AxisSlice:
    """The part of one axis that a Slice keeps. `start` is valid whenever `length` is not 0."""

    axis: int
    start: Dim
    step: int
    length: Dim


def slice_end(end: Dim, step: int) -> Dim:
    """As in onnxruntime, the largest integer of either width leaves a backward slice open too."""
    return -_ENDLESS if step < 0 and end in (2**31 - 1, 2**63 - 1) else end


def axis_slices(infer: Inference) -> list[AxisSlice]:
    node = infer.node
    x, starts, ends = node.input(0), node.input(1).integers, node.input(2).integers
    axes = normal_axes(fixed_integers(node.optional_input(3)) or range(len(starts)), x.rank)
    steps = fixed_integers(node.optional_input(4)) or [1] * len(starts)
    if 0 in steps or not len(starts) == len(ends) == len(axes) == len(steps):
        raise ValueError("starts, ends, axes and steps must have one length, and no step be 0")
    result = []
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size, backward = x.shape[axis], step < 0
        start = _clamped(infer, start, size, 0, size - backward)
        end = _clamped(infer, slice_end(end, step), size, -backward, size - backward)
        distance = start - end if backward else end - start
        if not infer.likely_at_least(distance, 0):
            distance = max_dim(distance, 0)
        result.append(AxisSlice(axis, start, step, ceil_div(distance, abs(step))))
    return result


def _clamped(infer: Inference, index: Dim, size: Dim, low: Dim, high: Dim) -> Dim:
    if isinstance(index, int):
        is_endless = abs(index) >= _PROBABLY_ENDLESS and infer.likely_at_least(abs(index) - 1, size)
        if abs(index) >= _ENDLESS or is_endless:
            return high if index > 0 else min_dim(low, high)
    if provably_at_least(-1, index):
        index += size
        return index if infer.likely_at_least(index, low) else min_dim(max_dim(index, low), high)
    if not infer.likely_at_least(index, 0):
        raise Unsupported("the sign of a bound is not known")
    is_inside = (not isinstance(index, int) or index <= 1) and infer.likely_at_least(high, index)
    return index if is_inside else min_dim(index, high)


@shape_rules.register("Slice", since=10)
def slice_(infer: Inference, x: Value, starts: Value, *_: Value | None) -> Shape:
    shape = x.shape
    try:
        lengths = {part.axis: part.length for part in axis_slices(infer)}
    except Unsupported:
        axes = fixed_integers(infer.node.optional_input(3)) or range(starts.fixed_shape[0])
        lengths = {axis: infer.fresh() for axis in normal_axes(axes, x.rank)}
    return tuple(lengths.get(axis, dim) for axis, dim in enumerate(shape))


@shape_rules.register("Expand")
def expand(infer: Inference, x: Value, shape: Value) -> Shape:
    if is_known(shape):
        return infer.broadcast(x.shape, shape.integers)
    pairs = zip_longest(reversed(x.shape), infer.sizes(shape))
    return tuple(
        dim if size is None or (dim is not None and provably_at_least(dim, 2)) else size
        for dim, size in pairs
    )[::-1]


@shape_rules.register("Tile", since=6)
def tile(_: Inference, x: Value, repeats: Value) -> Shape:
    return tuple(dim * count for dim, count in zip(x.shape, repeats.integers, strict=True))


@shape_rules.register("ConstantOfShape")
def constant_of_shape(infer: Inference, shape: Value, *, value: Array | None = None) -> TensorType:
    return TensorType(np.dtype(np.float32) if value is None else value.dtype, infer.sizes(shape))


@shape_rules.register("Range")
def range_(infer: Inference, start: Value, limit: Value, delta: Value) -> Shape:
    if start.dtype.kind != "i":
        raise Unsupported("only integer ranges have a symbolic length")
    (first,), (last,), (step,) = start.integers, limit.integers, fixed_integers(delta)
    if step == 0:
        raise ValueError("its step is 0")
    distance = last - first if step > 0 else first - last
    if not infer.likely_at_least(distance, 0):
        distance = max_dim(distance, 0)
    return (ceil_div(distance, abs(step)),)


def pad_amounts(node: Node) -> list[tuple[Dim, Dim]]:
    """What a Pad adds before and after each axis."""
    rank, pads = node.input(0).rank, node.input(1).integers
    axes = normal_axes(fixed_integers(node.optional_input(3)) or range(rank), rank)
    if len(pads) != 2 * len(axes):
        raise ValueError(f"it has {len(pads)} pads for {len(axes)} axes")
    amounts = {axis: (pads[i], pads[i + len(axes)]) for i, axis in enumerate(axes)}
    return [amounts.get(axis, (0, 0)) for axis in range(rank)]


@shape_rules.register("Pad", since=11)
def pad(infer: Inference, x: Value, *_: Value | None) -> Shape:
    return tuple(dim + a + b for dim, (a, b) in zip(x.shape, pad_amounts(infer.node), strict=True))


def scaled_size(size: Dim, scale: float) -> Dim:
    """The length of an axis after Resize or Upsample. The product is taken in float32."""
    ratio = Fraction(float(scale)) if 0 < scale < np.inf else None
    if ratio is None:
        raise ValueError(f"the scale {scale} is not a positive number")
    if ratio.denominator <= 1024:
        return size * ratio.numerator // ratio.denominator
    if not isinstance(size, int):
        raise Unsupported("the scale is not a simple fraction")
    return int(np.float32(scale) * np.float32(size))


def _scaled_or_fresh(infer: Inference, size: Dim, scale: float) -> Dim:
    try:
        return scaled_size(size, scale)
    except Unsupported:
        return infer.fresh()


def fitted_sizes(
    lengths: Sequence[int], wanted: Sequence[int], policy: str
) -> tuple[list[int], float]:
    """The sizes and the one scale of a Resize that keeps its aspect ratio."""
    if policy not in ("not_larger", "not_smaller"):
        raise ValueError(f"{policy!r} is not a keep_aspect_ratio_policy")
    ratios = [size / n if n else 1.0 for size, n in zip(wanted, lengths, strict=True)]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [int(scale * n + 0.5) for n in lengths], scale


@shape_rules.register("Resize", since=11)
def resize(
    infer: Inference,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    axes: tuple[int, ...] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Shape:
    chosen = normal_axes(axes or range(x.rank), x.rank)
    lengths: Sequence[Dim]
    if sizes is not None and sizes.fixed_shape != (0,):
        fixed = [dim for axis in chosen if isinstance(dim := x.shape[axis], int)]
        if keep_aspect_ratio_policy == "stretch":
            lengths = infer.sizes(sizes)
        elif sizes.constant is not None and len(fixed) == len(chosen):
            lengths, _ = fitted_sizes(fixed, fixed_integers(sizes), keep_aspect_ratio_policy)
        else:
            lengths = [infer.fresh() for _ in chosen]
    elif scales is None or scales.constant is None:
        lengths = [infer.fresh() for _ in chosen]
    else:
        pairs = zip(chosen, scales.array.tolist(), strict=True)
        lengths = [_scaled_or_fresh(infer, x.shape[axis], scale) for axis, scale in pairs]
    resized = dict(zip(chosen, lengths, strict=True))
    return tuple(resized.get(axis, dim) for axis, dim in enumerate(x.shape))

"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from ort_core.provider import Array, Node, Unsupported
from ort_core.provider.qdq import Quantization
from ort_core.provider.shapes import Window, windows
from ort_qnn.builders.convolution import convolved
from ort_qnn.builders.images import Axes, as_image, from_image, widened
from ort_qnn.builders.indexing import take, take_or_zero
from ort_qnn.builders.reductions import reduced
from ort_qnn.builders.registry import ops
from ort_qnn.network.dtypes import INT32, LARGEST, SMALLEST_NORMAL
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Parameter, Tensor

_FULL_WEIGHT = 127  # with small integers for weights, the HTP's 16-bit sums lose their low bits


def _pool(g: Emitter, op_type: str, x: Tensor, axes: Axes, **parameters: Parameter) -> Tensor:
    """What `ceil_mode` adds becomes padding."""
    if any(axis.dilation > 1 for axis in axes):
        raise Unsupported("QNN's pooling has no dilation")
    if op_type == "PoolMax" and any(axis.kernel > 5 and axis.stride == 2 for axis in axes):
        # The HTP misses elements of these windows. All are taken, and then every other one.
        counts = ((a, a.size + a.before + _end(a) - a.kernel + 1) for a in axes)
        dense = [replace(axis, stride=1, output=count) for axis, count in counts]
        kept = {i: range(0, a.output * a.stride, a.stride) for i, a in enumerate(axes, 1)}
        return g.slice(_pool(g, op_type, x, dense), kept)
    # The HTP crashes on a window of one element with a stride, which is only a slice.
    x = g.slice(x, {i: range(0, a.size, a.stride) for i, a in enumerate(axes, 1) if a.kernel == 1})
    pads = [(axis.before, _end(axis)) for axis in axes]
    return (g.move if "Max" in op_type else g.compute)(
        f"{op_type}{len(axes)}d",
        [x],
        (x.shape[0], *(axis.output for axis in axes), x.shape[-1]),
        filter_size=[axis.kernel for axis in axes],
        stride=[axis.stride if axis.kernel > 1 else 1 for axis in axes],
        pad_amount=np.array(pads, np.uint32),
        **parameters,
    )


def _end(axis: Window[int]) -> int:
    """The padding at the end, or as much as the last window needs."""
    return max((axis.output - 1) * axis.stride + axis.span - axis.size - axis.before, axis.after)


@ops.lowering("MaxPool")
def max_pool(g: Emitter, x: Tensor, *, kernel_shape: Sequence[int], node: Node) -> Tensor:
    x, axes = _edge_padded(g, x, windows(x.shape[2:], kernel_shape, node.attributes))
    axes = widened(axes)
    image = as_image(g, x, axes)
    if len(axes) < 3:
        return from_image(g, _pool(g, "PoolMax", image, axes), x.rank)
    # The HTP has no PoolMax3d, but a maximum can be taken slice by slice and then across slices.
    batch, depth, *plane = image.shape
    slices = _pool(g, "PoolMax", g.reshape(image, (batch * depth, *plane)), axes[1:])
    lines = g.reshape(slices, (batch, depth, slices.size // (batch * depth * plane[-1]), plane[-1]))
    width = lines.shape[2]
    y = _pool(g, "PoolMax", lines, [axes[0], Window(width, 1, 1, 1, 0, 0, width)])
    return g.channels_first(g.reshape(y, (batch, axes[0].output, *slices.shape[1:])))


def _edge_padded(g: Emitter, x: Tensor, axes: Axes) -> tuple[Tensor, Axes]:
    """In float the HTP shifts a strided window of even size if there is padding before it.

    Copies of the first element take the padding's place. They change no maximum.
    """
    plain = list(axes)
    for index, axis in enumerate(axes):
        if x.encoding is None and axis.before and axis.stride > 1 and axis.kernel % 2 == 0:
            edged = np.pad(np.arange(axis.size, dtype=INT32), (axis.before, 0), "edge")
            x = take(g, x, Tensor.of(edged), 2 + index)
            plain[index] = replace(axis, size=len(edged), before=0)
    return x, plain


@ops.lowering("AveragePool")
def average_pool(
    g: Emitter, x: Tensor, *, kernel_shape: Sequence[int], count_include_pad: int = 0, node: Node
) -> Tensor:
    """As a convolution: with most kinds of padding, the HTP's own op gives wrong numbers."""
    axes = windows(x.shape[2:], kernel_shape, node.attributes)
    if all(axis.kernel == axis.size and axis.before == axis.after == 0 for axis in axes):
        return global_pool(g, x, node=node)
    shares = reduce(np.multiply.outer, [_counted_share(axis, count_include_pad) for axis in axes])
    # In an image of one channel the HTP always counts the padding.
    is_planar = len(axes) == 2 and min(*kernel_shape, x.shape[1]) > 1
    if x.encoding and shares.min() < 1 and is_planar and all(map(_is_same_padding, axes)):
        y = _pool(
            g, "PoolAvg", as_image(g, x, axes), axes, count_pad_for_edges=bool(count_include_pad)
        )
        return from_image(g, y, x.rank)
    y = _window_means(g, x, axes)
    return g.binary("Multiply", y, g.constant(1 / shares, y)) if shares.min() < 1 else y


def _window_means(g: Emitter, x: Tensor, axes: Axes) -> Tensor:
    """Padding counts."""
    kernel = [axis.kernel for axis in axes]
    step = np.array(1 / math.prod(kernel) / _FULL_WEIGHT, np.float32)
    integers = np.full((x.shape[1], 1, *kernel), _FULL_WEIGHT, np.int8)
    filters = Tensor.of(integers, Quantization(step, np.zeros((), np.int8)))
    return convolved(
        g, x, filters if x.encoding else g.dequantize(filters, x.dtype), None, x.shape[1], axes
    )


@ops.lowering("LpPool", since=2)
def lp_pool(g: Emitter, x: Tensor, *, kernel_shape: Sequence[int], p: int, node: Node) -> Tensor:
    """In units for which the largest power in each channel is 2 ** 14."""
    if p not in (1, 2):
        raise Unsupported("a higher power than 2 would lose small windows in 16-bit floats")
    axes, sizes = windows(x.shape[2:], kernel_shape, node.attributes), g.unary("Abs", x)
    if p == 1:
        return g.binary("Multiply", _window_means(g, sizes, axes), math.prod(kernel_shape))
    unit = g.binary("Multiply", reduced(g, "ReduceMax", sizes, range(2, x.rank)), 2**-7)
    unit = g.clipped(unit, SMALLEST_NORMAL, LARGEST)
    ratios = g.binary("Divide", x, unit)
    roots = g.unary("SquareRoot", _window_means(g, g.binary("Multiply", ratios, ratios), axes))
    return g.binary("Multiply", g.binary("Multiply", roots, math.prod(kernel_shape) ** 0.5), unit)


@ops.lowering("MaxRoiPool")
def max_roi_pool(
    g: Emitter, x: Tensor, regions: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Tensor:
    """Each bin's pixels are gathered, the last ones several times. The regions are constant."""
    batch, channels, height, width = x.shape
    boxes = regions.array.astype(np.float32)
    images, scaled = boxes[:, 0].astype(int), boxes[:, 1:].T * spatial_scale
    if not np.all((images >= 0) & (images < batch)):
        raise Unsupported(f"a region's image is out of range for a batch of {batch}")
    left, top, right, bottom = np.trunc(scaled + np.copysign(0.5, scaled))
    rows = _bins(top, bottom, pooled_shape[0], height)[:, :, None, :, None]
    columns = _bins(left, right, pooled_shape[1], width)[:, None, :, None, :]
    positions = (images.reshape(-1, 1, 1, 1, 1) * height + rows) * width + columns
    positions[(rows < 0) | (columns < 0)] = -1
    pixels = g.reshape(g.channels_last(x), (x.size // channels, channels))
    shape = (math.prod(positions.shape[:3]), math.prod(positions.shape[3:]), channels)
    y = reduced(g, "ReduceMax", g.reshape(take_or_zero(g, pixels, positions, 0), shape), [1])
    return g.channels_first(g.reshape(y, (*positions.shape[:3], channels)))


def _bins(first: Array, last: Array, count: int, size: int) -> Array:
    """The indices in each region's bins along an axis. An empty bin has -1."""
    steps = (np.maximum(last - first + 1, 1) / count).astype(np.float32)
    edges = np.arange(count + 1, dtype=np.float32) * steps[:, None]
    starts, ends = (
        (first[:, None] + side).clip(0, size).astype(int)[..., None]
        for side in (np.floor(edges[:, :-1]), np.ceil(edges[:, 1:]))
    )
    indices = np.minimum(starts + np.arange((ends - starts).max(initial=1)), ends - 1)
    return np.where(starts < ends, indices, -1)


def _is_same_padding(axis: Window[int]) -> bool:
    """The one kind of padding that the HTP's average gets right, with a stride of 1 or 2."""
    total = max((axis.output - 1) * axis.stride + axis.kernel - axis.size, 0)
    fits = axis.output == -(-axis.size // axis.stride) and (axis.size > axis.kernel or not total)
    is_centred = (axis.before, axis.after) == (total // 2, total - total // 2)
    return fits and is_centred and axis.stride < 3


def _counted_share(axis: Window[int], counts_pads: int) -> Array:
    """How much of each window counts towards its average."""
    low, high = (-axis.before, axis.size + axis.after) if counts_pads else (0, axis.size)
    starts = np.arange(axis.output) * axis.stride - axis.before
    taps = starts[:, None] + np.arange(axis.kernel) * axis.dilation
    counts: Array = ((low <= taps) & (taps < high)).sum(1)
    return np.maximum(counts, 1) / axis.kernel


@ops.lowering("GlobalAveragePool", "GlobalMaxPool")
def global_pool(g: Emitter, x: Tensor, *, node: Node) -> Tensor:
    x = g.channels_last(x)
    op_type = "ReduceMax" if node.op_type == "GlobalMaxPool" else "ReduceMean"
    return g.channels_first(reduced(g, op_type, x, range(1, x.rank - 1)))

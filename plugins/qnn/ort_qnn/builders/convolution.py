"""Convolution and pooling. QNN wants channels last, and at least two spatial axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from ort_core.provider import Array, Node, Unsupported
from ort_core.provider.qdq import Quantization
from ort_core.provider.shapes import Window, transposed_windows, windows
from ort_qnn.builders.indexing import take
from ort_qnn.builders.padding import padded
from ort_qnn.builders.quantization import as_weights, bias_for
from ort_qnn.builders.reductions import global_pool
from ort_qnn.builders.registry import ops
from ort_qnn.network.emitter import INT32, Emitter
from ort_qnn.network.ops import Parameter, Tensor

_Axes = Sequence[Window[int]]
_FEW_CHANNELS = 4
_UNIT_AXIS = Window(1, 1, 1, 1, 0, 0, 1)


def _widened(axes: _Axes) -> _Axes:
    if len(axes) > 3:
        raise Unsupported("QNN takes at most three spatial axes")
    return [_UNIT_AXIS, *axes] if len(axes) == 1 else axes


def _image(g: Emitter, x: Tensor, axes: _Axes) -> Tensor:
    return g.reshape(g.channels_last(x), (x.shape[0], *(axis.size for axis in axes), x.shape[1]))


def _restored(g: Emitter, y: Tensor, rank: int) -> Tensor:
    return g.channels_first(g.reshape(y, (y.shape[0], *y.shape[1 - rank :])))


def _pads(axes: _Axes) -> Array:
    return np.array([(axis.before, axis.after) for axis in axes], np.uint32)


def _filters(g: Emitter, w: Tensor, axes: _Axes, inputs: int, outputs: int) -> Tensor:
    w = g.transpose(w, (*range(2, w.rank), inputs, outputs))
    return g.reshape(w, (*(axis.kernel for axis in axes), *w.shape[-2:]))


@ops.lowering("Conv")
def conv(
    g: Emitter, x: Tensor, w: Tensor, b: Tensor | None = None, *, group: int, node: Node
) -> Tensor:
    return _convolved(g, x, w, b, group, windows(x.shape[2:], w.shape[2:], node.attributes))


def _trimmed(g: Emitter, x: Tensor, axes: _Axes) -> tuple[Tensor, _Axes]:
    """The HTP can give wrong numbers for padding or a stride that no window makes use of."""
    plain = list(axes)
    for index, axis in enumerate(axes):
        reach = (axis.output - 1) * axis.stride + axis.span - axis.before
        plain[index] = axis = replace(axis, after=max(reach - axis.size, 0))
        if axis.output == 1 < axis.stride and reach > 0:
            plain[index] = replace(axis, size=min(reach, axis.size), stride=1)
            x = g.slice(x, {2 + index: range(plain[index].size)})
    return x, plain


def _safely_grouped(x: Tensor, w: Tensor, group: int) -> tuple[Tensor, int]:
    """Quantized filters in a form that the HTP gets right.

    It does not with a few channels in groups, or with one scale for all groups of 16-bit inputs.
    """
    if w.data is None or w.encoding is None or w.encoding.zero_point.any():
        return w, group
    encoding, (outputs, inputs, *kernel) = w.encoding, w.shape
    if encoding.axis is None and w.dtype == np.int8:
        encoding = Quantization(np.full(outputs, encoding.scale), np.zeros(outputs, w.dtype), 0)
    if x.shape[1] > _FEW_CHANNELS or encoding.axis:
        return Tensor.of(w.data, encoding), group
    dense = np.zeros((outputs, group, inputs, *kernel), w.dtype)
    dense[np.arange(outputs), np.arange(outputs) * group // outputs] = w.data
    return Tensor.of(dense.reshape(outputs, -1, *kernel), encoding), 1


def _convolved(
    g: Emitter, x: Tensor, w: Tensor, b: Tensor | None, group: int, axes: _Axes
) -> Tensor:
    x, axes = _trimmed(g, x, axes)
    if x.encoding and group > 1:
        w, group = _safely_grouped(x, w, group)
    axes, w = _widened(axes), as_weights(g, w)
    operands = [
        _image(g, x, axes),
        _filters(g, w, axes, 1, 0),
        *([bias_for(g, x, w, b)] if b else []),
    ]
    parameters: dict[str, Parameter] = {
        "stride": [axis.stride for axis in axes],
        "dilation": [axis.dilation for axis in axes],
        "pad_amount": _pads(axes),
    }
    shape = (x.shape[0], *(axis.output for axis in axes), w.shape[0])
    if len(axes) == 2 and 1 < group == x.shape[1] == w.shape[0]:
        return _restored(g, g.compute("DepthWiseConv2d", operands, shape, **parameters), x.rank)
    y = g.compute(f"Conv{len(axes)}d", operands, shape, group=group, **parameters)
    return _restored(g, y, x.rank)


@ops.lowering("ConvTranspose")
def conv_transpose(
    g: Emitter,
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    group: int,
    node: Node,
    backend: str,
) -> Tensor:
    axes: _Axes = transposed_windows(x.shape[2:], w.shape[2:], node.attributes)
    overruns = any(a.output + a.before > (a.size - 1) * a.stride + a.span for a in axes)
    is_plain = len(axes) < 3 and all(axis.dilation == 1 for axis in axes)
    if overruns or not is_plain or (group > 1 and backend == "cpu"):
        return _spread_and_convolved(g, x, w, b, group, axes)
    axes, w = _widened(axes), as_weights(g, w)
    y = g.compute(
        "TransposeConv2d",
        [_image(g, x, axes), _filters(g, w, axes, 0, 1), *([bias_for(g, x, w, b)] if b else [])],
        (x.shape[0], *(axis.output for axis in axes), w.shape[1] * group),
        stride=[axis.stride for axis in axes],
        pad_amount=_pads(axes),
        output_padding=[
            a.output + a.before + a.after - (a.size - 1) * a.stride - a.kernel for a in axes
        ],
        group=group,
    )
    return _restored(g, y, x.rank)


def _spread_and_convolved(
    g: Emitter, x: Tensor, w: Tensor, b: Tensor | None, group: int, axes: _Axes
) -> Tensor:
    """A transposed convolution as a plain one, over an input with zeros between its elements.

    QNN's own has no dilation. On the HTP it gives wrong numbers in three dimensions, and for
    outputs that no input reaches at the far end. The CPU back end crashes on groups.
    """
    for index, axis in enumerate(axes, 2):
        places = np.arange(axis.output + axis.span - 1) - (axis.span - 1 - axis.before)
        sources, between = np.divmod(places, axis.stride)
        sources[(between > 0) | (sources < 0) | (sources >= axis.size)] = axis.size
        x = padded(g, x, [(0, int(other == index)) for other in range(x.rank)])
        x = take(g, x, Tensor.of(sources.astype(INT32)), index)
    inputs, outputs, *kernel = w.shape
    w = g.move_axis(g.reshape(w, (group, inputs // group, outputs, math.prod(kernel))), 1, 2)
    w = g.slice(w, {3: range(w.shape[3])[::-1]})
    w = g.reshape(w, (group * outputs, inputs // group, *kernel))
    dilations = {"dilations": [axis.dilation for axis in axes]}
    return _convolved(g, x, w, b, group, windows(x.shape[2:], kernel, dilations))


def _pool(g: Emitter, op_type: str, x: Tensor, axes: _Axes, **parameters: Parameter) -> Tensor:
    """What `ceil_mode` adds becomes padding."""
    if any(axis.dilation > 1 for axis in axes):
        raise Unsupported("QNN's pooling has no dilation")
    # The HTP crashes on a window of one element with a stride, which is only a slice.
    x = g.slice(x, {i: range(0, a.size, a.stride) for i, a in enumerate(axes, 1) if a.kernel == 1})
    pads = [(axis.before, axis.after + _overhang(axis)) for axis in axes]
    return (g.move if "Max" in op_type else g.compute)(
        f"{op_type}{len(axes)}d",
        [x],
        (x.shape[0], *(axis.output for axis in axes), x.shape[-1]),
        filter_size=[axis.kernel for axis in axes],
        stride=[axis.stride if axis.kernel > 1 else 1 for axis in axes],
        pad_amount=np.array(pads, np.uint32),
        **parameters,
    )


def _overhang(axis: Window[int]) -> int:
    """How far the last window reaches past the padding."""
    return max(
        (axis.output - 1) * axis.stride + axis.span - axis.size - axis.before - axis.after, 0
    )


@ops.lowering("MaxPool")
def max_pool(g: Emitter, x: Tensor, *, kernel_shape: Sequence[int], node: Node) -> Tensor:
    axes = _widened(windows(x.shape[2:], kernel_shape, node.attributes))
    image = _image(g, x, axes)
    if len(axes) < 3:
        return _restored(g, _pool(g, "PoolMax", image, axes), x.rank)
    # The HTP has no PoolMax3d, but a maximum can be taken slice by slice and then across slices.
    batch, depth, *plane = image.shape
    slices = _pool(g, "PoolMax", g.reshape(image, (batch * depth, *plane)), axes[1:])
    lines = g.reshape(slices, (batch, depth, slices.size // (batch * depth * plane[-1]), plane[-1]))
    width = lines.shape[2]
    y = _pool(g, "PoolMax", lines, [axes[0], Window(width, 1, 1, 1, 0, 0, width)])
    return g.channels_first(g.reshape(y, (batch, axes[0].output, *slices.shape[1:])))


@ops.lowering("AveragePool")
def average_pool(
    g: Emitter, x: Tensor, *, kernel_shape: Sequence[int], count_include_pad: int = 0, node: Node
) -> Tensor:
    """As a convolution: with most kinds of padding, the HTP's own op gives wrong numbers."""
    axes = windows(x.shape[2:], kernel_shape, node.attributes)
    if all(axis.kernel == axis.size and axis.before == axis.after == 0 for axis in axes):
        return global_pool(g, x, node=node)
    shares = reduce(np.multiply.outer, [_counted_share(axis, count_include_pad) for axis in axes])
    if x.encoding and shares.min() < 1 and len(axes) == 2 and all(map(_is_same_padding, axes)):
        y = _pool(
            g, "PoolAvg", _image(g, x, axes), axes, count_pad_for_edges=bool(count_include_pad)
        )
        return _restored(g, y, x.rank)
    weight = Quantization(np.array(1 / math.prod(kernel_shape), np.float32), np.zeros((), np.int8))
    filters = Tensor.of(np.ones((x.shape[1], 1, *kernel_shape), np.int8), weight)
    y = _convolved(
        g, x, filters if x.encoding else g.dequantize(filters, x.dtype), None, x.shape[1], axes
    )
    return g.binary("Multiply", y, g.constant(1 / shares, y)) if shares.min() < 1 else y


def _is_same_padding(axis: Window[int]) -> bool:
    """The one kind of padding that the HTP's average gets right."""
    total = max((axis.output - 1) * axis.stride + axis.kernel - axis.size, 0)
    fits = axis.output == -(-axis.size // axis.stride) and (axis.size > axis.kernel or not total)
    return fits and (axis.before, axis.after) == (total // 2, total - total // 2)


def _counted_share(axis: Window[int], counts_pads: int) -> Array:
    """How much of each window counts towards its average."""
    low, high = (-axis.before, axis.size + axis.after) if counts_pads else (0, axis.size)
    starts = np.arange(axis.output) * axis.stride - axis.before
    taps = starts[:, None] + np.arange(axis.kernel) * axis.dilation
    counts: Array = ((low <= taps) & (taps < high)).sum(1)
    return np.maximum(counts, 1) / axis.kernel

"""Convolutions."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ort_core.provider import Array, Node, Unsupported
from ort_core.provider.qdq import Quantization
from ort_core.provider.shapes import Window, transposed_windows, windows
from ort_qnn.builders.images import Axes, as_image, from_image, widened
from ort_qnn.builders.indexing import take
from ort_qnn.builders.padding import padded
from ort_qnn.builders.quantization import as_factor, bias_for
from ort_qnn.builders.registry import ops
from ort_qnn.network.dtypes import INT32
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Parameter, Tensor

_FEW_CHANNELS = 4


def _pads(axes: Axes) -> Array:
    return np.array([(axis.before, axis.after) for axis in axes], np.uint32)


def _filters(g: Emitter, w: Tensor, axes: Axes, inputs: int, outputs: int) -> Tensor:
    w = g.transpose(w, (*range(2, w.rank), inputs, outputs))
    return g.reshape(w, (*(axis.kernel for axis in axes), *w.shape[-2:]))


@ops.lowering("Conv")
def conv(
    g: Emitter, x: Tensor, w: Tensor, b: Tensor | None = None, *, group: int, node: Node
) -> Tensor:
    return convolved(g, x, w, b, group, windows(x.shape[2:], w.shape[2:], node.attributes))


def _trimmed(g: Emitter, x: Tensor, axes: Axes) -> tuple[Tensor, Axes]:
    """The HTP can give wrong numbers for padding or a stride that no window makes use of."""
    plain = list(axes)
    for index, axis in enumerate(axes):
        reach = (axis.output - 1) * axis.stride + axis.span - axis.before
        plain[index] = axis = replace(axis, after=max(reach - axis.size, 0))
        if axis.output == 1 < axis.stride and reach > 0:
            plain[index] = replace(axis, size=min(reach, axis.size), stride=1)
            x = g.slice(x, {2 + index: range(plain[index].size)})
    return x, plain


def _padded_ahead(g: Emitter, x: Tensor, axes: Axes) -> tuple[Tensor, Axes]:
    """The HTP gets a window wrong that lies wholly in the padding, and can fail in a run on a
    padded one that is less than its stride. It folds a line into 8 rows, and then looks for padding
    in the next row only. For those the padding becomes part of the input.
    """
    amounts, plain = [(0, 0)] * x.rank, list(axes)
    for index, axis in enumerate(axes):
        skips = axis.before and axis.stride > max(axis.span, 2)
        most, is_line = max(axis.before, axis.after), axis.size == math.prod(x.shape[2:])
        if skips or most >= axis.span or (is_line and most > max(axis.size // 8, 1)):
            amounts[2 + index] = axis.before, axis.after
            plain[index] = replace(
                axis, size=axis.before + axis.size + axis.after, before=0, after=0
            )
    return padded(g, x, amounts), plain


def _undilated(g: Emitter, x: Tensor, axes: Axes) -> tuple[Tensor, Axes]:
    """The HTP can get a dilated window wrong that is the only one. Its taps are picked first."""
    if any(axis.output > 1 for axis in axes) or all(axis.dilation == 1 for axis in axes):
        return x, axes
    x = padded(g, x, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)])
    taps = {2 + index: range(0, axis.span, axis.dilation) for index, axis in enumerate(axes)}
    return g.slice(x, taps), [Window(axis.kernel, axis.kernel, 1, 1, 0, 0, 1) for axis in axes]


def _subsampled(g: Emitter, x: Tensor, axes: Axes) -> tuple[Tensor, Axes]:
    """A strided window of one element is a slice. The HTP gets it right only in plain images."""
    plain = list(axes)
    for index, axis in enumerate(axes):
        if axis.kernel == 1 < axis.stride:
            x = g.slice(x, {2 + index: range(0, axis.size, axis.stride)})
            plain[index] = replace(axis, size=axis.output, stride=1)
    return x, plain


def _safely_grouped(x: Tensor, w: Tensor, group: int) -> tuple[Tensor, int]:
    """Quantized filters in a form that the HTP gets right.

    It does not with a few channels in groups, or with one scale for all groups of 16-bit inputs.
    """
    if w.data is None or w.encoding is None:
        return w, group
    encoding, (outputs, inputs, *kernel) = w.encoding, w.shape
    if encoding.axis is None and w.dtype == np.int8 and not encoding.zero_point:
        encoding = Quantization(np.full(outputs, encoding.scale), np.zeros(outputs, w.dtype), 0)
    if x.shape[1] > _FEW_CHANNELS or encoding.axis:
        return Tensor.of(w.data, encoding), group
    dense = np.empty((outputs, group, inputs, *kernel), w.dtype)
    dense.T[...] = encoding.zero_point
    dense[np.arange(outputs), np.arange(outputs) * group // outputs] = w.data
    return Tensor.of(dense.reshape(outputs, -1, *kernel), encoding), 1


def _check_quantized(w: Tensor, axes: Axes, is_depthwise: bool) -> None:
    strides, is_dilated = [axis.stride for axis in axes], any(axis.dilation > 1 for axis in axes)
    if w.data is None and (is_depthwise or is_dilated):
        raise Unsupported("the HTP's quantized filters must be constant if depthwise or dilated")
    if is_dilated and w.has_16_bit_steps:
        raise Unsupported("the HTP's dilated windows go wrong with 16-bit filters")
    most = 1 if is_dilated else 2 + (min(strides) == max(strides)) if is_depthwise else math.inf
    if max(strides) > most:
        raise Unsupported("the HTP's quantized depthwise and dilated windows fail at these strides")


def convolved(g: Emitter, x: Tensor, w: Tensor, b: Tensor | None, group: int, axes: Axes) -> Tensor:
    x, axes = _trimmed(g, *_padded_ahead(g, *_undilated(g, x, axes)))
    if group > 1 or x.rank < 4 or 1 in x.shape[1:]:
        x, axes = _subsampled(g, x, axes)
    if x.encoding and group > 1:
        w, group = _safely_grouped(x, w, group)
    if [(axis.kernel, axis.stride) for axis in axes] == [(3, 4)] * 2:
        # The HTP fails on many of these. Every other window is dropped afterwards.
        denser = [
            replace(a, stride=2, output=(a.before + a.size + a.after - a.span) // 2 + 1)
            for a in axes
        ]
        y = convolved(g, x, w, b, group, denser)
        return g.slice(y, {2 + index: range(0, y.shape[2 + index], 2) for index in range(2)})
    axes, w = widened(axes), as_factor(g, w, x)
    operands = [
        as_image(g, x, axes),
        _filters(g, w, axes, 1, 0),
        *([bias_for(g, x, w, b)] if b else []),
    ]
    is_depthwise = len(axes) == 2 and 1 < group == x.shape[1] == w.shape[0]
    if x.encoding:
        _check_quantized(w, axes, is_depthwise)
    parameters: dict[str, Parameter] = {
        "stride": [axis.stride for axis in axes],
        "dilation": [axis.dilation for axis in axes],
        "pad_amount": _pads(axes),
    }
    shape = (x.shape[0], *(axis.output for axis in axes), w.shape[0])
    if is_depthwise:
        return from_image(g, g.compute("DepthWiseConv2d", operands, shape, **parameters), x.rank)
    y = g.compute(f"Conv{len(axes)}d", operands, shape, group=group, **parameters)
    return from_image(g, y, x.rank)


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
    axes: Axes = transposed_windows(x.shape[2:], w.shape[2:], node.attributes)
    overruns = any(a.output + a.before > (a.size - 1) * a.stride + a.span for a in axes)
    is_plain = len(axes) < 3 and all(axis.dilation == 1 for axis in axes)
    is_plain = is_plain and all(0 <= pad < a.kernel for a in axes for pad in (a.before, a.after))
    takes_groups = not any(map(_output_padding, axes)) and x.shape[1] > _FEW_CHANNELS
    if overruns or not is_plain or (group > 1 and (not takes_groups or backend == "cpu")):
        return _spread_and_convolved(g, x, w, b, group, axes)
    axes, w = widened(axes), as_factor(g, w, x)
    y = g.compute(
        "TransposeConv2d",
        [as_image(g, x, axes), _filters(g, w, axes, 0, 1), *([bias_for(g, x, w, b)] if b else [])],
        (x.shape[0], *(axis.output for axis in axes), w.shape[1] * group),
        stride=[axis.stride for axis in axes],
        pad_amount=_pads(axes),
        output_padding=list(map(_output_padding, axes)),
        group=group,
    )
    return from_image(g, y, x.rank)


def _output_padding(axis: Window[int]) -> int:
    return axis.output + axis.before + axis.after - (axis.size - 1) * axis.stride - axis.kernel


def _spread_and_convolved(
    g: Emitter, x: Tensor, w: Tensor, b: Tensor | None, group: int, axes: Axes
) -> Tensor:
    """A transposed convolution as a plain one, over an input with zeros between its elements.

    QNN's own has no dilation. On the HTP it gives wrong numbers in three dimensions, for a few
    channels in groups and for outputs that no input reaches at the far end, and it crashes on
    groups with output padding. The CPU back end crashes on any groups.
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
    return convolved(g, x, w, b, group, windows(x.shape[2:], kernel, dilations))

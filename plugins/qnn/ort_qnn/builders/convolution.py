"""Convolution and pooling. QNN wants channels last, and at least two spatial axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ort_core.provider import Array, Node, Unsupported
from ort_core.provider.shapes import Window, transposed_windows, windows
from ort_qnn.builders.movement import padded
from ort_qnn.builders.quantization import bias_for
from ort_qnn.builders.registry import ops
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Parameter, Tensor

_Axes = Sequence[Window[int]]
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
    axes = _widened(windows(x.shape[2:], w.shape[2:], node.attributes))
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
    g: Emitter, x: Tensor, w: Tensor, b: Tensor | None = None, *, group: int, node: Node
) -> Tensor:
    axes = _widened(transposed_windows(x.shape[2:], w.shape[2:], node.attributes))
    if any(axis.dilation > 1 for axis in axes):
        raise Unsupported("QNN's transposed convolution has no dilation")
    filters, channels = _filters(g, w, axes, 0, 1), w.shape[1] * group
    if group > 1:  # ONNX lists the groups along the inputs, and QNN along the outputs
        grouped = g.reshape(
            filters, (math.prod(w.shape[2:]), group, w.shape[0] // group, w.shape[1])
        )
        filters = g.reshape(
            g.move_axis(grouped, 1, 2), (*filters.shape[:-2], w.shape[0] // group, channels)
        )
    y = g.compute(
        f"TransposeConv{len(axes)}d",
        [_image(g, x, axes), filters, *([bias_for(g, x, w, b)] if b else [])],
        (x.shape[0], *(axis.output for axis in axes), channels),
        stride=[axis.stride for axis in axes],
        pad_amount=_pads(axes),
        output_padding=[
            a.output + a.before + a.after - (a.size - 1) * a.stride - a.kernel for a in axes
        ],
        group=group,
    )
    return _restored(g, y, x.rank)


def _pool(g: Emitter, op_type: str, x: Tensor, axes: _Axes, **parameters: Parameter) -> Tensor:
    """What `ceil_mode` adds becomes padding."""
    if any(axis.dilation > 1 for axis in axes):
        raise Unsupported("QNN's pooling has no dilation")
    pads = [(axis.before, axis.after + _overhang(axis)) for axis in axes]
    return (g.move if "Max" in op_type else g.compute)(
        f"{op_type}{len(axes)}d",
        [x],
        (x.shape[0], *(axis.output for axis in axes), x.shape[-1]),
        filter_size=[axis.kernel for axis in axes],
        stride=[axis.stride for axis in axes],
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
    axes = _widened(windows(x.shape[2:], kernel_shape, node.attributes))
    image, counts_pads = _image(g, x, axes), bool(count_include_pad)
    if counts_pads and any(map(_overhang, axes)):  # the padding counts, and the overhang does not
        image, counts_pads = padded(g, image, [(0, 0), *_pads(axes), (0, 0)]), False
        pairs = zip(image.shape[1:-1], axes, strict=True)
        axes = [replace(axis, size=size, before=0, after=0) for size, axis in pairs]
    return _restored(g, _pool(g, "PoolAvg", image, axes, count_pad_for_edges=counts_pads), x.rank)

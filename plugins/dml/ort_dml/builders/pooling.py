"""Pools, of floats and of 8-bit integers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from ort_core.provider import Array, Node, Unsupported
from ort_core.provider.shapes import Window, windows
from ort_dml import operators as dml
from ort_dml.builders.geometry import Geometry, lifted, unlifted
from ort_dml.builders.quantization import scalar
from ort_dml.builders.registry import BYTES, FLOATS, MICROSOFT, lowers
from ort_dml.checks import IndexCheck
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.tensors import INT32, INT64, UINT32, Sizes, Tensor, channels_last

WindowFields = tuple[Sizes, Sizes, Sizes, Sizes, Sizes]


def _axes(x: Tensor, attributes: Mapping[str, Any]) -> list[Window[int]]:
    """A pool without a `kernel_shape` is a global one."""
    try:
        return windows(x.sizes[2:], attributes.get("kernel_shape", x.sizes[2:]), attributes)
    except ValueError as error:
        raise Unsupported(str(error)) from None


def _overhang(axis: Window[int]) -> int:
    """How far the last window reaches past the padding, as it may with `ceil_mode`."""
    reach = (axis.output - 1) * axis.stride + axis.span
    return max(reach - axis.size - axis.before - axis.after, 0)


def _end_padding(axis: Window[int]) -> int:
    """DirectML has no `ceil_mode`, which may add a window or drop one: the padding tells."""
    reach = (axis.output - 1) * axis.stride + axis.span - axis.size - axis.before
    return axis.after if 0 <= axis.after - reach < axis.stride else max(reach, 0)


def _taps_within(axis: Window[int], low: int, high: int) -> Array:
    """For each output, how many of its taps fall on the positions from `low` up to `high`."""
    starts = np.arange(axis.output) * axis.stride - axis.before
    first, end = (np.clip(-((starts - at) // axis.dilation), 0, axis.kernel) for at in (low, high))
    return np.asarray(end - first)


def _has_empty_window(axes: list[Window[int]]) -> bool:
    """Whether one lies wholly in the padding. DirectML does not say what it gives then."""
    return not all(_taps_within(axis, 0, axis.size).all() for axis in axes)


def _pooled(emitter: Emitter, x: Tensor, axes: list[Window[int]]) -> tuple[Tensor, WindowFields]:
    """The output, and the fields that all pools have."""
    g = Geometry.of([replace(axis, after=_end_padding(axis)) for axis in axes])
    output = emitter.new(x.dtype, (*x.sizes[:2], *g.outputs), lifted(x).order)
    return output, (g.strides, g.kernel, g.before, g.after, g.dilations)


@lowers("MaxPool", types=(*FLOATS, *BYTES))
def max_pool(emitter: Emitter, x: Tensor, *, node: Node, storage_order: int = 0) -> list[Tensor]:
    axes, wants_indices = _axes(x, node.attributes), any(value.name for value in node.outputs[1:])
    if _has_empty_window(axes):
        if wants_indices:
            raise Unsupported("a window lies wholly in the padding, and so has no index")
        before, after = zip(*((a.before, _end_padding(a)) for a in axes), strict=True)
        x = emitter.padded(
            x, before, after, -math.inf if x.dtype in FLOATS else np.iinfo(x.dtype).min
        )
        pairs = zip(axes, x.sizes[2:], strict=True)
        axes = [replace(axis, size=size, before=0, after=0) for axis, size in pairs]
    output, fields = _pooled(emitter, x, axes)
    indices = emitter.new(UINT32, output.sizes, output.order) if wants_indices else None
    emitter.emit(dml.MaxPooling2(lifted(x), output, indices, *fields))
    if indices is None:
        return [unlifted(output, x.rank)]
    if storage_order:
        flipped = np.arange(x.count).reshape(*x.sizes[:2], *x.sizes[:1:-1])
        table = flipped.transpose(0, 1, *range(x.rank - 1, 1, -1)).ravel()
        indices = emitter.reshape(emitter.gather(constant(table, INT32), indices, 0), output.sizes)
    return [unlifted(output, x.rank), unlifted(emitter.cast(indices, INT64), x.rank)]


@lowers("MaxUnpool")
def max_unpool(
    emitter: Emitter, x: Tensor, indices: Tensor, _shape: Tensor | None = None, *, node: Node
) -> Tensor:
    """The indices are flat, so any rank can pass for the four axes that DirectML wants."""
    shape = node.output.fixed_shape
    emitter.check(IndexCheck(indices, np.array(math.prod(shape)), node.name, False))
    x, indices = (
        emitter.reshape(t, (1, 1, 1, x.count)) for t in (x, emitter.cast(indices, UINT32))
    )
    output = emitter.new(x.dtype, (1, 1, 1, math.prod(shape)))
    return emitter.reshape(emitter.emit(dml.MaxUnpooling(x, indices, output)), shape)


@lowers("LpPool", since=2)
def lp_pool(emitter: Emitter, x: Tensor, *, node: Node, p: int) -> Tensor:
    output, fields = _pooled(emitter, x, _axes(x, node.attributes))
    return unlifted(emitter.emit(dml.LpPooling1(lifted(x), output, *fields, p)), x.rank)


@lowers("AveragePool")
def average_pool(emitter: Emitter, x: Tensor, *, node: Node, count_include_pad: int = 0) -> Tensor:
    axes = _axes(x, node.attributes)
    output, fields = _pooled(emitter, x, axes)
    # ONNX counts the padding but not the overhang, and DirectML cannot tell them apart.
    is_odd = any(map(_overhang, axes)) if count_include_pad else _has_empty_window(axes)
    counts_padding = bool(count_include_pad or is_odd)
    plain = dml.AveragePooling(lifted(x), output, *fields[:-1], counts_padding)  # before level 6.2
    if max(fields[-1]) > 1 or not emitter.tried(plain):
        emitter.emit(dml.AveragePooling1(lifted(x), output, *fields, counts_padding))
    if not is_odd:
        return unlifted(output, x.rank)
    factors = []
    for axis in axes:
        counted = (-axis.before, axis.size + axis.after) if count_include_pad else (0, axis.size)
        factors.append(axis.kernel / np.maximum(_taps_within(axis, *counted), 1))
    correction = constant(reduce(np.multiply.outer, factors), x.dtype)
    return emitter.map(dml.ElementWiseMultiply, unlifted(output, x.rank), correction)


@lowers("GlobalAveragePool", "GlobalMaxPool")
def global_pool(emitter: Emitter, x: Tensor, *, node: Node) -> Tensor:
    is_max = node.op_type == "GlobalMaxPool"
    function = dml.ReduceFunction.MAX if is_max else dml.ReduceFunction.AVERAGE
    return emitter.reduce(function, x, range(2, x.rank)) if x.rank > 2 else x


@lowers("GlobalLpPool", since=2)
def global_lp_pool(emitter: Emitter, x: Tensor, *, node: Node, p: int) -> Tensor:
    if p not in (1, 2):
        return lp_pool(emitter, x, node=node, p=p)
    function = dml.ReduceFunction.L1 if p == 1 else dml.ReduceFunction.L2
    return emitter.reduce(function, x, range(2, x.rank))


@lowers("QLinearAveragePool", "QLinearGlobalAveragePool", types=BYTES, domain=MICROSOFT)
def quantized_average_pool(
    emitter: Emitter,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    node: Node,
) -> Tensor:
    """As in onnxruntime, `count_include_pad` counts the part of a window that overhangs too."""
    is_nhwc = node.attributes.get("channels_last")
    if is_nhwc:
        x = x.permuted([0, x.rank - 1, *range(1, x.rank - 1)])
    axes = _axes(x, node.attributes)
    if not node.attributes.get("count_include_pad") and _has_empty_window(axes):
        raise Unsupported("a window lies wholly in the padding, and so has no mean")
    output, fields = _pooled(emitter, x, axes)
    operator = dml.QuantizedLinearAveragePooling(
        lifted(x),
        scalar(x_scale, output.rank),
        x_zero and scalar(x_zero, output.rank),
        scalar(y_scale, output.rank),
        y_zero and scalar(y_zero, output.rank),
        output,
        *fields,
        bool(node.attributes.get("count_include_pad")),
    )
    y = unlifted(emitter.emit(operator), x.rank)
    return y.permuted(channels_last(x.rank)) if is_nhwc else y

"""Normalisations, alone or fused with a residual, an embedding or an activation.

ONNX's own functions find a variance as the difference of two mean squares, which an offset ruins.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ort_core.graph.nodes import Node, Value
from ort_core.passes.decompositions.shorthand import (
    cast,
    channels_at_end,
    channels_first,
    counting,
    integers,
    is_wanted,
    plus,
    reshaped,
    size_of,
    unsqueezed,
)
from ort_core.passes.decompositions.table import MICROSOFT, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


@decompositions.register("MeanVarianceNormalization")
def mean_variance_normalization(
    g: GraphBuilder,
    x: Value,
    *,
    axes: tuple[int, ...] = (),
    epsilon: float = 1e-9,
    across_channels: int = 0,
    normalize_variance: int = 1,
) -> Value:
    """The flags are from before version 9. As in onnxruntime, axes past the rank are left out."""
    axes = axes or ((0, 1, 2, 3) if across_channels else (0, 2, 3))
    if not (axes := tuple(axis for axis in axes if not x.has_shape or axis < x.rank)):
        raise ValueError("the input has none of its axes")
    centred = g.op("Sub", x, g.op("ReduceMean", x, integers(g, *axes)))
    if not normalize_variance:
        return centred
    variance = g.op("ReduceMean", g.op("Mul", centred, centred), integers(g, *axes))
    epsilon = max(epsilon, 2.0**-24) if x.dtype == np.float16 else epsilon  # or it rounds to 0
    return g.op("Div", centred, plus(g, g.op("Sqrt", variance), g.constant(epsilon, like=x)))


def _standardized(g: GraphBuilder, x: Value, axes: Sequence[int], epsilon: float) -> list[Value]:
    """The result, the mean and the inverse of the deviation. The last two have at least 32 bits."""
    wide = cast(g, x, np.float32) if x.dtype.itemsize < 4 else x
    mean = g.op("ReduceMean", wide, integers(g, *axes))
    centred = g.op("Sub", wide, mean)
    variance = g.op("ReduceMean", g.op("Mul", centred, centred), integers(g, *axes))
    deviation = g.op("Sqrt", plus(g, variance, g.constant(epsilon, like=wide)))
    return [cast(g, g.op("Div", centred, deviation), x.dtype), mean, g.op("Reciprocal", deviation)]


@decompositions.register("LayerNormalization", since=17)
def layer_normalization(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> list[Value]:
    y, *statistics = _standardized(g, x, range(axis, 0 if axis < 0 else x.rank), epsilon)
    y = plus(g, g.op("Mul", y, scale), bias)
    return [y, *(g.op("Cast", value, to=stash_type) for value in statistics)]


@decompositions.register("GroupNormalization")
def group_normalization(
    g: GraphBuilder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float
) -> Value:
    """Before version 21 the parameters have one element for each group."""
    channels = g.op("Div", size_of(g, x, 1), integers(g, num_groups))
    grouped = reshaped(g, x, size_of(g, x, 0), num_groups, channels, g.op("Shape", x, start=2))
    y, *_ = _standardized(g, grouped, range(2, x.rank + 1), epsilon)
    scale, bias = (reshaped(g, p, num_groups, -1, *[1] * (x.rank - 2)) for p in (scale, bias))
    return reshaped(g, plus(g, g.op("Mul", y, scale), bias), g.op("Shape", x))


@decompositions.register("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    *,
    node: Node,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value | None]:
    y = g.op("RMSNormalization", x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return [y, _inverse_rms(g, x, axis, epsilon) if is_wanted(node, 1) else None]


def _inverse_rms(g: GraphBuilder, x: Value, axis: int, epsilon: float) -> Value:
    wide = cast(g, x, np.float32)
    axes = integers(g, *range(axis, 0 if axis < 0 else x.rank))
    mean = g.op("ReduceMean", g.op("Mul", wide, wide), axes)
    return g.op("Reciprocal", g.op("Sqrt", plus(g, mean, g.constant(epsilon, np.float32))))


@decompositions.register("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    g: GraphBuilder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    node: Node,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    total = plus(g, x, bias, skip)
    count = 3 if is_wanted(node, 1) or is_wanted(node, 2) else 1
    results = g.ops("LayerNormalization", total, gamma, beta, outputs=count, epsilon=epsilon)
    return [*results, *[None] * (3 - count), total]


@decompositions.register("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_normalization(
    g: GraphBuilder,
    x: Value,
    skip: Value,
    gamma: Value,
    bias: Value | None = None,
    *,
    node: Node,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    total = plus(g, x, bias, skip)
    y = g.op("RMSNormalization", total, gamma, epsilon=epsilon)
    if not (is_wanted(node, 1) or is_wanted(node, 2)):
        return [y, None, None, total]
    inverse = _inverse_rms(g, total, -1, epsilon)
    return [y, g.op("ConstantOfShape", g.op("Shape", inverse)), inverse, total]


@decompositions.register("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    g: GraphBuilder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    # Reshaping to the shape of `ids` requires that shape, and keeps one symbol for each axis.
    shape, batch = g.op("Shape", ids), size_of(g, ids, 0)
    position_ids = position_ids or counting(g, size_of(g, ids, 1))
    total = plus(g, g.op("Gather", words, ids), g.op("Gather", positions, position_ids))
    if segments:
        rows = reshaped(g, segment_ids, shape) if segment_ids else integers(g, 0)
        total = plus(g, total, g.op("Gather", segments, rows))
    if mask is None:
        lengths = g.op("Expand", g.constant(0, np.int32), batch)
    else:
        is_token = g.op("Equal", reshaped(g, mask, shape), g.constant(1, like=mask))
        lengths = g.op("ReduceSum", cast(g, is_token, np.int32), integers(g, 1), keepdims=0)
    return [g.op("LayerNormalization", total, gamma, beta, epsilon=epsilon), lengths, total]


@decompositions.register("GroupNorm", "SkipGroupNorm", domain=MICROSOFT)
def group_norm(
    g: GraphBuilder,
    x: Value,
    gamma: Value,
    beta: Value,
    skip: Value | None = None,
    bias: Value | None = None,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Value]:
    spatial_axes = (1, 2) if channels_last else (2, 3)
    if skip is not None and skip.rank == 2:
        skip = unsqueezed(g, skip, *spatial_axes)
    if bias is not None and not channels_last:
        bias = unsqueezed(g, bias, 1, 2)
    total = plus(g, x, bias, skip)
    y = channels_first(g, total, 4) if channels_last else total
    gamma, beta = g.op("CastLike", gamma, x), g.op("CastLike", beta, x)
    y = g.op("GroupNormalization", y, gamma, beta, num_groups=groups, epsilon=epsilon)
    y = channels_at_end(g, y, 4) if channels_last else y
    return [g.op("Mul", y, g.op("Sigmoid", y)) if activation else y, total]

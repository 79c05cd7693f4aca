"""A Conv, ConvTranspose or Gemm seen as matrix products, one for each group of channels."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ort_core.graph.nodes import Node, Value
from ort_core.graph.types import Array
from ort_core.graph.windows import transposed_windows, windows


def matrices(product: Node) -> Array:
    """The weights, with the axes (group, output channel, input channel, tap)."""
    w, groups = product.input(1).array, product.attributes.get("group", 1)
    grouped = w.reshape(groups, len(w) // groups, w.shape[1], -1)
    return grouped.swapaxes(1, 2) if product.op_type == "ConvTranspose" else grouped


def as_stored(product: Node, weights: Array) -> Array:
    """The inverse of `matrices`."""
    weights = weights.reshape(matrices(product).shape)
    ordered = weights.swapaxes(1, 2) if product.op_type == "ConvTranspose" else weights
    return np.ascontiguousarray(ordered.reshape(product.input(1).fixed_shape))


def rescaled(
    product: Node, inputs: Array | float = 1, outputs: Array | float = 1, shift: Array | float = 0
) -> Node:
    """The product that gives `product(x * inputs) * outputs + shift`, each by channel."""
    x, w, bias = product.reads
    weights = matrices(product)
    groups, rows, columns, _ = weights.shape
    for factors, shape in (inputs, (groups, 1, columns, 1)), (outputs, (groups, rows, 1, 1)):
        if np.any(factors != 1):
            weights = weights * np.broadcast_to(factors, math.prod(shape)).reshape(shape)
    w = Value.of(as_stored(product, weights), np.float32, w.name)
    bias = Value.of(bias.array * outputs + shift, np.float32, bias.name)
    return replace(product, inputs=(x, w, bias))


def sampled_patches(product: Node, x: Array, most: int, seed: int) -> Array:
    """What the weights meet at no more than `most` outputs: (group, output, channel and tap)."""
    kernel, groups = product.input(1).fixed_shape[2:], product.attributes.get("group", 1)
    is_transposed = product.op_type == "ConvTranspose"
    geometry = transposed_windows if is_transposed else windows
    axes = geometry(x.shape[2:], kernel, product.attributes) if kernel else []
    count = math.prod(sizes := (len(x), *(axis.output for axis in axes)))
    chosen = np.sort(np.random.default_rng(seed).choice(count, min(count, most), replace=False))
    if not axes:
        return x[None, chosen]
    image, *outputs = np.unravel_index(chosen, sizes)
    place, is_inside = np.zeros((), np.intp), np.ones((), bool)
    for axis, at, taps in zip(
        axes, outputs, np.indices(kernel).reshape(len(kernel), -1), strict=True
    ):
        if is_transposed:
            index, between = np.divmod(
                at[:, None] + axis.before - taps * axis.dilation, axis.stride
            )
            is_inside = is_inside & (between == 0)
        else:
            index = at[:, None] * axis.stride - axis.before + taps * axis.dilation
        is_inside = is_inside & (index >= 0) & (index < axis.size)
        place = place * axis.size + index.clip(0, axis.size - 1)
    planes = np.moveaxis(x, 1, 0).reshape(x.shape[1], -1)
    patches = planes.take(image[:, None] * math.prod(x.shape[2:]) + place, 1) * is_inside
    depth = x.shape[1] // groups * math.prod(kernel)
    grouped = patches.reshape(groups, x.shape[1] // groups, *patches.shape[1:]).swapaxes(1, 2)
    result: Array = grouped.reshape(groups, len(chosen), depth)
    return result

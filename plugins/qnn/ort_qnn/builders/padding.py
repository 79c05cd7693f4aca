"""Padding. The HTP's own Pad can leave stale data in what it adds, so it is used sparingly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_core.provider.qdq import Quantization
from ort_core.provider.shapes import pad_amounts
from ort_qnn.builders.indexing import take
from ort_qnn.builders.registry import ops
from ort_qnn.network.dtypes import INT32
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Tensor

_Amounts = Sequence[Sequence[int]]


@ops.lowering("Pad", since=11)
def pad(
    g: Emitter,
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: Any,
    node: Node,
) -> Tensor:
    amounts = np.array(pad_amounts(node), np.int64)
    crops = np.minimum(amounts, 0).tolist()
    x = g.slice(x, {axis: range(-a, x.shape[axis] + b) for axis, (a, b) in enumerate(crops)})
    amounts = np.maximum(amounts, 0)
    if mode == "constant":
        return padded(g, x, amounts.tolist(), value.array.item() if value and value.size else 0)
    if mode not in ("reflect", "edge", "wrap"):
        raise Unsupported(f"there is no mode {mode!r}")
    for axis in np.flatnonzero(amounts.any(1)).tolist():
        indices = np.pad(np.arange(x.shape[axis], dtype=INT32), amounts[axis], mode)
        x = take(g, x, Tensor.of(indices), axis)
    return x


def padded(g: Emitter, x: Tensor, amounts: _Amounts, value: float = 0) -> Tensor:
    """`amounts` has how many times to add `value` before and after each axis."""
    if x.encoding and np.any(amounts):  # the HTP would turn Concats into a Pad of its own choice
        return _padded_quantized(g, x, x.encoding, amounts, value)
    for axis, pair in enumerate(amounts):
        shapes = ((*x.shape[:axis], amount, *x.shape[axis + 1 :]) for amount in pair)
        before, after = (Tensor.of(np.full(shape, value, x.dtype)) for shape in shapes)
        x = g.concat([part for part in (before, x, after) if part.size], axis)
    return x


def _padded_quantized(
    g: Emitter, x: Tensor, encoding: Quantization, amounts: _Amounts, value: float
) -> Tensor:
    stored = encoding.quantize(np.array(value))
    if abs(encoding.dequantize(stored) - value) > encoding.scale:
        raise Unsupported("the padding lies outside the range of the quantized input")
    if any(before < after for before, after in amounts):
        raise Unsupported("the HTP's Pad can go wrong where it adds more at the end")
    return g.move(
        "Pad",
        [x],
        [size + sum(pair) for size, pair in zip(x.shape, amounts, strict=True)],
        scheme=0,
        pad_amount=np.array(amounts, np.uint32),
        pad_constant_value=np.int32(stored),
    )

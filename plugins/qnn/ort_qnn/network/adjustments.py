"""Changes to an op that depend on what comes before it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Op, Tensor


def adjusted(g: Emitter, op: Op) -> Op:
    if op.type == "FullyConnected":
        return _without_flattening(g, op)
    if op.type == "ElementWiseMultiply":
        return _with_spread_factor(g, op)
    return op


def _without_flattening(g: Emitter, op: Op) -> Op:
    """FullyConnected flattens its input's leading axes by itself."""
    reshape = g.producer(op.source, "Reshape")
    if reshape and 2 < reshape.source.rank <= 4 and reshape.source.shape[-1] == op.source.shape[-1]:
        return replace(op, inputs=(reshape.source, *op.inputs[1:]))
    return op


def _with_spread_factor(g: Emitter, op: Op) -> Op:
    """In `(x + constants) * scalar` the HTP adds the first constant to every element.

    It does not once the scalar is repeated along an axis.
    """
    x, factor = sorted(filter(None, op.inputs), key=lambda tensor: tensor.data is not None)
    if factor.data is None or factor.size > 1 or x.size == 1 or x.dtype.kind != "f":
        return op
    source = x
    while before := g.producer(source, "Reshape") or g.producer(source, "Transpose"):
        source = before.source
    add = g.producer(source, "ElementWiseAdd")
    if not (add and any(t and t.data is not None and t.size > 1 for t in add.inputs)):
        return op
    axis = max(axis for axis, size in enumerate(x.shape) if size > 1)
    return replace(op, inputs=(x, Tensor.of(np.full(x.shape[axis:], factor.data.flat[0]))))

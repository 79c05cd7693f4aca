"""The rarer forms of ops that move elements."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.loops import Translator, pad_axes, reduce_sum, take
from ort_core.provider.resizing import fixed_resize
from ort_core.provider.shapes import axis_slices, normal_axis, pad_amounts, product, with_dim
from ort_dml.webgpu.kernels.caches import CacheScatter
from ort_dml.webgpu.kernels.moves import Scatter
from ort_dml.webgpu.storage import F32, I32, I64
from ort_dml.webgpu.translations.tables import last_resorts, preferred


@preferred.register("Dropout")
def dropout(
    t: Translator, x: Value, _: Value | None = None, training: Value | None = None
) -> list[Value]:
    if training and (training.constant is None or training.constant.any()):
        raise Unsupported("it may be in training mode")
    mask = t.source.outputs[-1]
    return [x, t.expand(t.constant(1, mask.dtype if mask.has_dtype else bool), x.shape)]


@preferred.register("MaxUnpool")
def max_unpool(t: Translator, x: Value, indices: Value, *_: Value | None) -> Value:
    t.require_shape(indices, x.shape)
    inputs = [t.reshape(value, (product(x.shape),)) for value in (x, indices)]
    y = t.emit(Scatter(), [*inputs, t.constant(0, x.dtype)], x.dtype, (product(t.shape),))
    return t.reshape(y, t.shape)


@preferred.register("TensorScatter")
def tensor_scatter(
    t: Translator, past: Value, new: Value, starts: Value | None = None, *, axis: int, mode: str
) -> Value:
    if past.rank != 4 or normal_axis(axis, 4) != 2 or mode != "linear":
        raise Unsupported("it wraps around, or its cache is not [batch, heads, tokens, size]")
    (batch, *_), length = past.shape, new.shape[2]
    t.require_shape(new, with_dim(past.shape, 2, length))
    if starts:
        t.require_shape(starts, (batch,))
    first = t.reshape(starts, (batch, 1)) if starts else t.constant(0, I64)
    ends = t.loop(e.add, first, t.counter(length), shape=(batch, 1))
    return t.emit(CacheScatter(), [new, ends, past], past.dtype, past.shape)


@last_resorts.register("Slice", since=10)
def slice_(t: Translator, x: Value, *_: Value | None) -> Value:
    """A step may be huge if it is never taken."""
    for part in axis_slices(t.infer):
        length = t.shape[part.axis]
        x = t.slice(x, part.axis, part.start, length, 1 if length == 1 else part.step)
    return x


@last_resorts.register("Split", since=13)
def split(t: Translator, x: Value, *_: Value, axis: int) -> list[Value]:
    """An empty part is folded away, and so has no reader."""
    axis, start, parts = normal_axis(axis, x.rank), 0, []
    for output in t.source.outputs:
        length = output.fixed_shape[axis]
        parts.append(t.slice(x, axis, start, length) if length else x)
        start += length
    return parts


@last_resorts.register("Pad", since=11)
def cropping_pad(
    t: Translator, x: Value, _: Value, fill: Value | None = None, *__: Value, mode: str
) -> Value:
    amounts = []
    for axis, (before, after) in enumerate(pad_amounts(t.source)):
        if not (isinstance(before, int) and isinstance(after, int)):
            raise Unsupported("it may crop by a free amount")
        length = x.fixed_shape[axis] + min(before, 0) + min(after, 0)
        if length <= 0 and mode == "constant":
            return t.expand(t.reshape(fill, ()) if fill else t.constant(0, x.dtype), t.shape)
        x = t.slice(x, axis, max(-before, 0), max(length, 0))
        amounts.append((max(before, 0), max(after, 0)))
    return pad_axes(t, x, amounts, fill, mode)


@last_resorts.register("Resize", since=11)
def resize(t: Translator, x: Value, *_: Value | None, mode: str) -> Value:
    """A sum of gathered elements along each axis, whose indices and weights the host works out."""
    if mode != "nearest" and x.dtype != F32:
        raise Unsupported(f"it filters {x.dtype}")
    outside = np.zeros((), bool)
    for axis in fixed_resize(t.source):
        inner = [1] * (x.rank - 1 - axis.index)
        outside = outside | axis.outside().reshape(-1, *inner)
        indices, weights = axis.taps(np.float64)
        heaviest = np.take_along_axis(indices, np.abs(weights).argmax(0)[None], 0)
        if mode == "nearest":
            x = take(t, x, t.constant(heaviest[0], I32), axis.index)
            continue
        # A tap of weight 0 reads the heaviest one's element, and so meets no other infinity.
        terms = take(t, x, t.constant(np.where(weights, indices, heaviest), I32), axis.index)
        factors = t.constant(weights.reshape(*weights.shape, *inner), F32)
        sums = t.loop(
            lambda x, w: reduce_sum(x * w), terms, factors, axes=[axis.index], reduces=True
        )
        x = t.reshape(sums, with_dim(x.shape, axis.index, axis.new))
    if not outside.any():
        return x
    fill = t.constant(np.asarray(t.source.attributes["extrapolation_value"]).astype(x.dtype))
    return t.loop(e.where, t.constant(outside), fill, x, shape=t.shape)

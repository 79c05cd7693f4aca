"""Padding as an instruction of its own, which the producer writes into. No kernel has borders."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from ort_core.provider import Value
from ort_core.provider.loops import Convolution, PadConstant, Rewriter, Stencil, identity, is_a
from ort_core.provider.shapes import Dim, Window, max_dim

_MOST_READERS = 16  # since each looks at all the others


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def padded(
    b: Rewriter, x: Value, axes: Sequence[Window[Dim]], fill: Value, order: tuple[int, ...] = ()
) -> tuple[Value, tuple[Window[Dim], ...]]:
    """`x` with its padding, and its windows. Unless an `order` is given, the channels are last."""
    amounts = [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)]
    if any(amount != (0, 0) for amount in amounts):
        x = b.pad(x, amounts, fill, order or channels_last(x.rank))
    pairs = zip(axes, x.shape[2:], strict=True)
    return x, tuple(replace(axis, size=size, before=0, after=0) for axis, size in pairs)


def share_padding(b: Rewriter, op: PadConstant, x: Value, fill: Value) -> Value | None:
    """Pads of one value become slices of the widest, so that it is not copied for each."""
    readers = b.graph.consumers(x)
    if op.order is None or fill.constant is None or len(readers) > _MOST_READERS:
        return None
    alike = [
        reader.op.amounts
        for reader in readers
        if is_a(reader, PadConstant)
        and (reader.op.order, reader.input(0)) == (op.order, x)
        and (other := reader.input(1).constant) is not None
        and other.tobytes() == fill.constant.tobytes()
    ]
    if len(set(alike)) < 2:
        return None
    widest = [
        (reduce(max_dim, befores), reduce(max_dim, afters))
        for befores, afters in (zip(*axis, strict=True) for axis in zip(*alike, strict=True))
    ]
    y = b.pad(x, widest, fill, op.order)
    for axis, (most, own) in enumerate(zip(widest, op.amounts, strict=True)):
        y = y if most == own else b.slice(y, axis, most[0] - own[0], b.shape[axis])
    return y


def fill_of(b: Rewriter, op: Stencil, x: Value, fill: Value | None) -> Value:
    return fill or b.constant(identity(op.reduction), x.dtype)


def pad_convolution(b: Rewriter, op: Convolution, x: Value, *matrices: Value) -> Value:
    x, axes = padded(b, x, op.axes, b.constant(0, x.dtype))
    return b.emit(replace(op, axes=axes), [x, *matrices], b.source.output.dtype, b.shape)


def pad_stencil(b: Rewriter, op: Stencil, x: Value, fill: Value | None = None) -> Value:
    x, axes = padded(b, x, op.axes, fill_of(b, op, x, fill))
    return b.emit(replace(op, axes=axes), [x], b.source.output.dtype, b.shape)

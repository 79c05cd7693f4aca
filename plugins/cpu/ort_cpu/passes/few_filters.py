"""Convolutions with too few filters for a vector, whose neighbouring outputs share one."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ort_core.provider import Value
from ort_core.provider.loops import ABSENT_TAP, Convolution, Rewriter, reaching, unmarked
from ort_core.provider.shapes import ceil_div
from ort_cpu.codegen.values import F32
from ort_cpu.passes.padding import channels_last


def merge_outputs(b: Rewriter, op: Convolution, x: Value, *_: Value, lanes: int) -> Value | None:
    """A convolution with `count` shifted copies of the filters, and as many times the stride."""
    if (weights := op.weights) is None or weights.dtype != F32 or op.group > 1:
        return None
    (*outer, last), count = op.axes, lanes // len(weights)
    is_long = not isinstance(last.output, int) or last.output >= 4 * count
    span = last.span + (count - 1) * last.stride
    if count < 2 or not is_long or 2 * span > count * last.kernel:
        return None
    wide = np.full((count, *weights.shape[:-1], span), ABSENT_TAP, F32)
    taps = weights if op.are_padded else unmarked(weights)
    for number, shifted in enumerate(wide):
        shifted[..., number * last.stride :][..., : last.span : last.dilation] = taps
    steps, sizes, rank = ceil_div(last.output, count), b.shape[2:-1], len(op.axes)
    widened = replace(last, kernel=span, dilation=1, stride=last.stride * count, output=steps)
    merged = Convolution(wide.reshape(-1, *wide.shape[2:]), reaching([*outer, widened]), 1, True)
    y = b.emit(merged, [x], F32, (x.shape[0], count * len(weights), *sizes, steps))
    y = b.reshape(
        b.transpose(y, channels_last(x.rank)), (x.shape[0], *sizes, steps * count, len(weights))
    )
    return b.transpose(b.slice(y, rank, 0, last.output), (0, rank + 1, *range(1, rank + 1)))

"""MaxPool, with the positions of its maxima, and MaxUnpool, which puts them back."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ort_core.provider import Array, Kernel, Node
from ort_core.provider.shapes import Window, transposed_windows, windows
from ort_cpu.array.indexing import checked
from ort_cpu.array.layout import integers
from ort_cpu.array.pooling import pooled, tap_positions
from ort_cpu.array.precision import widened
from ort_cpu.array.reductions import limits
from ort_cpu.array.registry import ops

_TAPS_AT_ONCE = 1 << 16


@ops.builder("MaxPool")
def max_pool(node: Node) -> Kernel:
    if len(node.outputs) == 1:
        return partial(_max_pool, **node.attributes)
    return partial(_max_pool_with_indices, attributes=tuple(node.attributes.items()))


@widened
def _max_pool(x: Array, *, kernel_shape: tuple[int, ...], **geometry: Any) -> Array:
    return pooled(np.maximum, x, windows(x.shape[2:], kernel_shape, geometry), limits(x)[0])


@dataclass(frozen=True)
class _Taps:
    """Where the windows of one plane read. The position `area` stands for the padding."""

    axes: tuple[Window[int], ...]
    outputs: tuple[int, ...]
    area: int
    is_column_major: bool
    whole: tuple[Array, ...] = ()  # what `tables` yields, if that is one table

    def tables(self) -> Iterator[Array]:
        """Flat positions as [taps, outputs], for some of the outputs at a time."""
        count, taps = math.prod(self.outputs), math.prod(axis.kernel for axis in self.axes)
        step, along = max(_TAPS_AT_ONCE // taps, 1), [tap_positions(axis).T for axis in self.axes]
        for start in range(0, count, step):
            outputs = np.unravel_index(np.arange(start, min(start + step, count)), self.outputs)
            table = np.zeros((1, len(outputs[0])), np.int64)
            for axis, positions, chosen in zip(self.axes, along, outputs, strict=True):
                positions = positions.take(chosen, 1)
                positions[(positions < 0) | (positions >= axis.size)] = self.area
                table = (table[:, None] * axis.size + positions).reshape(-1, len(chosen))
                np.minimum(table, self.area, out=table)
            yield table


@lru_cache(maxsize=8)
def _taps(sizes: tuple[int, ...], attributes: tuple[tuple[str, Any], ...]) -> _Taps:
    given = dict(attributes)
    axes = tuple(windows(sizes, given["kernel_shape"], given))
    outputs = tuple(axis.output for axis in axes)
    if min(outputs) < 0:
        raise ValueError(f"the window is larger than the padded input of size {list(sizes)}")
    taps = _Taps(axes, outputs, math.prod(sizes), bool(given.get("storage_order")))
    is_small = math.prod(axis.kernel * axis.output for axis in axes) <= _TAPS_AT_ONCE
    return replace(taps, whole=tuple(taps.tables())) if is_small else taps


@widened
def _max_pool_with_indices(
    x: Array, *, attributes: tuple[tuple[str, Any], ...]
) -> tuple[Array, Array]:
    taps, count = _taps(x.shape[2:], attributes), x.shape[0] * x.shape[1]
    planes = np.empty((count, taps.area + 1), x.dtype)
    planes[:, :-1], planes[:, -1] = x.reshape(count, taps.area), limits(x)[0]
    y = np.empty((count, math.prod(taps.outputs)), x.dtype)
    found, done = np.empty(y.shape, np.int64), 0
    for table in taps.whole or taps.tables():
        step = max(_TAPS_AT_ONCE // table.size, 1)
        for start in range(0, count, step):
            part = np.s_[start : start + step, done : done + table.shape[1]]
            values = planes[part[0]].take(table, 1)
            best = np.maximum.reduce(values, 1, out=y[part])
            loses = (values != best[:, None]) & (values == values)
            np.minimum.reduce(loses * taps.area + table, 1, out=found[part])  # the first of equals
        done += table.shape[1]
    if taps.is_column_major:
        found = np.arange(taps.area).reshape(x.shape[2:], order="F").take(found, mode="clip")
    found += np.arange(count)[:, None] * taps.area
    shape = x.shape[:2] + taps.outputs
    return y.reshape(shape), found.reshape(shape)


@ops.kernel("MaxUnpool")
def max_unpool(
    x: Array,
    indices: Array,
    output_shape: Array | None = None,
    *,
    kernel_shape: tuple[int, ...],
    **geometry: Any,
) -> Array:
    sizes = (axis.output for axis in transposed_windows(x.shape[2:], kernel_shape, geometry))
    y = np.zeros(integers(output_shape) or (*x.shape[:2], *sizes), x.dtype)
    y.ravel()[checked(indices, y.size, 0)] = x
    return y

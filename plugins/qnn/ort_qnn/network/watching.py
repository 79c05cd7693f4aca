"""Ops that find how large a network's inner floats get, so that a run can be refused.

They use no Select, which chips with 32-bit floats lack.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ort_core.provider import Value
from ort_qnn.network.dtypes import FLOAT32, INT32, LARGEST, SATURATED
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import USUAL_RANK, Tensor


@dataclass(frozen=True)
class Watch:
    """A run is refused with `complaint` if a magnitude in `value` exceeds `limit`.

    With an `axis` only the largest values along it count, and with `masked` only those above it.
    """

    value: Value
    complaint: str
    limit: float = SATURATED
    axis: int | None = None
    masked: float | None = None


def peaks_of(g: Emitter, watches: Sequence[Watch], known: Mapping[Value, Tensor]) -> list[Tensor]:
    """One magnitude for each watch."""
    return [_peak(g, _counted(g, known[watch.value], watch)) for watch in watches]


def integer_peaks(g: Emitter) -> dict[Tensor, Tensor]:
    """The magnitudes of the integers that are cast from floats, and that other ops go on with."""
    read = {x for op in g.ops for x in op.inputs}
    casts = [op for op in g.ops if op.type == "Cast" and op.source.is_real]
    return {
        y: _peak(g, op.source) for op in casts if (y := op.outputs[0]) in read and y.dtype == INT32
    }


def marked(g: Emitter, y: Tensor, peaks: Tensor, watches: Sequence[Watch]) -> Tensor:
    """`y`, or if a peak is beyond its limit, infinities in its place."""
    limits = g.constant([watch.limit for watch in watches], peaks)
    excess = g.binary("Subtract", g.clipped(peaks, 0.0, LARGEST), limits)
    flag = g.reshape(_peak(g, g.clipped(excess, 0.0, 1.0)), ())
    huge = g.clipped(g.binary("Multiply", flag, LARGEST), 0.0, LARGEST)
    infinity = g.cast(g.binary("Multiply", huge, LARGEST), y.dtype)  # to the HTP, about 2 ** 17
    return g.binary("Add", g.binary("Add", y, infinity), infinity)


def _counted(g: Emitter, x: Tensor, watch: Watch) -> Tensor:
    if watch.axis is not None and x.shape[axis := watch.axis % x.rank] > 1:
        if not _is_reducible(x):
            sizes = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
            x, axis = g.reshape(x, sizes), 1
        shape = *x.shape[:axis], 1, *x.shape[axis + 1 :]
        x = g.compute("ReduceMax", [x], shape, axes=[axis], keep_dims=True)
    if watch.masked is None:
        return x
    x = g.clipped(x, -LARGEST, LARGEST)
    return g.binary("Multiply", x, g.clipped(g.binary("Subtract", x, watch.masked), 0.0, 1.0))


def _is_reducible(x: Tensor) -> bool:
    return x.rank < USUAL_RANK or (x.rank == USUAL_RANK and x.shape[0] == 1)


def _peak(g: Emitter, x: Tensor) -> Tensor:
    x = g.unarranged(x)
    if not _is_reducible(x):
        x = g.reshape(x, (x.size // x.shape[-1], x.shape[-1]))
    x = g.unary("Abs", x)
    if axes := [axis for axis, size in enumerate(x.shape) if size > 1]:
        x = g.compute("ReduceMax", [x], [1] * x.rank, axes=axes, keep_dims=True)
    return g.cast(g.reshape(x, [1]), FLOAT32)

"""Running the float graph on calibration feeds, and summing up its values in fixed memory."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

import numpy as np

from ort_core.errors import Fail, InvalidArgument
from ort_core.graph.nodes import Graph, Value
from ort_core.graph.types import Array
from ort_core.quantize.data import Feed
from ort_core.quantize.interpreter import Interpreter
from ort_core.quantize.masks import HUGE

_DROPPED_BITS = 18  # of a float32, which leaves 32 bins in each octave
_BINS = 1 << 32 - _DROPPED_BITS
_CHUNK = 1 << 16


def observed(
    graph: Graph, wanted: Collection[Value], feeds: Iterable[Feed], interpreter: Interpreter
) -> Iterator[tuple[Value, Array]]:
    """Each wanted value in each feed, unless it is empty."""
    for feed in feeds:
        inputs = dict(zip(graph.inputs, feed.arrays(), strict=True))
        try:
            for value, array in chain(inputs.items(), interpreter.trace(graph.nodes, {**inputs})):
                if value in wanted and array.size:
                    if not np.isfinite(array).all():
                        raise Fail(f"{graph.producer(value)} gives NaN or an infinity")
                    yield value, array
        except (Fail, InvalidArgument) as error:
            raise InvalidArgument(f"the float model fails on {feed.label}: {error}") from error


class Histogram:
    """Its bins are the leading bits of a float, so it needs no range in advance.

    `low` and `high` include 0. `lowest_peak` is the least of the maxima along `axis`.
    """

    def __init__(self, is_masked: bool = False, axis: int | None = None) -> None:
        self._counts = np.zeros(_BINS, np.int64)
        self._is_masked, self._axis = is_masked, axis
        self.low = self.high = 0.0
        self.lowest_peak, self.row_length = math.inf, 1

    def add(self, array: Array) -> None:
        if self._axis is not None:
            peaks = array.max(self._axis)
            is_open = peaks > -HUGE if self._is_masked else True
            self.lowest_peak = float(peaks.min(initial=self.lowest_peak, where=is_open))
            self.row_length = max(self.row_length, array.shape[self._axis])
        flat = array[array > -HUGE] if self._is_masked else array.ravel("K")
        self.low, self.high = float(flat.min(initial=self.low)), float(flat.max(initial=self.high))
        for start in range(0, flat.size, _CHUNK):
            bins = flat[start : start + _CHUNK].view(np.uint32) >> _DROPPED_BITS
            self._counts += np.bincount(bins, minlength=_BINS)

    def points(self) -> tuple[Array, Array]:
        """Ascending values, 0 among them, and their counts. A bin counts at its outer edge."""
        (bins,) = self._counts.nonzero()
        edges = ((bins + 1 << _DROPPED_BITS) - 1).astype(np.uint32).view(np.float32)
        edges = np.where(abs(edges) < 1e-30, 0, edges.clip(self.low, self.high))
        points, places = np.unique(np.append(edges, np.float32(0)), return_inverse=True)
        return points, np.bincount(places, np.append(self._counts[bins], 0))

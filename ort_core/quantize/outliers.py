"""Clipping outliers that the model can do without.

Some transformers hold a few values that are hundreds of times the rest, and that a normalization
then takes back. Clipping them is a large error in the tensor and a small one in the outputs, so
only a trial can tell.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ort_core.quantize.data import Feed, spread
from ort_core.quantize.encodings import Encodings
from ort_core.quantize.interpreter import Interpreter
from ort_core.quantize.ranges import Range
from ort_core.quantize.sensitivity import Baseline, work

_BITS, _FEEDS = 8, 4
_SHARES = (1, 0.6, 0.35, 0.2, 0.12)
_COARSE = 1 / 8  # a step, against the mean magnitude
_WORK = 4e11  # multiply-adds for all trials: about 10 s
_CLEAR_GAIN = 0.7


def clip_outliers(
    encodings: Encodings, feeds: Sequence[Feed], progress: Callable[[str], None]
) -> None:
    """Narrow the 8-bit ranges with the coarsest steps, where the outputs clearly gain by it."""
    ranges, graph, interpreter = encodings.ranges, encodings.coverage.graph, Interpreter()
    coarseness = ranges.coarseness(_BITS)
    roots = sorted(coarseness, key=coarseness.__getitem__, reverse=True)
    roots = [root for root in roots if coarseness[root] > _COARSE]
    if not roots:
        return
    feeds = spread(feeds, _FEEDS)
    cost = work(graph, feeds[0], interpreter) / 2 * len(feeds) * len(_SHARES)
    if not (roots := roots[: int(_WORK / max(cost, 1))]):
        return
    candidates = {root: [_narrowed(ranges.of(root, _BITS), s) for s in _SHARES] for root in roots}
    errors, peaks = {root: np.zeros(len(_SHARES)) for root in roots}, dict.fromkeys(roots, 0.0)
    for number, feed in enumerate(feeds, 1):
        progress(f"Trying narrower ranges, feed {number} of {len(feeds)}")
        baseline = Baseline(graph, feed, interpreter)
        for root, extents in candidates.items():
            trials = (encodings.spanning(extent, _BITS) for extent in extents)
            errors[root] += [baseline.with_rounded(root, encoding) for encoding in trials]
            peaks[root] = abs(baseline.values[root]).max(initial=peaks[root])
        del baseline  # before the next is made
    for root, extents in candidates.items():
        has_met_outliers = peaks[root] > _SHARES[1] * extents[0].reach
        if has_met_outliers and errors[root].min() < _CLEAR_GAIN * errors[root][0]:
            ranges.choose(root, _BITS, extents[errors[root].argmin()])


def _narrowed(extent: Range, share: float) -> Range:
    return Range(max(extent.low, -share * extent.reach), min(extent.high, share * extent.reach))

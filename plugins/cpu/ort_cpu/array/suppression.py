"""NonMaxSuppression. The contests of all images and classes advance together, a block at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array
from ort_cpu.array.registry import ops

_BLOCK = 32  # boxes that are all compared with each other
_FIRST_WINDOW, _MAX_WINDOW = 256, 4096  # boxes that are taken up at a time
_BOXES_AT_ONCE = 1 << 14
_IS_BEFORE = ~np.tri(_BLOCK, dtype=bool)
_NONE = -1  # the index of a box that overlaps nothing, which fills short rows


@ops.kernel("NonMaxSuppression")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int,
) -> Array:
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ValueError(f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}")
    limit, overlap = (0 if x is None else x.item() for x in (most, iou_threshold))
    floor = -np.inf if score_threshold is None else score_threshold.item()
    places = np.flatnonzero(scores > floor)
    if limit < 1 or not places.size:
        return np.empty((0, 3), np.int64)
    contests = places // scores.shape[2]
    places = places[np.lexsort((-scores.take(places), contests))]
    rows = np.column_stack(np.unravel_index(places, scores.shape)).astype(np.int64, copy=False)
    candidates = _Candidates.of(boxes[rows[:, 0], rows[:, 2]], bool(center_point_box), overlap)
    counts = np.bincount(contests)
    ends = counts.cumsum()
    is_kept = np.zeros(len(places) + 1, bool)
    for batch in _batches(counts):
        for survivors in candidates.survivors(ends[batch] - counts[batch], ends[batch], limit):
            is_kept[survivors] = True
    return np.asarray(rows[is_kept[:_NONE]])


def _batches(counts: Array) -> Iterator[Array]:
    """The contests that have candidates, with those of like size together."""
    waiting = np.argsort(-counts)[: np.count_nonzero(counts)]
    while len(waiting):
        size = _BOXES_AT_ONCE // min(counts[waiting[0]], _MAX_WINDOW)
        yield waiting[:size]
        waiting = waiting[size:]


@dataclass(frozen=True)
class _Candidates:
    """`sides` has a column for each box: its two low edges, its two high edges and its area."""

    sides: Array
    overlap: float

    @staticmethod
    def of(boxes: Array, is_centred: bool, overlap: float) -> _Candidates:
        first, second = np.split(np.ascontiguousarray(boxes.T), 2)
        if is_centred:
            first, second = first - second / 2, first + second / 2
        sides = np.full((5, len(boxes) + 1), np.nan, boxes.dtype)
        low, high = np.minimum(first, second), np.maximum(first, second)
        sides[:, :_NONE] = *low, *high, (high - low).prod(0)
        return _Candidates(sides, overlap)

    def survivors(self, starts: Array, ends: Array, limit: int) -> Iterator[Array]:
        """Each contest is a range of boxes, the best first. Yields the winners of those that end.

        The window grows, since a contest may well reach its limit among its first few boxes.
        """
        kept, window = np.empty((len(starts), 0), np.intp), _FIRST_WINDOW
        while len(starts):
            pending = starts[:, None] + np.arange(min((ends - starts).max(), window))
            pending[pending >= ends[:, None]] = _NONE
            kept = self._extended(kept, pending, limit)
            starts, window = starts + window, min(2 * window, _MAX_WINDOW)
            is_open = (starts < ends) & ((kept != _NONE).sum(1) < limit)
            yield kept[~is_open]
            starts, ends, kept = starts[is_open], ends[is_open], kept[is_open]

    def _extended(self, kept: Array, pending: Array, limit: int) -> Array:
        """`kept`, and after them the winners among `pending`."""
        for start in range(0, kept.shape[1], _BLOCK):
            pending = self._uncovered(kept[:, start : start + _BLOCK], pending)
        while pending.size:
            winners, pending = self._winners(pending[:, :_BLOCK]), pending[:, _BLOCK:]
            kept = _packed(np.concatenate([kept, winners], 1))[:, :limit]
            if kept.shape[1] == limit:
                pending = _packed(np.where(kept[:, -1:] == _NONE, pending, _NONE))
            pending = self._uncovered(_packed(winners), pending)
        return kept

    def _uncovered(self, better: Array, worse: Array) -> Array:
        if not worse.size:
            return worse
        return _packed(np.where(self._covers(better, worse).any(1), _NONE, worse))

    def _winners(self, block: Array) -> Array:
        """The boxes that no better winner of their row covers. Pass n settles at least n boxes."""
        beats = self._covers(block, block) & _IS_BEFORE[: block.shape[1], : block.shape[1]]
        is_beaten = beats.any(1)
        while ((again := (beats & ~is_beaten[..., None]).any(1)) != is_beaten).any():
            is_beaten = again
        return np.where(is_beaten, _NONE, block)

    def _covers(self, better: Array, worse: Array) -> Array:
        """[contests, better, worse]: whether the two overlap by too much."""
        a, b = self.sides.take(better, 1)[..., None], self.sides.take(worse, 1)[:, :, None]
        extents = np.minimum(a[2:4], b[2:4])
        extents -= np.maximum(a[:2], b[:2])
        np.maximum(extents, 0, out=extents)
        shared = extents[0] * extents[1]
        return np.asarray(shared / (a[4] + b[4] - shared) > self.overlap)


def _packed(rows: Array) -> Array:
    """Each row's boxes at its start, in as few columns as hold them."""
    is_box = rows != _NONE
    counts = is_box.sum(1, keepdims=True)
    packed = np.full((len(rows), counts.max()), _NONE)
    packed[np.arange(packed.shape[1]) < counts] = rows[is_box]
    return packed

"""Places for the boxes of a graph that is drawn from the top down."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

_WIDEST_ROW = 12


def lay_out(sources: Sequence[Sequence[int]]) -> list[tuple[float, int]]:
    """A column and a row for each box. `sources` has the earlier boxes that each one reads.

    A box lies as low as its readers allow, and as nearly above them as there is room for.
    """
    readers: list[list[int]] = [[] for _ in sources]
    depths = [0] * len(sources)
    for box, earlier in enumerate(sources):
        depths[box] = 1 + max((depths[source] for source in earlier), default=-1)
        for source in earlier:
            readers[source].append(box)
    layers = defaultdict(list)
    for box in reversed(range(len(sources))):
        depths[box] = min((depths[reader] - 1 for reader in readers[box]), default=depths[box])
        layers[depths[box]].append(box)
    columns, rows, row = [0.0] * len(sources), [0] * len(sources), 0
    for depth in sorted(layers, reverse=True):
        wished = {
            box: fmean([columns[r] for r in readers[box] if depths[r] == depth + 1] or [0])
            for box in reversed(layers[depth])
        }
        ordered = sorted(wished, key=wished.__getitem__)
        for start in range(0, len(ordered), _WIDEST_ROW):
            boxes = ordered[start : start + _WIDEST_ROW]
            # Halving the middle keeps a deep graph from drifting sideways.
            middle = fmean(wished[box] for box in boxes) / 2
            for place, box in enumerate(boxes):
                columns[box], rows[box] = middle + place - (len(boxes) - 1) / 2, row
            row += 1
    left = min(columns, default=0)
    return [(round(x - left, 2), row - 1 - y) for x, y in zip(columns, rows, strict=True)]

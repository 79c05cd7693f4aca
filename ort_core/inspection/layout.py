"""Places on a grid for the boxes of a graph that is drawn from the top down."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

_WIDEST_ROW = 12


def lay_out(
    sources: Sequence[Sequence[int]], sizes: Sequence[tuple[int, int]]
) -> list[tuple[int, int]]:
    """The column and the row of each block's first cell.

    `sources` has the earlier blocks that each one reads, and `sizes` its columns and rows.
    A block lies as low as its readers allow, and as nearly above them as there is room for.
    """
    readers: list[list[int]] = [[] for _ in sources]
    depths = [0] * len(sources)
    for block, earlier in enumerate(sources):
        depths[block] = 1 + max((depths[source] for source in earlier), default=-1)
        for source in earlier:
            readers[source].append(block)
    layers = defaultdict(list)
    for block in reversed(range(len(sources))):
        depths[block] = min((depths[r] - 1 for r in readers[block]), default=depths[block])
        layers[depths[block]].append(block)
    columns, tops, height = [0] * len(sources), [0] * len(sources), 0
    for depth in sorted(layers, reverse=True):
        wished = {
            block: fmean([columns[r] for r in readers[block] if depths[r] == depth + 1] or [0])
            for block in reversed(layers[depth])
        }
        ordered = sorted(wished, key=wished.__getitem__)
        for start in range(0, len(ordered), _WIDEST_ROW):
            blocks = ordered[start : start + _WIDEST_ROW]
            # Halving the middle keeps a deep graph from drifting sideways.
            middle = fmean(wished[block] for block in blocks) / 2
            column = round(middle - (sum(sizes[block][0] for block in blocks) - 1) / 2)
            for block in blocks:
                columns[block], tops[block] = column, height + sizes[block][1]
                column += sizes[block][0]
            height = max(tops[block] for block in blocks)
    left = min(columns, default=0)
    return [(x - left, height - top) for x, top in zip(columns, tops, strict=True)]

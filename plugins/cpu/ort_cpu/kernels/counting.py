"""Walking through the elements of an array in order, without a division for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ort_cpu.codegen.function import Function, unravel
from ort_cpu.codegen.values import I64, Index


class Cursor:
    """A position in a row-major array of these sizes."""

    def __init__(self, f: Function, first: Index, sizes: Sequence[Index]) -> None:
        self._f, self._sizes = f, sizes
        self._coordinates = [f.variable(coordinate) for coordinate in unravel(first, sizes)]

    @contextmanager
    def take(self, count: Index) -> Iterator[tuple[Index, list[Index]]]:
        """A loop over the next `count` elements: their number, from 0, and their coordinates."""
        with self.runs(count) as (taken, (*outer, start), length), self._f.loop(length) as number:
            yield taken + number, [*outer, start + number]

    @contextmanager
    def runs(self, count: Index) -> Iterator[tuple[Index, list[Index], Index]]:
        """A loop over those of the next `count` elements that lie together along the last axis.

        It gives the first one's number and coordinates, and how many there are.
        """
        f, last = self._f, self._coordinates[-1]
        if len(self._sizes) == 1:
            yield 0, [start := last.get()], count
            last.set(start + count)
            return
        done = f.variable(0)
        with f.when(done.get() < count), f.repeat() as again_if:
            *outer, start = (coordinate.get() for coordinate in self._coordinates)
            taken = done.get()
            length = f.min(count - taken, self._sizes[-1] - start)
            yield taken, [*outer, start], length
            self._advance(length)
            done.set(taken + length)
            again_if(done.get() < count)

    def _advance(self, carry: Index) -> None:
        for axis, coordinate in reversed(list(enumerate(self._coordinates))):
            following = coordinate.get() + carry
            if axis:
                wraps = following.equals(self._sizes[axis])
                following, carry = self._f.select(wraps, 0, following), wraps.to(I64)
            coordinate.set(following)

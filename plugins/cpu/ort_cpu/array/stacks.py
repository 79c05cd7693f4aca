"""The outputs of Loop and Scan that have a row for each iteration."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ort_core.provider import Array

_BELIEVED_BYTES = 1 << 23


class Stacks:
    """Holds up to `most` rows of each output.

    A row is copied as it comes, so that the body can write the next to the same, cached, memory.
    """

    def __init__(self, most: float) -> None:
        self.count, self._room, self._most = 0, 0, most
        self._stacks: list[Array] = []
        self._shapes: list[tuple[int, ...]] = []

    def add(self, rows: Sequence[Array]) -> None:
        if (count := self.count) == self._room:
            self._grow(rows)
        for index, row in enumerate(rows):
            if row.shape != self._shapes[index]:
                raise ValueError(f"a row has the shape {row.shape}, after {self._shapes[index]}")
            self._stacks[index][count, ...] = row
        self.count = count + 1

    def _grow(self, rows: Sequence[Array]) -> None:
        """A loop may end long before its limit, so that is believed only if it is near."""
        near = max(_BELIEVED_BYTES // (1 + sum(row.nbytes for row in rows)), 8 * self.count, 1)
        self._room = (
            int(self._most) if self._most <= near else int(min(self._most, max(2 * self.count, 8)))
        )
        if not self.count:
            self._stacks = [np.empty((0, *row.shape), row.dtype) for row in rows]
            self._shapes = [row.shape for row in rows]
        for index, old in enumerate(self._stacks):
            self._stacks[index] = np.empty((self._room, *old.shape[1:]), old.dtype)
            self._stacks[index][: self.count] = old

    def finished(self) -> list[Array]:
        if self.count == self._room:
            return self._stacks
        return [stack[: self.count].copy() for stack in self._stacks]

"""Topological orders, and runs of one colour within them."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")


class CycleError(Exception, Generic[Item]):
    def __init__(self, member: Item) -> None:
        super().__init__(member)
        self.member = member


def group_in_order(
    items: Sequence[Item],
    reads: Callable[[Item], Iterable[Hashable]],
    writes: Callable[[Item], Iterable[Hashable]],
    colour: Callable[[Item], int] = lambda _: 0,
) -> list[list[Item]]:
    """Split `items` into few groups of one colour each, such that they can run in that order.

    Each colour has a queue of ready items, and the lowest colour that has any is drained first.
    The result is a topological order, so no group can depend on a later one.
    """
    writer = {key: index for index, item in enumerate(items) for key in writes(item)}
    needs = [{writer[key] for key in reads(item) if key in writer} for item in items]
    followers: list[list[int]] = [[] for _ in items]
    ready: dict[int, list[int]] = {}
    for index, needed in enumerate(needs):
        for earlier in needed:
            followers[earlier].append(index)
        if not needed:
            ready.setdefault(colour(items[index]), []).append(index)
    groups = []
    while ready:
        queue, group = ready[current := min(ready)], []
        while queue:
            group.append(items[index := heapq.heappop(queue)])
            for later in followers[index]:
                needs[later].remove(index)
                if not needs[later]:
                    heapq.heappush(ready.setdefault(colour(items[later]), []), later)
        del ready[current]
        groups.append(group)
    if any(needs):
        index, seen = next(i for i, needed in enumerate(needs) if needed), set()
        while index not in seen:
            seen.add(index)
            index = min(needs[index])
        raise CycleError(items[index])
    return groups

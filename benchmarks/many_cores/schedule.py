"""Playing a step's items through the scheduler's rules, with stated costs for synchronisation."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence

from benchmarks.many_cores.items import Step
from ort_cpu.runtime.layout import SHARED_CYCLES
from ort_cpu.runtime.scheduler import sharing

TRANSFER = 70e-9  # seconds for a cache line to move between cores
OVERLAPPED = 20e-9  # the same, for each of several that one core asks for together
TO_START = 4  # transfers before a worker's first item: its ticket twice, arguments and operands
TO_FINISH = 2  # after the last item: the count is written, and then read


def modelled_seconds(step: Step, speeds: Sequence[float]) -> float:
    """`speeds` has each core's, as a share of the measuring one's. The caller has the first."""
    items = step.seconds.tolist()
    sharers, looks = sharing(len(items), step.cycles, len(speeds), min)
    if sharers == 1 or step.cycles < SHARED_CYCLES:
        return float(sum(items)) / speeds[0]
    edges = [-(-len(items) * thread // sharers) for thread in range(sharers + 1)]
    tickets = [iter(items[edges[thread] : edges[thread + 1]]) for thread in range(sharers)]
    ends = [0.0] * sharers  # of each ticket's last item

    def work(thread: int) -> Iterator[tuple[float, int | None]]:
        """The time of each thing that the thread does and, if it is an item, from which ticket."""
        yield (sharers - thread) * OVERLAPPED + TO_START * TRANSFER * (thread > 0), None
        for turn in range(1 + looks if thread else sharers):
            if turn:
                yield TRANSFER if thread or turn == 1 else OVERLAPPED, None
            for seconds in tickets[owner := (thread + turn) % sharers]:
                yield seconds / speeds[thread] + TRANSFER * (turn > 0), owner

    threads, clocks = [*map(work, range(sharers))], [(0.0, thread) for thread in range(sharers)]
    caller_done = 0.0
    while clocks:
        now, thread = heapq.heappop(clocks)
        if action := next(threads[thread], None):
            heapq.heappush(clocks, (now + action[0], thread))
            if (owner := action[1]) is not None:
                ends[owner] = max(ends[owner], now + action[0])
        elif thread == 0:
            caller_done = now
    for end in sorted(ends):  # the caller watches all the counts, and fetches each as it changes
        caller_done = max(caller_done, end + TO_FINISH * TRANSFER) + OVERLAPPED
    return caller_done

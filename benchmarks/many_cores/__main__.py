"""The modelled gain of each zoo row from many threads.

    python dev.py bench many_cores [NAME ...] [--threads 16] [--worst 5]

Items are timed on one core, divided as for that many threads. The model has no limit on memory's
bandwidth, and no cost for the data that cores hand each other but that of a first cache line.
"""

from __future__ import annotations

import argparse
import os
from collections import Counter
from collections.abc import Sequence

from benchmarks import zoo
from benchmarks.many_cores.items import Run, Timer, quickest
from benchmarks.many_cores.schedule import modelled_seconds

_REPEATS = 4
_LONG, _GOAL = 0.002, 11  # seconds on one thread, and the gain that such a row should have
_SLOW = 0.5  # the speed of every second core, in the last column


def timed(timers: Sequence[Timer], feeds: zoo.Feeds) -> list[Run]:
    turns = [[timer.run(feeds) for timer in timers] for _ in range(_REPEATS)]
    return [*map(quickest, zip(*turns, strict=True))]


def modelled(run: Run, speeds: Sequence[float]) -> float:
    return run.serial + sum(modelled_seconds(step, speeds) for step in run.steps)


def print_losses(run: Run, threads: int, count: int) -> None:
    """The steps that lose most against an even share, with equal ones together."""
    losses = Counter({"outside the items": run.serial})
    for step in run.steps:
        loss = modelled_seconds(step, [1] * threads) - step.seconds.sum() / threads
        losses[f"{step.kernel}, {len(step.seconds)} items, {step.cycles} cycles"] += loss
    for label, seconds in losses.most_common(count):
        print(f"    {seconds * 1e3:.3f} ms  {label}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every workload")
    parser.add_argument("--threads", type=int, default=16)
    parser.add_argument("--worst", type=int, default=0, help="list so many steps that lose most")
    args = parser.parse_args()
    os.environ["ORT_CORE_CACHE"] = "0"
    even, uneven = [1.0] * args.threads, [_SLOW if n % 2 else 1.0 for n in range(args.threads)]
    sizes = (f"{size}: one thread, ms | Modelled gain" for size in ("Small", "Large"))
    print(f"| Workload | {' | '.join(sizes)} | With slow cores |\n|---|{'--:|' * 5}")
    long_gains = []
    for name in args.names or zoo.WORKLOADS:
        timers = [Timer(zoo.model_path(name), threads) for threads in (1, args.threads)]
        pairs, cells = [timed(timers, zoo.feeds(name, size)) for size in ("small", "large")], [name]
        for alone, divided in pairs:
            gain = round(alone.seconds / modelled(divided, even), 1)
            cells += f"{alone.seconds * 1e3:.3g}", f"{gain:.1f}"
            long_gains += [gain] * int(alone.seconds > _LONG)
        cells.append(f"{alone.seconds / modelled(divided, uneven):.1f}")
        print(f"| {' | '.join(cells)} |", flush=True)
        for _, divided in pairs:
            print_losses(divided, args.threads, args.worst)
    rows, reached = len(long_gains), sum(gain >= _GOAL for gain in long_gains)
    print(f"\nOf the {rows} rows over {_LONG * 1e3:.0f} ms, {reached} gain {_GOAL} times or more.")


if __name__ == "__main__":
    main()

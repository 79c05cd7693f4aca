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
_SLOW = 0.5  # the speed of every second core, in the last column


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
    print("| Workload | Size | One thread, ms | Modelled gain | With slow cores |")
    print("|---|---|--:|--:|--:|")
    for name in args.names or zoo.WORKLOADS:
        timers = [Timer(zoo.model_path(name), threads) for threads in (1, args.threads)]
        for size in ("small", "large"):
            feeds = zoo.feeds(name, size)
            turns = [[timer.run(feeds) for timer in timers] for _ in range(_REPEATS)]
            alone, divided = map(quickest, zip(*turns, strict=True))
            gains = (f"{alone.seconds / modelled(divided, cores):.1f}" for cores in (even, uneven))
            print(f"| {name} | {size} | {alone.seconds * 1e3:.3g} | {' | '.join(gains)} |")
            print_losses(divided, args.threads, args.worst)


if __name__ == "__main__":
    main()

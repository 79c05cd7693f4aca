"""One engine in a process of its own, timing short bursts on request."""

from __future__ import annotations

import multiprocessing
import statistics
import time
from multiprocessing.connection import Connection
from typing import Any

from benchmarks import zoo
from benchmarks.engines import Run, open_engine, peak_megabytes

BURST_SECONDS = 0.15
PATIENCE_SECONDS = 300
VARIED_CALLS = 8  # per burst
LAST_CHECK = -1  # in place of a round's number
LAST_SEED = 1000


def timed(run: Run, feed: zoo.Feeds) -> float:
    start = time.perf_counter()
    run(feed)
    return time.perf_counter() - start


def burst(run: Run, name: str, size: zoo.Size, number: int) -> float:
    if size == "varied":
        seeds = range(1 + number * VARIED_CALLS, 1 + (number + 1) * VARIED_CALLS)
        feeds = [zoo.feeds(name, size, seed) for seed in seeds]
        return statistics.mean(timed(run, feed) for feed in feeds)
    feeds = [zoo.feeds(name, size, seed) for seed in (0, 1)]
    times: list[float] = []
    deadline = time.perf_counter() + BURST_SECONDS
    while len(times) < 2 or time.perf_counter() < deadline:
        times.append(timed(run, feeds[len(times) % 2]))
    return statistics.median(times)


def serve(engine: str, name: str, size: zoo.Size, threads: int, pipe: Connection) -> None:
    """Send the first outputs, then one burst for each round's number, then the last outputs."""
    try:
        feed, start = zoo.feeds(name, size), time.perf_counter()
        run = open_engine(engine, zoo.model_path(name), threads)
        pipe.send((run(feed), time.perf_counter() - start))
        while (number := pipe.recv()) != LAST_CHECK:
            pipe.send((burst(run, name, size, number), peak_megabytes()))
        pipe.send(run(zoo.feeds(name, size, LAST_SEED)))
    except EOFError:
        pass
    except Exception as error:  # an engine's failure is a result
        pipe.send(f"{type(error).__name__}: {' '.join(str(error).split())[:120]}")


class Worker:
    def __init__(self, engine: str, name: str, size: zoo.Size, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=serve, args=(engine, name, size, threads, far_end))
        self.process.start()
        far_end.close()

    def answer(self, round_number: int | None = None) -> Any:
        """The worker's next message, or a string that says why there is none."""
        try:
            if round_number is not None:
                self.pipe.send(round_number)
            return self.pipe.recv() if self.pipe.poll(PATIENCE_SECONDS) else "no answer"
        except (EOFError, OSError):
            return "its process ended"

    def close(self) -> None:
        self.process.kill()
        self.process.join()

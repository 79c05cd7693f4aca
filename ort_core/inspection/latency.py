"""Timing runtimes in turns, each in a process of its own.

Those processes import this module, so it imports no runtime.
"""

from __future__ import annotations

import multiprocessing
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from ort_core.errors import Fail

_ROUNDS = 8
_PAUSE = 0.05  # lets the other runtime's threads stop spinning

_run: Callable[[], object]  # of this worker process


@dataclass(frozen=True)
class Contender:
    module: str
    providers: Sequence[tuple[str, Mapping[str, str]]]
    config: Mapping[str, str]
    threads: int
    dims: Mapping[str, int]


@dataclass(frozen=True)
class Measurement:
    """Times are in seconds. `start_up` goes from the import to the first result."""

    runtime: str
    median: float = 0
    least: float = 0
    ninetieth: float = 0
    runs: int = 0
    start_up: float = 0
    peak_bytes: int | None = None
    error: str = ""


def measure(
    model: Path,
    contenders: Sequence[Contender],
    feeds: Mapping[str, Any],
    seconds: float,
    report: Callable[[str], None],
) -> list[Measurement]:
    """One measurement for each contender. Only the first one's failure is an error."""
    spawn = multiprocessing.get_context("spawn")
    workers: dict[str, ProcessPoolExecutor] = {}
    start_ups, failures = {}, []
    with ExitStack() as stack:
        for contender in contenders:
            name = contender.module.replace("_", "-")
            report(f"Starting {name}")
            worker = stack.enter_context(ProcessPoolExecutor(1, spawn))
            try:
                start_ups[name] = worker.submit(_start, contender, model, feeds).result()
            except Exception as error:
                if not workers:
                    raise
                failures.append(Measurement(name, error=str(error)))
            else:
                workers[name] = worker
        times: dict[str, list[float]] = {name: [] for name in workers}
        for number in range(1, _ROUNDS + 1):
            for name, worker in workers.items():
                report(f"Timing {name}, round {number} of {_ROUNDS}")
                time.sleep(min(_PAUSE, seconds))
                times[name] += worker.submit(_time, seconds / _ROUNDS).result()
        return [
            Measurement(
                name,
                statistics.median(taken),
                min(taken),
                statistics.quantiles(taken, n=10, method="inclusive")[-1],
                len(taken),
                start_ups[name],
                workers[name].submit(_peak_bytes).result(),
            )
            for name, taken in times.items()
        ] + failures


def _start(contender: Contender, model: Path, feeds: Mapping[str, Any]) -> float:
    global _run
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    start = time.perf_counter()
    try:
        runtime = import_module(contender.module)
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = contender.threads, 4
        for entry in contender.config.items():
            options.add_session_config_entry(*entry)
        for dim in contender.dims.items():
            options.add_free_dimension_override_by_name(*dim)
        session = runtime.InferenceSession(
            model, options, contender.providers, enable_fallback=False
        )
        _run = partial(session.run, None, feeds)
        _run()
    except Exception as error:
        raise Fail(str(error)) from None  # a peer's own exception may not pickle
    return time.perf_counter() - start


def _time(seconds: float) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or not times:
        _run()
        times.append(time.perf_counter() - start)
    return times


def _peak_bytes() -> int | None:
    if sys.platform == "linux":  # where getrusage also counts what the parent process held
        found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
        return int(found[1]) * 1024 if found else None
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

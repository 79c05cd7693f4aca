"""Timing each item of each step, as they are divided for many threads, but on one."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

import ort_core
from benchmarks import zoo
from ort_cpu.codegen.function import Function, Variable
from ort_cpu.codegen.jit import machine_code
from ort_cpu.codegen.linker import Linker
from ort_cpu.codegen.loader import Library
from ort_cpu.codegen.target import choose_target
from ort_cpu.codegen.values import I64, Ptr, Val
from ort_cpu.runtime import scheduler
from ort_cpu.runtime.batching import run_item
from ort_cpu.runtime.layout import Effort, Job
from ort_cpu.runtime.thread_pool import ThreadPool

# Its length, and for each step the kernel, the items, the cycles and a clock around each item.
_LOG = np.zeros(1 << 23, np.int64)
_WARMING = 0.05  # seconds


@dataclass(frozen=True)
class Step:
    """`cycles` is the planner's estimate, by which the scheduler chooses the threads."""

    kernel: str
    cycles: int
    seconds: np.ndarray


@dataclass(frozen=True)
class Run:
    """`serial` is the time outside the items: Python, the array tier and walking the table."""

    steps: list[Step]
    serial: float

    @property
    def seconds(self) -> float:
        return self.serial + sum(step.seconds.sum() for step in self.steps)


def _clock(f: Function) -> Val:
    kind = "cycle" if f.target.architecture == "x86_64" else "steady"
    return Val(f, f.call(f"llvm.read{kind}counter", "i64"), I64)


@dataclass(frozen=True)
class _TimingRunner(scheduler.Runner):
    def run_step(self, f: Function, pool: Ptr, job: Job, effort: Effort, has_pool: Variable) -> Val:
        log = f.pointer(f.index(_LOG.ctypes.data), I64)
        record = log + (log.load() + 1)
        with f.when(effort.items > 0):
            with f.when(log.load() + effort.items + 5 > len(_LOG)):
                f.call("llvm.trap", None)
            log.store(log.load() + effort.items + 4)
            kernel = f.pointer(job.part, I64).load()  # a batch has the name of its last step
            for word, value in enumerate((kernel, *effort, _clock(f))):
                (record + word).store(value)
            with f.loop(effort.items) as item:
                run_item(f, job, item, 0)
                (record + (item + 4)).store(_clock(f))
        return f.index(0)


class Timer:
    """Use it with the start-up cache off, since its code holds the log's address."""

    def __init__(self, model: Path, threads: int) -> None:
        self._names: dict[int, str] = {}
        options, load = ort_core.SessionOptions(intra_op_num_threads=threads), Library.load

        def load_and_name(library: Library) -> None:
            load(library)
            self._names |= {library.address + offset: name for name, offset, _ in library.symbols}

        with (
            mock.patch.object(scheduler, "Runner", _TimingRunner),
            mock.patch.object(Library, "load", load_and_name),
        ):
            self._session = ort_core.InferenceSession(model, options)

    def run(self, feeds: zoo.Feeds) -> Run:
        """The last of as many runs as warm the caches."""
        warm = time.perf_counter() + _WARMING
        with mock.patch.object(ThreadPool, "wake", lambda *_: None):
            while True:
                _LOG[0], start = 0, time.perf_counter()
                self._session.run(None, feeds)
                if start + (seconds := time.perf_counter() - start) > warm:
                    break
        steps = list(self._steps())
        return Run(steps, seconds - Run(steps, 0).seconds)

    def _steps(self) -> Iterator[Step]:
        position = 1
        while position <= _LOG[0]:
            kernel, items, cycles = _LOG[position : position + 3].tolist()
            ticks = np.diff(_LOG[position + 3 :][: items + 1])
            yield Step(self._names[kernel], cycles, ticks * _seconds_of_a_tick())
            position += items + 4


def quickest(runs: Sequence[Run]) -> Run:
    """Each item at its best, which leaves out what other processes took."""
    steps = [
        Step(same[0].kernel, same[0].cycles, np.min([step.seconds for step in same], 0))
        for same in zip(*(run.steps for run in runs), strict=True)
    ]
    return Run(steps, min(run.serial for run in runs))


@dataclass(frozen=True)
class _Clock:
    def write(self, f: Function) -> None:
        f.leave(_clock(f))


@cache
def _seconds_of_a_tick() -> float:
    with Linker(threads=1) as linker:
        number = linker.add(machine_code(_Clock(), choose_target("")))
        linker.link()
    linker.library.load()
    clock = ctypes.CFUNCTYPE(ctypes.c_int64)(linker.library.address_of(number))
    start, ticks = time.perf_counter(), clock()
    time.sleep(0.2)
    return (time.perf_counter() - start) / (clock() - ticks)

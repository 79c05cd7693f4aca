"""Time and peak memory from `import` to the first result in a new process, beside onnxruntime.

    python dev.py bench startup [NAME ...] [--rounds N]

Each zoo model runs at its small size. NumPy and the feeds are loaded before the clock starts. The
cold start has an empty cache. Warm starts take turns with onnxruntime, and a figure is the median.
"""

from __future__ import annotations

import argparse
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import zoo
from benchmarks.engines import ORACLE

SUBJECT = "ort_core"
HALF_TIME_MODEL = "smollm2"  # its warm start must take half of onnxruntime's time
_ON_THE_CPU = "benchmarks.first_result", str(os.cpu_count())


@dataclass(frozen=True)
class Start:
    seconds: float
    megabytes: float
    imported_onnx: bool = False

    @staticmethod
    def median(starts: Sequence[Start]) -> Start:
        return Start(
            statistics.median(start.seconds for start in starts),
            statistics.median(start.megabytes for start in starts),
            any(start.imported_onnx for start in starts),
        )

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s {self.megabytes:5.0f} MB"


def measure(
    model: Path, feeds: zoo.Feeds, rounds: int, child: tuple[str, str] = _ON_THE_CPU
) -> tuple[Start, Start, Start]:
    """The peer's start, and ours cold and warm. `child` is a module, and its last argument."""
    module, argument = child
    with tempfile.TemporaryDirectory() as scratch:
        (feeds_file := Path(scratch, "feeds")).write_bytes(pickle.dumps(feeds))
        environment = os.environ | {"ORT_CORE_CACHE": "1", "ORT_CORE_CACHE_DIR": f"{scratch}/cache"}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode

        def start(engine: str) -> Start:
            command = [sys.executable, "-m", module, engine, str(model), str(feeds_file), argument]
            lines = subprocess.check_output(command, env=environment).splitlines()
            return Start(*next(json.loads(line) for line in lines if line.startswith(b"[")))

        start(ORACLE)  # brings the model into the page cache
        cold = start(SUBJECT)
        peer, warm = zip(*((start(ORACLE), start(SUBJECT)) for _ in range(rounds)), strict=True)
    return Start.median(peer), cold, Start.median(warm)


def cells(timed: Sequence[Start], weighed: Sequence[Start]) -> str:
    """Those of a row in docs/cache.md."""
    seconds = (f"{start.seconds:.2f}" for start in timed)
    return " | ".join([*seconds, *(f"{start.megabytes:.0f}" for start in weighed)])


def missed_goals(model: Path, peer: Start, cold: Start, warm: Start) -> list[str]:
    budget = peer.seconds / 2 if model.parent.name == HALF_TIME_MODEL else peer.seconds + 0.2
    goals = {
        "cold time": cold.seconds <= 1 + 2 * peer.seconds,
        "warm time": warm.seconds <= budget,
        "warm memory": warm.megabytes <= peer.megabytes + 60,
        "no import of onnx": not warm.imported_onnx,
    }
    return [goal for goal, is_met in goals.items() if not is_met]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every workload")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(f"| Model | {ORACLE}, s | Cold, s | Warm, s | {ORACLE}, peak MB | Warm, peak MB |")
    print("|---|---|---|---|---|---|")
    missed = {}
    for name in args.names or zoo.WORKLOADS:
        peer, cold, warm = measure(model := zoo.model_path(name), zoo.feeds(name), args.rounds)
        print(f"| {name} | {cells([peer, cold, warm], [peer, warm])} |", flush=True)
        missed[name] = missed_goals(model, peer, cold, warm)
    misses = [f"{name} ({', '.join(goals)})" for name, goals in missed.items() if goals]
    print(f"\nGoals missed: {', '.join(misses) or 'none'}")


if __name__ == "__main__":
    main()

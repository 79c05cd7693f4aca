"""Time a runtime beside its peers on the zoo's models, in one run.

    python dev.py bench [NAME ...] [--sizes small large varied] [--threads N] [--json FILE]

Each engine lives in a process of its own, and the engines take turns in short bursts, so a
drift in the machine's speed reaches all of them. A figure is the median of the bursts' medians.
Every engine gets the same thread count and computes in the precision that the model declares.
An engine whose outputs differ from onnxruntime's, before the timing or on a new feed after it,
gets no figure. At the sizes "small" and "large", calls alternate between two feeds of one shape.
At "varied", every call brings a newly drawn shape, as real text and images do, and the figure is
the mean, so that stalls count.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks import zoo
from benchmarks.agreement import compare
from benchmarks.engines import ORACLE, PEERS
from benchmarks.worker import LAST_CHECK, Worker

SETTLE_SECONDS = 0.12  # lets an engine's idle threads stop spinning


def measure(name: str, size: zoo.Size, engines: list[str], threads: int, rounds: int) -> dict:
    results: dict[str, dict[str, Any]] = {engine: {} for engine in engines}
    workers: dict[str, Worker] = {}
    expected = None
    for engine in sorted(engines, key=lambda engine: engine != ORACLE):
        worker, result = Worker(engine, name, size, threads), results[engine]
        if isinstance(answer := worker.answer(), str):
            result["failure"] = answer
        else:
            outputs, result["first_result_s"] = answer
            expected = outputs if engine == ORACLE else expected
            compare(result, outputs, expected, zoo.tolerance(name))
        if "failure" in result:
            worker.close()
        else:
            workers[engine] = worker
    bursts: dict[str, list[float]] = {engine: [] for engine in workers}
    for number in range(rounds):
        for engine, worker in workers.items():
            time.sleep(SETTLE_SECONDS)
            if isinstance(answer := worker.answer(number), str):
                results[engine].setdefault("failure", answer)
            else:
                bursts[engine].append(answer[0])
                results[engine]["peak_mb"] = answer[1]
    last = {engine: worker.answer(LAST_CHECK) for engine, worker in workers.items()}
    for engine, worker in workers.items():
        worker.close()
        compare(results[engine], last[engine], last.get(ORACLE), zoo.tolerance(name))
        if "failure" not in results[engine]:
            average = statistics.mean if size == "varied" else statistics.median
            results[engine]["ms"] = 1e3 * average(bursts[engine])
    return {"workload": name, "size": size, "engines": results}


def speedup(row: dict, subject: str, peers: tuple[str, ...]) -> float:
    """The fastest peer's time over the subject's; 0 where either has no figure."""
    times = [row["engines"][peer]["ms"] for peer in peers if "ms" in row["engines"].get(peer, {})]
    return min(times, default=0) / row["engines"][subject].get("ms", float("inf"))


def describe(result: dict[str, Any]) -> str:
    if "failure" in result:
        return result["failure"][:60]
    return f"{result['ms']:.4g} ms ({result['first_result_s']:.1f} s, {result['peak_mb']:.0f} MB)"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every workload")
    parser.add_argument("--subject", default="ort_core")
    parser.add_argument("--sizes", nargs="+", default=["small", "large", "varied"])
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    if missing := [peer for peer in PEERS if importlib.util.find_spec(peer) is None]:
        parser.error(f"install the peers first: {', '.join(missing)}")
    engines = list(dict.fromkeys([args.subject, *PEERS]))

    print(f"latency (import to first result, peak memory): {' | '.join(engines)}")
    rows = []
    for name in args.names or zoo.WORKLOADS:
        for size in args.sizes:
            if size == "varied" and name not in zoo.VARIED:
                continue
            rows.append(row := measure(name, size, engines, args.threads, args.rounds))
            cells = " | ".join(f"{describe(result):28}" for result in row["engines"].values())
            ratio = speedup(row, args.subject, PEERS)
            print(f"{name:19}{size:6}{ratio:6.2f}x  {cells}", flush=True)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    if failed := sum(not speedup(row, args.subject, PEERS) for row in rows):
        print(f"{failed} of {len(rows)} rows failed")
        return 1
    over_oracle, over_best = (
        [speedup(row, args.subject, peers) for row in rows] for peers in ((ORACLE,), PEERS)
    )
    print(
        f"geometric mean {statistics.geometric_mean(over_oracle):.2f}x {ORACLE}, "
        f"{statistics.geometric_mean(over_best):.2f}x the fastest peer, "
        f"worst row {min(over_best):.2f}x"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())

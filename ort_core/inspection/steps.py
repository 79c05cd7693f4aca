"""Where a run's time goes."""

from __future__ import annotations

import json
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ort_core.plugins.discovery import CPU
from ort_core.session.inference_session import InferenceSession

_MOST_RUNS = 20


@dataclass(frozen=True)
class Step:
    """`seconds` is the median time that it takes in a run. It belongs to the model's `node`.

    `position` is its place in a run, and `writes` has its values if it may fuse several nodes.
    With `is_partition`, it is all of a device's partition.
    """

    name: str
    op_type: str
    node: str
    provider: str
    seconds: float
    position: int
    writes: tuple[str, ...]
    is_partition: bool


def timed_steps(session: InferenceSession, feeds: Mapping[str, Any], seconds: float) -> list[Step]:
    """Run a session that is being profiled for about `seconds`. The costliest step is first."""
    deadline = time.perf_counter() + seconds
    for count in range(1, _MOST_RUNS + 1):
        session.run(None, feeds)
        if count >= 2 and time.perf_counter() > deadline:
            break
    times: dict[tuple[str, str, str, str], Counter[int]] = defaultdict(Counter)
    writes: dict[str, set[str]] = defaultdict(set)
    run = 0
    for entry in json.loads(Path(session.end_profiling()).read_text("utf-8")):
        details = entry["args"]
        run += entry["name"] == "model_run"
        if entry["cat"] == "Node" and "note" not in details and run > 1:  # the first warms up
            name = entry["name"].removesuffix("_kernel_time")
            key = name, details["op_name"], details["node"], details["provider"]
            times[key][run] += entry["dur"]
            writes[name].update(details.get("writes", ()))
    nodes = {node.name for node in session.explain()}
    steps = []
    for position, (key, runs) in enumerate(times.items()):
        name, op_type, node, provider = key
        median, written = statistics.median(runs.values()) / 1e6, tuple(sorted(writes[name]))
        is_partition = provider != CPU and (node not in nodes or op_type.endswith("Partition"))
        steps.append(Step(*key, median, position, written, is_partition))
    return sorted(steps, key=lambda step: -step.seconds)

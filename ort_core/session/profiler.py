"""A session's profile, as a Chrome trace with the fields that onnxruntime writes."""

from __future__ import annotations

import itertools
import json
import os
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ort_core.execution.run_state import Event
from ort_core.partitioning.explanation import Explanation
from ort_core.plugins.discovery import CPU

MAX_EVENTS = 1_000_000
_UNTIMED = "no time of its own: it is part of another step, or was not reached"
_serials = itertools.count()


class Profiler:
    def __init__(self, prefix: str | os.PathLike[str]) -> None:
        self.start_time_ns, self._origin = time.time_ns(), time.perf_counter()
        stamp = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{os.getpid()}_{next(_serials)}"
        self.path = Path(f"{os.fspath(prefix)}_{stamp}.json").absolute()
        self._spans: list[tuple[Event, int, list[Event]]] = []
        self._room = MAX_EVENTS

    def record(self, name: str, start: float, steps: list[Event]) -> None:
        """Add a span that ends now, with the steps that ran in it."""
        if self._room <= 0:
            warnings.warn(f"the profile is full at {MAX_EVENTS:,} events", stacklevel=2)
            return
        self._room -= 1 + len(steps)
        span = Event(name, "", start, time.perf_counter() - start)
        self._spans.append((span, threading.get_native_id(), steps))

    def write(self, explanation: Explanation) -> str:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lines = map(json.dumps, self._entries(explanation))
        self.path.write_text("[\n" + ",\n".join(lines) + "\n]\n", "utf-8")
        return str(self.path)

    def _entries(self, explanation: Explanation) -> Iterator[dict[str, Any]]:
        spans = list(self._spans)
        placed = {node.name: node for node in explanation if node.provider}
        # A name that no node explains is a device's own.
        others = (node.provider for node in placed.values() if node.provider != CPU)
        device_provider = next(others, CPU)
        untimed = dict(placed)
        for span, thread, steps in spans:
            yield self._entry("Session", span.name, span, thread, {})
            for step in steps:
                name = next(filter(placed.__contains__, _origins(step.name)), step.name)
                untimed.pop(name, None)
                provider = placed[name].provider if name in placed else device_provider
                yield self._node(step, thread, node=name, provider=provider)
        for span, thread, _ in [entry for entry in spans if entry[0].name == "model_run"][:1]:
            for node in untimed.values():
                mark = Event(node.name, node.op_type, span.start, 0)
                yield self._node(
                    mark, thread, node=node.name, provider=node.provider, note=_UNTIMED
                )

    def _node(self, step: Event, thread: int, **details: Any) -> dict[str, Any]:
        details["op_name"] = step.op_type
        if step.writes:
            details["writes"] = step.writes
        return self._entry("Node", f"{step.name}_kernel_time", step, thread, details)

    def _entry(
        self, category: str, name: str, event: Event, thread: int, details: dict[str, Any]
    ) -> dict[str, Any]:
        return {
            "cat": category,
            "name": name,
            "ph": "X",
            "pid": os.getpid(),
            "tid": thread,
            "ts": round((event.start - self._origin) * 1e6, 3),
            "dur": round(event.duration * 1e6, 3),
            "args": details,
        }


def _origins(name: str) -> Iterable[str]:
    """A node that a rewrite makes is named after the one that it replaces, as in "a/Mul_2"."""
    while name:
        yield name
        name = name.rpartition("/")[0]

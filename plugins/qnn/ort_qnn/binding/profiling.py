"""The library's own profiling events."""

from __future__ import annotations

import csv
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_uint32, c_uint64, c_void_p
from dataclasses import astuple, dataclass
from pathlib import Path
from time import perf_counter

from ort_core.provider import Event, InvalidArgument, current_run
from ort_qnn.binding import abi
from ort_qnn.binding.backend import Backend

_UNITS = {1: "us", 2: "bytes", 3: "cycles", 4: "count"}
_COLUMNS = ("graph", "stage", "depth", "event", "value", "unit")


@dataclass(frozen=True)
class Measurement:
    """`depth` is 0 for an event, and more for its parts, such as single ops."""

    depth: int
    name: str
    value: int
    unit: str


class Profiler:
    """Writes events to a CSV file, and adds the timed ones to the session's profile."""

    def __init__(self, backend: Backend, level: int, file: str) -> None:
        self._backend, self._level = backend, level
        self._file = Path(file).absolute() if file else None
        self._lock = threading.Lock()
        self._write([])

    @contextmanager
    def measuring(self, graph: str, stage: str) -> Iterator[c_void_p]:
        """Gives a handle to pass to the one call that is measured."""
        library, start = self._backend.library, perf_counter()
        handle = library.create("profileCreate", self._backend.handle, self._level)
        try:
            yield handle
            measurements = list(self._events("profileGetEvents", handle, 0))
        finally:
            library.call("profileFree", handle)
        self._write([(graph, stage, *astuple(found)) for found in measurements])
        if (run := current_run()) and run.events is not None:
            timed = (found for found in measurements if found.unit == "us")
            run.events.extend(Event(found.name, "QNN", start, found.value / 1e6) for found in timed)

    def _events(self, lister: str, parent: c_void_p | int, depth: int) -> Iterator[Measurement]:
        library, ids, length = self._backend.library, POINTER(c_uint64)(), c_uint32()
        library.call(lister, parent, byref(ids), byref(length))
        for event_id in ids[: length.value]:
            event = abi.ProfileEvent()
            library.call("profileGetEventData", event_id, byref(event))
            name = (event.name or b"").decode(errors="replace")
            yield Measurement(depth, name, event.value, _UNITS.get(event.unit, ""))
            yield from self._events("profileGetSubEvents", event_id, depth + 1)

    def _write(self, rows: list[tuple[object, ...]]) -> None:
        if self._file is None:
            return
        try:
            with self._lock, self._file.open("a", newline="", encoding="utf-8") as stream:
                csv.writer(stream).writerows(rows if stream.tell() else [_COLUMNS, *rows])
        except OSError as error:
            raise InvalidArgument(f"cannot write to profiling_file_path: {error}") from None

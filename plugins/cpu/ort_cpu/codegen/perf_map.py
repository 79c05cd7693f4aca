"""Telling Linux's perf the names of generated functions."""

from __future__ import annotations

import os
from weakref import WeakSet

from ort_cpu.codegen.loader import Library

_announced: WeakSet[Library] = WeakSet()


def announce(library: Library) -> None:
    """perf reads this file and no other. It is in a shared folder, so no link is followed."""
    if library not in _announced:
        _announced.add(library)
        with open(f"/tmp/perf-{os.getpid()}.map", "a", opener=_open_privately) as file:
            for name, offset, size in library.symbols:
                file.write(f"{library.address + offset:x} {size:x} ort::{name}\n")


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o600)

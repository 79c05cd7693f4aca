"""Digests of files' contents, which are not read again while the system vouches for them."""

from __future__ import annotations

import hashlib
import os
import time
from pathlib import Path

from ort_core.cache.folder import CacheFolder

_WORTH_A_NOTE = 1 << 20  # bytes
_SECOND = 10**9
_TICK = _SECOND // 50  # longer than any system's step in file times, unless that is seconds


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def signature(status: os.stat_result) -> str | None:
    """It changes whenever the file does, since no program can set `st_ctime` back.

    On Windows that field is the time of creation, so nothing vouches for a file there.
    """
    fields = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None if os.name == "nt" else " ".join(map(str, fields))


def is_unchanged_since(status: os.stat_result, moment_ns: int) -> bool:
    changed = status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns
    return changed + (_TICK if changed % _SECOND else 2 * _SECOND) < moment_ns


def content_digest(source: Path | bytes, folder: CacheFolder) -> str:
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    now = time.time_ns()
    with source.open("rb") as stream:
        status = os.fstat(stream.fileno())
        signed = signature(status) if status.st_size >= _WORTH_A_NOTE else None
        stem = digest("content", signed)
        if signed and (note := folder.read_note(stem)):
            known, _, check = note.partition(" ")
            if check == digest(stem, known):
                return known
        found = hashlib.file_digest(stream, "sha256").hexdigest()
    if signed and is_unchanged_since(status, now):
        folder.write_note(stem, f"{found} {digest(stem, found)}")
        if stem.startswith("0"):  # now and then, for when nothing else is ever stored
            folder.trim()
    return found

"""The cache's files: their names, writing one atomically, and removing those that are not in use.

An entry and its note have the same stem. The stems of a model's shapes start with the model's. A
draft is a file that is being written, and its name has the size that it will reach.
"""

from __future__ import annotations

import os
import re
import stat
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import BinaryIO

from ort_core.cache.writer import paced

if sys.platform != "win32":
    import fcntl

ENTRY, NOTE, DRAFT = ".entry", ".note", ".partial"
OUR_NAMES = re.compile(r"([0-9a-f]{32}\.){1,2}(entry|note|partial)")
_BACKDATED = 2  # seconds


class Draft:
    """It is locked while it is open, which tells it from one whose writer was killed."""

    def __init__(self, folder: Path, size: int) -> None:
        self._path = folder / f"{os.urandom(16).hex()}.{size:032x}{DRAFT}"

    def __enter__(self) -> Draft:
        self._stream = open(self._path, "xb", opener=lambda path, how: os.open(path, how, 0o600))
        if sys.platform != "win32":
            with suppress(OSError):  # a file system without locks
                fcntl.flock(self._stream, fcntl.LOCK_EX)
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        try:
            self._stream.close()
        finally:
            _unlink(self._path)

    def finish(
        self, target: Path, chunks: list[bytes | memoryview], mode: int, is_durable: bool = False
    ) -> None:
        """Lets go of each of the `chunks` once it is written. The file is dated a little in the
        past, so that a change in the same tick shows.
        """
        chunks.reverse()
        self._stream.writelines(paced(chunks.pop() for _ in range(len(chunks))))
        self._stream.flush()
        if is_durable:
            os.fsync(self._stream.fileno())
        if sys.platform == "win32":  # which renames no open file, and replaces no read-only one
            self._stream.close()
            _unlink(target)
        os.utime(self._path, (time.time() - _BACKDATED,) * 2)
        self._path.chmod(mode)
        self._path.replace(target)


@dataclass(frozen=True)
class Group:
    """Files that are used and removed together, and their sizes."""

    sizes: dict[Path, int]
    last_used: float

    @property
    def size(self) -> int:
        return sum(self.sizes.values())

    @property
    def is_draft(self) -> bool:
        return next(iter(self.sizes)).suffix == DRAFT

    def remove(self) -> int:
        """How many bytes that frees. A process that has a file mapped keeps its pages, except on
        Windows, where the file stays.
        """
        freed = 0
        with suppress(OSError):
            for path in sorted(self.sizes, key=lambda path: (path.suffix, len(path.name))):
                if path.suffix == DRAFT and _is_being_written(path):
                    break
                _unlink(path)
                freed += self.sizes[path]
        return freed


def list_groups(folder: Path, model: str = "") -> list[Group]:
    """The files of each model, or of each shape of one. The most recently used comes first."""
    sizes: dict[str, dict[Path, int]] = defaultdict(dict)
    used: dict[str, float] = defaultdict(float)
    with suppress(OSError):
        for name in filter(OUR_NAMES.fullmatch, os.listdir(folder)):
            owner, *rest, _ = name.split(".")
            if not model or (owner == model and rest):
                with suppress(OSError):
                    status, group = (folder / name).stat(), rest[0] if model else owner
                    promised = int(rest[0], 16) if rest and name.endswith(DRAFT) else 0
                    sizes[group][folder / name] = max(status.st_size, promised)
                    used[group] = max(used[group], status.st_mtime)
    return sorted((Group(sizes[name], used[name]) for name in sizes), key=lambda g: -g.last_used)


def evict(groups: Sequence[Group], room: int, most: int) -> bool:
    """Remove abandoned drafts, and then the last groups, until the rest fit. Whether they do."""
    room -= sum(group.size - group.remove() for group in groups if group.is_draft)
    if room < 0:
        return False
    kept = [group for group in groups if not group.is_draft]
    room -= sum(group.size for group in kept)
    while kept and (room < 0 or len(kept) > most):
        room += kept.pop().remove()
    return room >= 0


def _is_being_written(draft: Path) -> bool:
    """Windows tells by refusing to remove it. An empty one may be about to get its lock."""
    if sys.platform == "win32":
        return False
    stream: BinaryIO
    with draft.open("rb") as stream:
        status = os.fstat(stream.fileno())
        try:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return not status.st_size and abs(time.time() - status.st_mtime) < 1


def _unlink(path: Path) -> None:
    with suppress(FileNotFoundError):
        if sys.platform != "win32":
            return path.unlink()
        mode = path.stat().st_mode
        path.chmod(stat.S_IWRITE)
        try:
            path.unlink()
        except PermissionError:
            path.chmod(mode)
            raise

"""The cache's folder: whether it can be trusted, atomic writes, and keeping its size bounded.

An entry and its note have the same stem. The stems of a model's shapes start with the model's, and
they are evicted with it.
"""

from __future__ import annotations

import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ort_core.cache.entry import read_index
from ort_core.errors import InvalidArgument

ENTRY, NOTE = ".entry", ".note"
TURNED_OFF = "it is turned off by ORT_CORE_CACHE=0"
_DEFAULT_LIMIT_MB = 8192
_MAX_STEMS = 4096
MAX_SHAPES = 256  # of one model
_KEY_LENGTH = 32
_OUR_NAMES = re.compile(r"([0-9a-f]{32}\.){1,2}(entry|note|partial)")
_BACKDATED = 2  # seconds
_ABANDONED_AFTER = 3600  # seconds, for a write that never finished


@dataclass(frozen=True)
class EntryInfo:
    """`size` includes that of the `shapes`, which are what runs have compiled."""

    model: str
    providers: tuple[str, ...]
    size: int
    last_used: float
    shapes: int


@dataclass(frozen=True)
class _Group:
    paths: list[Path]
    size: int
    last_used: float


@dataclass(frozen=True)
class CacheFolder:
    """`limit` is in bytes."""

    path: Path
    limit: int = _DEFAULT_LIMIT_MB << 20
    is_on: bool = True

    @staticmethod
    def from_environment() -> CacheFolder:
        if not (path := os.environ.get("ORT_CORE_CACHE_DIR")):
            from platformdirs import user_cache_dir

            path = user_cache_dir("ort-core", appauthor=False)
        switch = os.environ.get("ORT_CORE_CACHE") or "1"
        if switch not in ("0", "1"):
            raise InvalidArgument(f"ORT_CORE_CACHE is {switch!r}, and must be 0 or 1")
        megabytes = os.environ.get("ORT_CORE_CACHE_MAX_MB") or str(_DEFAULT_LIMIT_MB)
        if not megabytes.isdecimal():
            raise InvalidArgument(f"ORT_CORE_CACHE_MAX_MB is {megabytes!r}, not a whole number")
        folder = Path(os.path.expanduser(path)).absolute()
        return CacheFolder(folder, int(megabytes) << 20, switch == "1")

    @property
    def room_for_shapes(self) -> int:
        """For those of one model, in bytes."""
        return self.limit // 4

    def problem(self) -> str:
        """Why the cache is not used, or "". A folder that does not exist yet is no problem."""
        if not self.is_on:
            return TURNED_OFF
        if os.name == "nt" and not self.path.resolve().is_relative_to(Path.home().resolve()):
            return "it lies outside the user's profile, where other users may write"
        with suppress(OSError):
            if not _is_private(self.path.stat()):
                return "another user owns it or may write to it (chmod go-w mends the latter)"
        return ""

    def open(self, name: str) -> BinaryIO:
        """The file itself is checked too, since a folder above ours may be anyone's to rename."""
        stream = (self.path / name).open("rb")
        if not _is_private(os.fstat(stream.fileno())):
            stream.close()
            raise PermissionError(f"another user may have written {name}")
        return stream

    def write(self, name: str, chunks: Iterable[bytes | memoryview]) -> os.stat_result:
        """The file is dated a little in the past, so that a change in the same tick shows."""
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        draft = self.path / f"{os.urandom(16).hex()}.partial"
        try:
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as out:
                out.writelines(chunks)
            os.utime(draft, (time.time() - _BACKDATED,) * 2)
            draft.replace(self.path / name)
            return (self.path / name).stat()
        finally:
            draft.unlink(missing_ok=True)

    def read_note(self, stem: str) -> str | None:
        """Reading a note counts as a use of its stem."""
        try:
            with self.open(stem + NOTE) as stream:
                text = stream.read().decode(errors="replace")
        except OSError:
            return None
        with suppress(OSError):
            os.utime(self.path / (stem + NOTE))
        return text

    def write_note(self, stem: str, text: str) -> None:
        with suppress(OSError):
            self.write(stem + NOTE, [text.encode()])
            os.utime(self.path / (stem + NOTE))

    def entries(self) -> list[EntryInfo]:
        """The most recently used comes first."""
        found = []
        for group in self._groups():
            files = [path for path in group.paths if path.suffix == ENTRY]
            if not files:
                continue
            try:
                with min(files, key=lambda path: len(path.name)).open("rb") as stream:
                    index = read_index(stream)
                model, providers = index.model, tuple(index.providers)
            except (OSError, ValueError):
                model, providers = "(damaged)", ()
            shapes = sum(len(path.stem) > _KEY_LENGTH for path in files)
            found.append(EntryInfo(model, providers, group.size, group.last_used, shapes))
        return found

    def clear(self) -> int:
        """Remove the cache's own files, and return how many bytes that frees."""
        return sum(map(_remove, self._groups()))

    def make_room(self, stem: str, size: int) -> None:
        """For an entry. A shape first takes the place of its own model's older shapes."""
        model, _, shape = stem.partition(".")
        room = self.limit - ((self.path / (model + ENTRY)).stat().st_size if shape else 0)
        if size > room:
            raise OSError(f"its {size:,} bytes are more than ORT_CORE_CACHE_MAX_MB allows")
        if shape:
            self.read_note(model)  # a use, so that the model is not evicted next
            _evict(self._groups(model), min(room, self.room_for_shapes) - size, MAX_SHAPES - 1)
        self.trim(size)

    def trim(self, spare: int = 0) -> None:
        _evict(self._groups(), self.limit - spare, _MAX_STEMS)

    def _groups(self, model: str = "") -> list[_Group]:
        """The files of each model, or of each shape of one. The most recently used comes first."""
        files: dict[str, dict[Path, os.stat_result]] = defaultdict(dict)
        with suppress(OSError):
            for name in filter(_OUR_NAMES.fullmatch, os.listdir(self.path)):
                owner, *shape, _ = name.split(".")
                if not model or (owner == model and shape):
                    path = self.path / name
                    with suppress(OSError):
                        files[shape[0] if model else owner][path] = path.stat()
        groups = (
            _Group(
                list(group),
                sum(status.st_size for status in group.values()),
                max(status.st_mtime for status in group.values()),
            )
            for group in files.values()
            if group
        )
        return sorted(groups, key=lambda group: -group.last_used)


def shape_stem(model: str, shape: str) -> str:
    return f"{model}.{shape}"


def _evict(groups: Iterable[_Group], room: int, most: int) -> None:
    """Keep the first groups that fit. A process that has a file mapped keeps its pages."""
    for count, group in enumerate(groups):
        if group.paths[0].suffix == ".partial":
            if time.time() - group.last_used > _ABANDONED_AFTER:
                _remove(group)
        elif (room := room - group.size) < 0 or count >= most:
            _remove(group)


def _remove(group: _Group) -> int:
    try:
        for path in group.paths:
            path.unlink(missing_ok=True)
    except OSError:  # Windows keeps a file that is in use
        return 0
    return group.size


def _is_private(status: os.stat_result) -> bool:
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return os.name == "nt" or (status.st_uid == os.geteuid() and not is_shared)

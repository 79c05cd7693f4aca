"""The cache's folder: reading and writing its entries and notes, within its size."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from ort_core.cache.entry import read_index
from ort_core.cache.files import ENTRY, NOTE, OUR_NAMES, Draft, Group, evict, list_groups
from ort_core.cache.trust import is_read_only, is_trusted, problem_with
from ort_core.errors import InvalidArgument

TURNED_OFF = "it is turned off by ORT_CORE_CACHE=0"
_DEFAULT_LIMIT_MB = 8192
_MAX_STEMS = 4096
MAX_SHAPES = 256  # of one model
_KEY_LENGTH = 32
_HAS_PREPARED = "0" * _KEY_LENGTH  # the stem of an empty note


@dataclass(frozen=True)
class EntryInfo:
    """`size` includes that of the `shapes`, which are what runs have compiled."""

    model: str
    providers: tuple[str, ...]
    target: str
    size: int
    last_used: float
    shapes: int


@dataclass(frozen=True)
class CacheFolder:
    """`limit` is in bytes. One that `is_preparing` writes entries that every user may read."""

    path: Path
    limit: int = _DEFAULT_LIMIT_MB << 20
    is_on: bool = True
    is_writable: bool = True
    is_preparing: bool = False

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
        """Why the cache is not used, or ""."""
        return problem_with(self.path) if self.is_on else TURNED_OFF

    def for_session(self, may_write: bool) -> CacheFolder:
        return replace(self, is_writable=may_write and not is_read_only(self.path))

    def for_preparing(self) -> CacheFolder:
        """Opens the folder to other users, unless it holds more than the cache."""
        self.path.mkdir(0o755, parents=True, exist_ok=True)
        if all(map(OUR_NAMES.fullmatch, os.listdir(self.path))):
            self.path.chmod(self.path.stat().st_mode | 0o055)
        folder = replace(self, is_preparing=True)
        folder.write_note(_HAS_PREPARED, "")
        return folder

    def has_prepared(self) -> bool:
        return self.read_note(_HAS_PREPARED) is not None

    def open(self, name: str) -> BinaryIO:
        """The file itself is checked too, since a folder above ours may be anyone's to rename."""
        stream = (self.path / name).open("rb")
        if not is_trusted(os.fstat(stream.fileno())):
            stream.close()
            raise PermissionError(f"another user may have written {name}")
        return stream

    def write_entry(self, stem: str, chunks: list[bytes | memoryview]) -> None:
        """Room is made once the draft is there, so that writers count each other."""
        size = sum(map(len, chunks))
        with self._draft(size) as draft:
            if not self._make_room(stem, size):
                raise OSError(f"ORT_CORE_CACHE_MAX_MB leaves no room for its {size:,} bytes")
            mode = 0o444 if self.is_preparing else 0o400
            draft.finish(self.path / (stem + ENTRY), chunks, mode, is_durable=self.is_preparing)

    def read_note(self, stem: str) -> str | None:
        """Reading a note counts as a use of its stem."""
        try:
            with self.open(stem + NOTE) as stream:
                text = stream.read().decode(errors="replace")
        except OSError:
            return None
        self.touch(stem)
        return text

    def write_note(self, stem: str, text: str) -> None:
        """A note holds no weights, so it is for all who may enter the folder."""
        if self.is_writable:
            with suppress(*() if self.is_preparing else [OSError]), self._draft(0) as draft:
                draft.finish(self.path / (stem + NOTE), [text.encode()], 0o644)
                self.touch(stem)

    def touch(self, stem: str) -> None:
        """Counts as a use of it."""
        if self.is_writable:
            with suppress(OSError):
                os.utime(self.path / (stem + NOTE))

    def entries(self) -> list[EntryInfo]:
        """The most recently used comes first."""
        found = []
        for group in list_groups(self.path):
            files = [path for path in group.sizes if path.suffix == ENTRY]
            if not files:
                continue
            try:
                with min(files, key=lambda path: len(path.name)).open("rb") as stream:
                    index = read_index(stream)
                labels = index.model, tuple(index.providers), index.target
            except (OSError, ValueError):
                labels = "(unreadable)", (), ""
            shapes = sum(len(path.stem) > _KEY_LENGTH for path in files)
            found.append(EntryInfo(*labels, group.size, group.last_used, shapes))
        return found

    def clear(self) -> int:
        """Remove the cache's own files, and return how many bytes that frees."""
        return sum(map(Group.remove, list_groups(self.path)))

    def trim(self) -> bool:
        """Whether all now fits. Preparing evicts nothing, or one target might displace another."""
        groups = list_groups(self.path)
        if self.is_preparing:
            size = sum(g.size - (g.remove() if g.is_draft else 0) for g in groups)
            return size <= self.limit
        return evict(groups, self.limit, _MAX_STEMS)

    def _make_room(self, stem: str, size: int) -> bool:
        """A shape first takes the place of its own model's older shapes."""
        model, _, shape = stem.partition(".")
        if shape:
            room = self.limit - (self.path / (model + ENTRY)).stat().st_size
            if size > room:
                return False
            self.touch(model)  # so that the model is not evicted next
            spare = max(min(room, self.room_for_shapes) - size, 0)
            evict(list_groups(self.path, model), spare, MAX_SHAPES - 1)
        return self.trim()

    def _draft(self, size: int) -> Draft:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        return Draft(self.path, size)


def shape_stem(model: str, shape: str) -> str:
    return f"{model}.{shape}"

"""The files that a session was made from, for taking it to another process or another folder."""

from __future__ import annotations

import filecmp
import mmap
import os
import pickle
import shutil
import sys
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from ort_core.errors import Fail
from ort_core.loading.overrides import file_key

_MAX_HELD = 16  # files of one model, since a process may have only so many open


@dataclass(frozen=True)
class PackedModel:
    """A model with its side files, by the locations that it gives them.

    One that was given as bytes has no `name`, and its files are never written.
    """

    name: str
    content: bytes
    side_files: Mapping[str, bytes]

    def unpack(self, owner: object) -> Path | bytes:
        """The model as a session takes it. Any files that this writes last as long as `owner`."""
        if not (self.name and self.side_files):
            return self.content
        folder = Path(tempfile.mkdtemp(prefix="ort-model-"))
        weakref.finalize(owner, _remove, folder, os.getpid())
        for location, content in {**self.side_files, self.name: self.content}.items():
            _place(folder, location).write_bytes(content)
        return folder / self.name


class ModelFiles:
    def __init__(self, source: Path | bytes, side_files: Mapping[str, Path]) -> None:
        self._source = source.absolute() if isinstance(source, Path) else source
        self._side_files = dict(side_files)
        own = [self._source] if isinstance(self._source, Path) else []
        self._stamps = {path: _stamp(path) for path in (*own, *side_files.values())}
        self._held: dict[Path, BinaryIO] = {}

    def hold(self) -> None:
        """Keeps the files open, so that `contents` has them even if they are deleted or replaced.

        On Windows that would stop their owner from doing either.
        """
        if sys.platform != "win32" and len(self._stamps) <= _MAX_HELD:
            with suppress(OSError):
                for path in filter(Path.is_file, self._stamps):
                    self._held[path] = stream = path.open("rb", buffering=0)
                    weakref.finalize(self, stream.close)

    def contents(self) -> tuple[Path | bytes, Mapping[str, bytes]]:
        """The source and, if they are no longer in their place, the side files."""
        try:
            return self.source(), {}
        except Fail:
            held = {path: _stamp(stream.fileno()) for path, stream in self._held.items()}
            if held != self._stamps:
                raise
        source = self._source if isinstance(self._source, bytes) else self._read(self._source)
        return source, {file_key(name): self._read(p) for name, p in self._side_files.items()}

    def _read(self, path: Path) -> bytes:
        """Through a mapping, since forked processes share the file's position."""
        with mmap.mmap(self._held[path].fileno(), 0, access=mmap.ACCESS_READ) as pages:
            return pages[:]

    def source(self) -> Path | bytes:
        """What the session was made from, which must still be the same."""
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise Fail(
                    f"{str(path)!r} has changed or gone since the session was made from it: "
                    "keep the file, or make the session from bytes"
                )
        return self._source

    def packed(self) -> PackedModel:
        try:
            source = self.source()
        except Fail as error:
            raise pickle.PicklingError(str(error)) from None
        side_files = {location: path.read_bytes() for location, path in self._side_files.items()}
        if isinstance(source, bytes):
            return PackedModel("", source, side_files)
        return PackedModel(source.name, source.read_bytes(), side_files)

    def copy_to(self, target: Path) -> None:
        """Write the model to `target`, with its side files beside it."""
        for location, path in self._side_files.items():
            if not (copy := _place(target.parent, location)).exists():
                shutil.copyfile(path, copy)
            elif not filecmp.cmp(path, copy, shallow=False):
                raise Fail(f"{str(copy)!r} exists, and is not this model's file of that name")
        if isinstance(self._source, bytes):
            target.write_bytes(self._source)
        elif not (target.exists() and target.samefile(self._source)):
            shutil.copyfile(self._source, target)


def _place(folder: Path, location: str) -> Path:
    path = folder.joinpath(*PureWindowsPath(location).parts).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise Fail(f"the model's file {location!r} cannot be placed within {str(folder)!r}")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _stamp(file: Path | int) -> tuple[int, ...] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _remove(folder: Path, maker: int) -> None:
    if os.getpid() == maker:  # a forked child leaves its parent's files alone
        shutil.rmtree(folder, ignore_errors=True)

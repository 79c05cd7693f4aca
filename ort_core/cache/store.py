"""Writing entries, and reading them back whole."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import EntryPoint
from typing import BinaryIO

from ort_core.cache import entry
from ort_core.cache.changes import Signature
from ort_core.cache.digests import digest
from ort_core.cache.files import ENTRY
from ort_core.cache.folder import CacheFolder
from ort_core.cache.software import is_edited
from ort_core.cache.writer import wait_for, write_later
from ort_core.errors import Fail
from ort_core.plugins.started import StartedProvider


class CacheStore:
    """One session's use of the folder. `model` is what `ort cache` calls its model."""

    def __init__(
        self,
        folder: CacheFolder,
        model: str,
        providers: Sequence[StartedProvider],
        log_severity: int,
    ) -> None:
        self.folder, self._model, self._log_severity = folder, model, log_severity
        self._providers = [provider.name for provider in providers]
        self.target = ""  # for `ort cache` too
        self.plugins: list[EntryPoint] = [p for provider in providers for p in provider.plugins]

    def read(self, stem: str, is_prepared: bool = False) -> list[memoryview]:
        """The weights of a prepared entry are trusted as installed files are. No note outlives a
        container, so each start from an image would otherwise check them all.
        """
        wait_for(stem)
        with self.folder.open(stem + ENTRY) as stream:
            if not (entry.has_whole_head(stream) if is_prepared else self._verify(stem, stream)):
                raise ValueError("the entry is damaged")
            if is_prepared:
                self.folder.touch(stem)
            return entry.map_blocks(stream, stem)

    def _verify(self, stem: str, stream: BinaryIO) -> bool:
        """An entry is read through, unless its note vouches for it. No writer waits for the disk,
        so a note is for good only once the entry has been through a restart of the machine.
        """
        note, signed = self.folder.read_note(stem) or "", digest(Signature.of(stream))
        if note in (signed, _until_restart(signed)):
            return True
        if is_whole := entry.is_whole(stream):
            self.folder.write_note(stem, signed if signed in note else _until_restart(signed))
        return is_whole

    def write(self, stem: str, blocks: list[memoryview]) -> None:
        """Empties `blocks`, so that the system can give each one's memory to the file's next."""
        if is_edited(self.plugins):
            raise ValueError("the source of the core or a plugin was edited while this process ran")
        chunks = entry.encode(stem, self._model, self._providers, self.target, blocks)
        blocks.clear()
        self.folder.write_entry(stem, chunks)
        with self.folder.open(stem + ENTRY) as stream:
            self.folder.write_note(stem, _until_restart(digest(Signature.of(stream))))

    def write_soon(self, stem: str, blocks: list[memoryview]) -> None:
        write_later(self.tolerating("not stored")(partial(self.write, stem, blocks)), stem)

    @contextmanager
    def tolerating(self, outcome: str) -> Iterator[None]:
        """Nothing that goes wrong in the cache fails a session or a run, unless it is preparing."""
        try:
            yield
        except Exception as error:
            if self.folder.is_preparing:
                raise Fail(f"it cannot be put in {str(self.folder.path)!r}: {error}") from error
            self.log(f"{outcome}: {error!r}")

    def log(self, message: str) -> None:
        if self._log_severity <= 1:
            with suppress(OSError, ValueError):
                print(f"ort-core start-up cache: {message}", file=sys.stderr)


def _until_restart(signed: str) -> str:
    return f"{signed} until {_this_boot()}"


def _this_boot() -> int:
    """When the machine started, roughly. If this drifts, an entry is merely checked once more."""
    return int(time.time() - time.monotonic()) // 8

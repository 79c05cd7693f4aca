"""Writing entries, and reading them back whole."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import EntryPoint

from ort_core.cache import entry
from ort_core.cache.digests import signature
from ort_core.cache.folder import ENTRY, CacheFolder
from ort_core.cache.software import is_edited
from ort_core.plugins.started import StartedProvider


class Shelf:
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
        self.plugins: list[EntryPoint] = [p for provider in providers for p in provider.plugins]
        self._writer: threading.Thread | None = None

    def read(self, stem: str) -> list[memoryview]:
        """An entry is read through once, unless its note vouches for it.

        Its writer does not wait for the disk, and so vouches only until the machine restarts.
        """
        with self.folder.open(stem + ENTRY) as stream:
            signed = signature(os.fstat(stream.fileno()))
            vouching = signed, f"{signed} until {_this_boot()}"
            if self.folder.read_note(stem) not in vouching or not signed:
                if not entry.is_whole(stream):
                    raise ValueError("the entry is damaged")
                with suppress(OSError):
                    os.fsync(stream.fileno())
                    self.folder.write_note(stem, str(signed))
            return entry.map_blocks(stream, stem)

    def write(self, stem: str, blocks: Sequence[memoryview]) -> None:
        if is_edited(self.plugins):
            raise ValueError("the source of the core or a plugin was edited while this process ran")
        chunks = entry.encode(stem, self._model, self._providers, blocks)
        self.folder.make_room(stem, sum(map(len, chunks)))
        status = self.folder.write(stem + ENTRY, chunks)
        self.folder.write_note(stem, f"{signature(status)} until {_this_boot()}")

    def in_background(self, write: Callable[[], None]) -> None:
        """Writes take their turns, and the process waits for them before it exits."""
        earlier = [self._writer] if self._writer else []

        def run() -> None:
            if earlier:
                earlier.pop().join()
            with self.tolerating("not stored"):
                write()

        writer = threading.Thread(target=run, name="ort-core cache", daemon=False)
        writer.start()
        self._writer = writer

    @contextmanager
    def tolerating(self, outcome: str) -> Iterator[None]:
        """Nothing that goes wrong in the cache fails a session or a run."""
        try:
            yield
        except Exception as error:
            if self._log_severity <= 1:
                print(f"ort-core start-up cache: {outcome}: {error!r}", file=sys.stderr)


def _this_boot() -> int:
    """When the machine started, roughly. If this drifts, an entry is merely checked once more."""
    return int(time.time() - time.monotonic()) // 8

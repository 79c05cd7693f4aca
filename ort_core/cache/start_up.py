"""Finding one session's compiled model in the cache, and putting it there.

Nothing that goes wrong here fails a session. With `log_severity_level` at 1 or 0, it is told.
"""

from __future__ import annotations

import json
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

from ort_core.cache import entry, pickling
from ort_core.cache.digests import content_digest, digest, is_unchanged_since, signature
from ort_core.cache.folder import ENTRY, CacheFolder
from ort_core.cache.software import is_edited, software_digest
from ort_core.loading.files import file_beside
from ort_core.partitioning.plan import CompiledPartition
from ort_core.plugins.records import Settings
from ort_core.plugins.started import StartedProvider

WORTH_CACHING = 0.05  # seconds. A model that is ready sooner, imports included, is not stored.
_WRITTEN_AT_ONCE = 512 << 20  # bytes. A larger entry is written while the session is in use.


class StartUpCache:
    """`choices` are whatever else the compiled model depends on."""

    def __init__(
        self,
        source: Path | bytes,
        providers: Sequence[StartedProvider],
        settings: Settings,
        choices: object,
    ) -> None:
        self._source, self._providers, self._settings = source, providers, settings
        self._folder, self._started = CacheFolder.from_environment(), time.time_ns()
        self._plugins: list[EntryPoint] = [p for provider in providers for p in provider.plugins]
        self._model_digest = self._session_digest = ""
        if not self._folder.is_on or not all(provider.plugins for provider in providers):
            return
        if problem := self._folder.problem():
            message = f"the start-up cache {str(self._folder.path)!r} is not used: {problem}"
            warnings.warn(message, stacklevel=1)
        elif isinstance(source, bytes) or os.path.isfile(source):
            with self._tolerating("not used"):
                self._model_digest = content_digest(source, self._folder)
                self._session_digest = digest(
                    software_digest(self._plugins),
                    [_identity(provider) for provider in providers],
                    settings.threads,
                    sorted(settings.config.items()),
                    choices,
                )

    def find(self, compile_graph: pickling.CompileGraph) -> tuple[Any, dict[str, Path]] | None:
        """What was stored, and the model's side files."""
        if not self._session_digest:
            return None
        with self._tolerating("no usable entry"):
            locations = json.loads(self._folder.read_note(self._files_stem()) or "[]")
            files = {name: file_beside(self._settings.model_path, name) for name in locations}
            blocks = self._mapped(self._key(files))
            return pickling.load(blocks, self._providers, self._settings, compile_graph), files
        return None

    def store(
        self,
        model: object,
        partitions: Sequence[CompiledPartition],
        files: Mapping[str, Path],
        seconds: float,
    ) -> None:
        """`seconds` is how long the model took to compile."""
        if not self._session_digest or seconds < WORTH_CACHING:
            return
        with self._tolerating("not stored"):
            key = self._key(files)
            self._check_nothing_changed(files)
            blocks = pickling.dump(model, partitions, self._providers, self._settings)
            if sum(map(len, blocks)) < _WRITTEN_AT_ONCE:
                self._write(key, blocks, list(files))
            else:  # the process waits for this thread before it exits
                arguments = key, blocks, list(files)
                threading.Thread(target=self._write, args=arguments, daemon=False).start()

    def _write(self, key: str, blocks: Sequence[memoryview], locations: list[str]) -> None:
        with self._tolerating("not stored"):
            label = "(bytes)" if isinstance(self._source, bytes) else str(self._source.absolute())
            chunks = entry.encode(key, label, [p.name for p in self._providers], blocks)
            if (size := sum(map(len, chunks))) > self._folder.limit:
                raise OSError(f"its {size:,} bytes are more than ORT_CORE_CACHE_MAX_MB allows")
            self._folder.make_room(size)
            status = self._folder.write(key + ENTRY, chunks)
            self._folder.write_note(key, f"{signature(status)} until {_this_boot()}")
            if locations:
                self._folder.write_note(self._files_stem(), json.dumps(locations))

    def _files_stem(self) -> str:
        return digest("side files", self._model_digest)

    def _key(self, files: Mapping[str, Path]) -> str:
        contents = [(name, content_digest(path, self._folder)) for name, path in files.items()]
        return digest(self._session_digest, self._model_digest, contents)

    def _mapped(self, key: str) -> list[memoryview]:
        """An entry is read through once, unless its note vouches for it.

        Its writer does not wait for the disk, and so vouches only until the machine restarts.
        """
        with self._folder.open(key + ENTRY) as stream:
            signed = signature(os.fstat(stream.fileno()))
            vouching = signed, f"{signed} until {_this_boot()}"
            if self._folder.read_note(key) not in vouching or not signed:
                if not entry.is_whole(stream):
                    raise ValueError("the entry is damaged")
                with suppress(OSError):
                    os.fsync(stream.fileno())
                    self._folder.write_note(key, str(signed))
            return entry.map_blocks(stream, key)

    def _check_nothing_changed(self, files: Mapping[str, Path]) -> None:
        """The key must describe what was compiled, not what is there by now."""
        if is_edited(self._plugins):
            raise ValueError("the source of the core or a plugin was edited while this process ran")
        if not all(is_unchanged_since(path.stat(), self._started) for path in files.values()) or (
            isinstance(self._source, Path)
            and content_digest(self._source, self._folder) != self._model_digest
        ):
            raise ValueError("the model's files changed as it was loaded")

    @contextmanager
    def _tolerating(self, outcome: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._settings.log_severity <= 1:
                print(f"ort-core start-up cache: {outcome}: {error!r}", file=sys.stderr)


def _this_boot() -> int:
    """When the machine started, roughly. If this drifts, an entry is merely checked once more."""
    return int(time.time() - time.monotonic()) // 8


def _identity(provider: StartedProvider) -> object:
    keys = provider.hooks.ort_cache_key(provider=provider.state)
    plugins = [plugin.value for plugin in provider.plugins]
    return provider.name, plugins, sorted(provider.options.items()), keys

"""Finding one session's compiled model in the cache, and putting it there."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ort_core.cache import models, pickling
from ort_core.cache.digests import Content, content_of, digest
from ort_core.cache.folder import CacheFolder
from ort_core.cache.keys import CACHE_BYTES, PREPARE, session_keys, targets_of
from ort_core.cache.new_models import hash_if_new, note_size
from ort_core.cache.shapes import ShapeCache
from ort_core.cache.store import CacheStore
from ort_core.errors import Fail
from ort_core.loading.files import file_beside, on_side_file
from ort_core.partitioning.plan import CompiledPartition
from ort_core.plugins.records import Settings, is_on
from ort_core.plugins.started import StartedProvider

WORTH_CACHING = 0.05  # seconds. A model that is ready sooner, imports included, is not stored.
# Bytes, which take about a tenth of a second. A larger entry is written during the first runs.
_WRITTEN_AT_ONCE = 128 << 20


class StartUpCache:
    """`choices` are whatever else the compiled model depends on. Its side files are in
    `weights_folder`, if one is given.
    """

    def __init__(
        self,
        source: Path | bytes,
        providers: Sequence[StartedProvider],
        settings: Settings,
        choices: object,
        weights_folder: Path | None,
    ) -> None:
        self._source = source
        self._locate = partial(file_beside, settings.model_path, folder=weights_folder)
        self._folder = _usable_folder(source, providers, settings)
        label = "(bytes)" if isinstance(source, bytes) else str(source.absolute())
        self._store = CacheStore(self._folder, label, providers, settings.log_severity)
        self.shapes = ShapeCache(self._store, pickling.session_objects(providers, settings))
        self._objects = self.shapes.objects
        self._contents: dict[Path | None, Content] = {}  # each as it was before it was loaded
        self._hashing: Callable[[], Content] | None = None  # a new model's file
        self._session_keys: list[str] = []
        options = {provider.name: provider.options for provider in providers}
        self._request = f"providers {options}, config {dict(settings.config)}, dimensions {choices}"
        if self._folder.is_on and (isinstance(source, bytes) or os.path.isfile(source)):
            with self._store.tolerating("not used"):
                if isinstance(source, Path):
                    self._hashing = hash_if_new(source, self._folder)
                if not self._hashing:
                    self._digest(source)
                self._session_keys = session_keys(providers, settings, choices, self._folder)
                self._store.target = ", ".join(t for p in providers for t in targets_of(p)[:1])

    def find(self, compile_graph: models.CompileGraph) -> tuple[Any, dict[str, Path]] | None:
        """What was stored, and the model's side files. Only a prepared entry may be for a lesser
        target: one that another machine left in a shared folder would slow this one for good.
        """
        if not self._session_keys or self._folder.is_preparing:
            return None
        if self._hashing:
            self._log_miss()
            return None
        with self._store.tolerating("no usable entry"):
            locations = json.loads(self._folder.read_note(self._files_stem()) or "[]")
            files = {name: self._locate(name) for name in locations}
            candidates = [(self._session_keys[0], False)]
            if self._folder.has_prepared():
                candidates += [(session, True) for session in self._session_keys]
            for session, is_prepared in candidates:
                key = self._key(session, files, is_prepared)
                with self._store.tolerating("an entry is unusable"), suppress(FileNotFoundError):
                    blocks = self._store.read(key, is_prepared)
                    model = models.load(blocks, self._objects, compile_graph)
                    self.shapes.model_key = key
                    return model, files
            self._log_miss()
        return None

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Meanwhile, each side file gets its digest before it is read."""

        def notice(side_file: Path) -> None:
            if self._session_keys and self._folder.is_writable:
                with self._store.tolerating("not stored"):
                    self._digest(side_file)

        token = on_side_file.set(notice)
        try:
            yield
        finally:
            on_side_file.reset(token)

    def store(
        self,
        model: object,
        partitions: Sequence[CompiledPartition],
        files: Mapping[str, Path],
        seconds: float,
    ) -> None:
        """`seconds` is how long the model took to compile."""
        is_preparing = self._folder.is_preparing
        is_slow = seconds >= WORTH_CACHING or self.shapes.partitions > 0
        if not (is_preparing or (self._session_keys and self._folder.is_writable and is_slow)):
            return
        with self._store.tolerating("not stored"):
            if any(self._locate(name) != path for name, path in files.items()):
                raise ValueError("its side files are in two folders")
            if self._hashing and isinstance(self._source, Path):
                self._contents[self._source], self._hashing = self._hashing(), None
            self._check_nothing_changed(files)
            key = self._key(self._session_keys[0], files, is_preparing)
            blocks = models.dump(model, partitions, self._objects)
            note_size(self._size(), self._folder)
            if files:
                self._folder.write_note(self._files_stem(), json.dumps(list(files)))
            if is_preparing or sum(map(len, blocks)) < _WRITTEN_AT_ONCE:
                self._store.write(key, blocks)
            else:
                self._store.write_soon(key, blocks)
            self.shapes.model_key = key

    def _log_miss(self) -> None:
        self._store.log(
            f"{str(self._folder.path)!r} has nothing for this model, CPU and software, "
            f"with {self._request}"
        )

    def _digest(self, source: Path | bytes) -> str:
        path = source if isinstance(source, Path) else None
        if path not in self._contents:
            self._contents[path] = content_of(source, self._folder)
        return self._contents[path].digest

    def _size(self) -> int:
        source = self._source
        return len(source) if isinstance(source, bytes) else source.stat().st_size

    def _files_stem(self) -> str:
        return digest("side files", self._digest(self._source))

    def _key(self, session_key: str, files: Mapping[str, Path], is_prepared: bool) -> str:
        contents = [(name, self._digest(path)) for name, path in files.items()]
        return digest(session_key, self._digest(self._source), contents, is_prepared)

    def _check_nothing_changed(self, files: Mapping[str, Path]) -> None:
        """The key must describe what was compiled, not what was there before or is by now."""
        for path in [*files.values(), *([self._source] if isinstance(self._source, Path) else [])]:
            if content_of(path, self._folder) != self._contents.get(path):
                raise ValueError("the model's files changed as it was loaded")


def _usable_folder(
    source: Path | bytes, providers: Sequence[StartedProvider], settings: Settings
) -> CacheFolder:
    folder = CacheFolder.from_environment()
    problem, are_packages = folder.problem(), all(provider.plugins for provider in providers)
    message = f"the start-up cache {str(folder.path)!r} is not used: "
    if is_on(settings.config, PREPARE):
        if problem or not are_packages:
            raise Fail(message + (problem or "a provider is not an installed package"))
        try:
            return folder.for_preparing()
        except OSError as error:
            raise Fail(message + str(error)) from error
    if problem and folder.is_on and are_packages:
        warnings.warn(message + problem, stacklevel=1)
    if problem or not are_packages:
        return CacheFolder(folder.path, is_on=False)
    return folder.for_session(_may_leave_traces(source, settings))


def _may_leave_traces(source: Path | bytes, settings: Settings) -> bool:
    """Bytes may have been decrypted in memory."""
    return is_on(settings.config, CACHE_BYTES) or isinstance(source, Path)

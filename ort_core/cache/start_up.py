"""Finding one session's compiled model in the cache, and putting it there."""

from __future__ import annotations

import json
import os
import time
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ort_core.cache import models, pickling
from ort_core.cache.digests import content_digest, digest, is_unchanged_since
from ort_core.cache.folder import CacheFolder
from ort_core.cache.shapes import keep_shapes
from ort_core.cache.shelf import Shelf
from ort_core.cache.software import software_digest
from ort_core.execution.per_shape.program import PerShapeProgram
from ort_core.loading.files import file_beside
from ort_core.partitioning.plan import CompiledPartition
from ort_core.plugins.records import Settings
from ort_core.plugins.started import StartedProvider

WORTH_CACHING = 0.05  # seconds. A model that is ready sooner, imports included, is not stored.
_WRITTEN_AT_ONCE = 512 << 20  # bytes. A larger entry is written while the session is in use.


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
        self._folder, self._started = CacheFolder.from_environment(), time.time_ns()
        label = "(bytes)" if isinstance(source, bytes) else str(source.absolute())
        self._shelf = Shelf(self._folder, label, providers, settings.log_severity)
        self._objects = pickling.session_objects(providers, settings)
        self._model_digest = self._session_digest = ""
        if not self._folder.is_on or not all(provider.plugins for provider in providers):
            return
        if problem := self._folder.problem():
            message = f"the start-up cache {str(self._folder.path)!r} is not used: {problem}"
            warnings.warn(message, stacklevel=1)
        elif isinstance(source, bytes) or os.path.isfile(source):
            with self._shelf.tolerating("not used"):
                self._model_digest = content_digest(source, self._folder)
                self._session_digest = digest(
                    software_digest(self._shelf.plugins),
                    [_identity(provider) for provider in providers],
                    settings.threads,
                    sorted(settings.config.items()),
                    choices,
                )

    def find(self, compile_graph: models.CompileGraph) -> tuple[Any, dict[str, Path]] | None:
        """What was stored, and the model's side files."""
        if not self._session_digest:
            return None
        with self._shelf.tolerating("no usable entry"):
            locations = json.loads(self._folder.read_note(self._files_stem()) or "[]")
            files = {name: self._locate(name) for name in locations}
            key = self._key(files)
            model, unfixed = models.load(self._shelf.read(key), self._objects, compile_graph)
            keep_shapes(unfixed, self._shelf, key, self._objects)
            return model, files
        return None

    def store(
        self,
        model: object,
        partitions: Sequence[CompiledPartition],
        files: Mapping[str, Path],
        seconds: float,
    ) -> None:
        """`seconds` is how long the model took to compile."""
        is_worth_it = seconds >= WORTH_CACHING or any(map(_compiles_in_runs, partitions))
        if not self._session_digest or not is_worth_it:
            return
        with self._shelf.tolerating("not stored"):
            if any(self._locate(name) != path for name, path in files.items()):
                raise ValueError("its side files are in two folders")
            key = self._key(files)
            self._check_nothing_changed(files)
            blocks, unfixed = models.dump(model, partitions, self._objects)

            def write() -> None:
                self._shelf.write(key, blocks)
                if files:
                    self._folder.write_note(self._files_stem(), json.dumps(list(files)))

            if sum(map(len, blocks)) < _WRITTEN_AT_ONCE:
                write()
            else:
                self._shelf.in_background(write)
            keep_shapes(unfixed, self._shelf, key, self._objects)

    def _files_stem(self) -> str:
        return digest("side files", self._model_digest)

    def _key(self, files: Mapping[str, Path]) -> str:
        contents = [(name, content_digest(path, self._folder)) for name, path in files.items()]
        return digest(self._session_digest, self._model_digest, contents)

    def _check_nothing_changed(self, files: Mapping[str, Path]) -> None:
        """The key must describe what was compiled, not what is there by now."""
        if not all(is_unchanged_since(path.stat(), self._started) for path in files.values()) or (
            isinstance(self._source, Path)
            and content_digest(self._source, self._folder) != self._model_digest
        ):
            raise ValueError("the model's files changed as it was loaded")


def _compiles_in_runs(partition: CompiledPartition) -> bool:
    return isinstance(partition.program, PerShapeProgram) and partition.program.fixed is None


def _identity(provider: StartedProvider) -> object:
    keys = provider.hooks.ort_cache_key(provider=provider.state)
    plugins = [plugin.value for plugin in provider.plugins]
    return provider.name, plugins, sorted(provider.options.items()), keys

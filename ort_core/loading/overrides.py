"""What a session's options put in the place of parts of its model. This imports no onnx."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from ort_core.graph.types import Array


@dataclass(frozen=True)
class Overrides:
    """Sizes of free dimensions, by name and by denotation, and where the weights come from.

    An initializer is taken from `values`, else from the model itself. Its external data is in
    `files` if there are any, else in `folder`, else beside the model.
    """

    dimensions: Mapping[str, int] = field(default_factory=dict)
    denotations: Mapping[str, int] = field(default_factory=dict)
    folder: Path | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)  # by `file_key`
    values: Mapping[str, Array] = field(default_factory=dict)
    required: frozenset[str] = frozenset()  # the values for which the model must have a use

    @property
    def has_weights_in_memory(self) -> bool:
        return bool(self.files or self.values)

    @property
    def sizes(self) -> object:
        """The fixed dimensions, in a form whose text is the same whenever they are."""
        return sorted(self.dimensions.items()), sorted(self.denotations.items())


NO_OVERRIDES = Overrides()


def file_key(location: str) -> str:
    """One spelling for "./w.bin", ".\\w.bin" and "w.bin"."""
    return PureWindowsPath(location).as_posix()

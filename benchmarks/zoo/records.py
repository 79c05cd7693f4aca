"""What the zoo lists, and where it keeps each model."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]
Size = Literal["small", "large", "varied"]
Rng = np.random.Generator

MODEL_FILE = "model.onnx"


@dataclass(frozen=True)
class Model:
    """`build(folder)` writes model.onnx, and whatever its feeds read, into folder."""

    name: str
    build: Callable[[Path], None]
    needs: tuple[str, ...] = ()

    @property
    def folder(self) -> Path:
        return Path(os.environ.get("ZOO_DIR") or "~/.cache/onnx-zoo").expanduser() / self.name

    def fetch(self) -> Path:
        """Build in a scratch folder, so that an interrupted fetch leaves no partial model."""
        if not self.folder.exists():
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder.parent, prefix=".") as scratch:
                staged = Path(scratch, self.name)
                staged.mkdir()
                self.build(staged)
                staged.rename(self.folder)
        return self.folder


@dataclass(frozen=True)
class Workload:
    """`make_feeds(folder, rng, *dims)` is called with `small` or `large` as dims."""

    model: Model
    make_feeds: Callable[..., Feeds]
    small: tuple[int, ...]
    large: tuple[int, ...]
    about: str

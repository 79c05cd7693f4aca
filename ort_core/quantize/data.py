"""Calibration feeds: checked once, and then read from disk one at a time."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ort_core.errors import InvalidArgument
from ort_core.graph.description import ModelDescription
from ort_core.graph.types import Array, TensorType, is_float
from ort_core.session.feeds import FeedReader

Data: TypeAlias = str | os.PathLike[str] | Iterable[Mapping[str, Any] | str | os.PathLike[str]]


@dataclass(frozen=True)
class Feed:
    """`label` names it in errors. `extremes` has those of each float input, by its position."""

    label: str
    path: Path
    extremes: Mapping[int, tuple[float, float]]

    @staticmethod
    def stored(label: str, path: Path, arrays: Sequence[Array]) -> Feed:
        np.savez(path, *(a.astype(str) if a.dtype == object else a for a in arrays))
        floats = ((at, a) for at, a in enumerate(arrays) if is_float(a.dtype) and a.size)
        return Feed(label, path, {at: (float(a.min()), float(a.max())) for at, a in floats})

    def arrays(self) -> list[Array]:
        with np.load(self.path) as file:
            return [a.astype(object) if a.dtype.kind == "U" else a for a in file.values()]


def stored_feeds(data: Data, description: ModelDescription, folder: Path) -> Iterator[Feed]:
    """Each feed of `data`, checked against the model and copied into `folder`."""
    for arg in description.inputs:
        if not isinstance(arg.value_type, TensorType):
            raise InvalidArgument(f"input {arg.name!r} is a {arg.type}: calibration needs tensors")
    if isinstance(data, Mapping):
        raise InvalidArgument("the calibration data is one feed: give a list of feeds")
    names, reader = [arg.name for arg in description.inputs], FeedReader(description)
    sources = _files(Path(data)) if isinstance(data, str | os.PathLike) else data
    number = 0
    for number, source in enumerate(sources, 1):
        label = f"calibration feed {number}"
        try:
            if isinstance(source, str | os.PathLike):
                label = f"the calibration file {os.fspath(source)!r}"
                source = _read(source, names)
            arrays = dict(zip(names, reader.read(source), strict=True))
            _check_numbers(arrays)
        except (InvalidArgument, TypeError) as error:
            raise InvalidArgument(f"{label}: {error}") from error
        yield Feed.stored(label, folder / f"feed-{number}.npz", list(arrays.values()))
    if not number:
        raise InvalidArgument("the calibration data has no feeds")


def spread(feeds: Sequence[Feed], most: int) -> list[Feed]:
    """At most so many of `feeds`, from all over them."""
    count = min(len(feeds), most)
    return [feeds[index * len(feeds) // count] for index in range(count)]


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InvalidArgument(f"the calibration data {str(path)!r} does not exist")
    visible = (file for file in path.iterdir() if not file.name.startswith("."))
    if not (files := sorted(file for file in visible if file.suffix.lower() == ".npz")):
        raise InvalidArgument(
            f"{str(path)!r} has no .npz file: save each feed with numpy.savez(path, **feed)"
        )
    return files


def _read(path: str | os.PathLike[str], names: Sequence[str]) -> dict[str, Array]:
    try:
        with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream) as file:
            arrays = dict(file)
    except OSError as error:
        raise InvalidArgument(f"it cannot be read: {error.strerror}") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InvalidArgument("it is empty, damaged or not a .npz file of plain arrays") from error
    # np.savez names its positional arguments arr_0, arr_1 and so on.
    positional = {f"arr_{i}": name for i, name in enumerate(names) if f"arr_{i}" not in names}
    return {positional.get(key) or key: array for key, array in arrays.items()}


def _check_numbers(arrays: Mapping[str, Array]) -> None:
    """One input may be empty, as a decoder's cache is."""
    if not any(array.size for array in arrays.values()):
        raise InvalidArgument("its arrays are empty")
    for name, array in arrays.items():
        if is_float(array.dtype) and not np.isfinite(array).all():
            raise InvalidArgument(f"input {name!r} holds NaN or an infinity")

"""Checking a run's feeds against the inputs that the model declares."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ort_core.errors import InvalidArgument
from ort_core.graph.description import ModelDescription
from ort_core.graph.types import (
    Array,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
    element_name,
)


class MissingInput(InvalidArgument, ValueError):
    """onnxruntime raises ValueError for this one mistake."""


class FeedReader:
    """Turns a dict of feeds into a program's arguments."""

    def __init__(self, description: ModelDescription) -> None:
        self._types = {arg.name: arg.value_type for arg in description.inputs}
        self._defaults: dict[str, Any] = {
            name: None for name, kind in self._types.items() if isinstance(kind, OptionalType)
        } | dict(description.defaults)
        # For each input: its name and dtype, and the last shape that was found to fit.
        self._accepted: list[list[Any]] = [
            [name, kind.dtype if isinstance(kind, TensorType) else None, None]
            for name, kind in self._types.items()
        ]

    def read(self, feeds: Mapping[str, Any]) -> list[Any]:
        if len(feeds) != len(self._accepted):
            feeds = self._completed(feeds)
        arguments = []
        for entry in self._accepted:
            name, dtype, shape = entry
            value = feeds.get(name)
            if type(value) is not np.ndarray or value.dtype is not dtype or value.shape != shape:
                if name not in feeds:
                    value = self._completed(feeds)[name]
                value = _converted(name, self._types[name], value)
                entry[2] = getattr(value, "shape", None)
            arguments.append(value)
        return arguments

    def _completed(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        completed = {**self._defaults, **feeds}
        missing = [name for name in self._types if name not in completed]
        unknown = [name for name in feeds if name not in self._types]
        if unknown:
            raise (MissingInput if missing else InvalidArgument)(
                f"the model has no input {unknown[0]!r}: its inputs are {list(self._types)}"
            )
        if missing:
            raise MissingInput(f"the inputs {missing} are missing from the feed {list(feeds)}")
        return completed


def _converted(name: str, kind: ValueType, value: Any) -> Any:
    match kind:
        case TensorType():
            return _tensor(name, kind, value)
        case OptionalType(element):
            return None if value is None else _converted(name, element, value)
        case SequenceType(element):
            if not isinstance(value, list | tuple):
                raise InvalidArgument(f"input {name!r} takes a list, not {type(value).__name__}")
            if isinstance(element, TensorType):
                element = TensorType(element.dtype, None)
            return [_converted(name, element, item) for item in value]
        case MapType() if not isinstance(value, dict):
            raise InvalidArgument(f"input {name!r} takes a dict, not {type(value).__name__}")
    return value


def _tensor(name: str, kind: TensorType, value: Any) -> Array:
    array = _array(name, kind, value)
    if kind.dtype is not None and array.dtype != kind.dtype:
        is_text = kind.dtype == object and array.dtype.kind in "UST"
        if not is_text and array.dtype.newbyteorder("=") != kind.dtype:
            raise InvalidArgument(
                f"input {name!r} has type tensor({element_name(array.dtype)}), but the model "
                f"expects tensor({element_name(kind.dtype)}): use .astype('{kind.dtype}')"
            )
        array = (np.char.decode(array) if array.dtype.kind == "S" else array).astype(kind.dtype)
    if kind.shape is None:
        return array
    if not kind.shape and array.shape == (1,):
        return array.reshape(())
    shapes = f"its shape is {list(array.shape)}, and the model expects {list(kind.shape)}"
    if array.ndim != len(kind.shape):
        raise InvalidArgument(
            f"input {name!r} has rank {array.ndim}, not {len(kind.shape)}: {shapes}"
        )
    for axis, (size, wanted) in enumerate(zip(array.shape, kind.shape, strict=True)):
        if isinstance(wanted, int) and size != wanted:
            raise InvalidArgument(
                f"input {name!r} has size {size} along axis {axis}, not {wanted}: {shapes}"
            )
    return array


def _array(name: str, kind: TensorType, value: Any) -> Array:
    if hasattr(value, "__array__"):
        return np.asarray(value)
    if not isinstance(value, list | tuple | int | float | str):
        raise InvalidArgument(f"input {name!r} takes an array, not {type(value).__name__}")
    try:
        return np.asarray(value, kind.dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidArgument(f"input {name!r} cannot be read as an array: {error}") from error

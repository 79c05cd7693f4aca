"""Checking a run's feeds against the inputs that the model declares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from numpy import ndarray

from ort_core.errors import InvalidArgument
from ort_core.execution.device_array import DeviceArray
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
from ort_core.session.ort_value import OrtValue


class MissingInput(InvalidArgument, ValueError):
    """onnxruntime raises ValueError for this one mistake."""


class _Inputs:
    """Neighbours of one type, such as the layers of a cache. `shape` is that of the last array that
    fitted, so that most arrays need one comparison.
    """

    __slots__ = ("_fixed_sizes", "dtype", "kind", "names", "shape", "takes_device_arrays")

    def __init__(self, names: Iterable[str], kind: ValueType, takes_device_arrays: bool) -> None:
        self.names, self.kind, self.takes_device_arrays = tuple(names), kind, takes_device_arrays
        tensor = kind if isinstance(kind, TensorType) else TensorType(None, None)
        self.dtype = tensor.dtype
        self.shape: tuple[int, ...] | None = None
        fixed = [axis for axis, size in enumerate(tensor.shape or ()) if isinstance(size, int)]
        self._fixed_sizes: Callable[[Any], object] = itemgetter(*fixed) if fixed else len

    def accept(self, name: str, value: Any) -> Any:
        last, sizes = self.shape, self._fixed_sizes
        if last is not None and type(value) is ndarray and value.dtype == self.dtype:
            shape = value.shape
            if len(shape) == len(last) and sizes(shape) == sizes(last):
                self.shape = shape
                return value
        if self.takes_device_arrays and (held := self._on_device(value)):
            return held
        value = _converted(name, self.kind, value)
        if self.dtype is not None and self.dtype.kind != "O":  # texts are looked at in each run
            self.shape = value.shape
        return value

    def _on_device(self, value: Any) -> DeviceArray | None:
        """If it fits as it is."""
        value, kind = value.value if isinstance(value, OrtValue) else value, self.kind
        if not isinstance(value, DeviceArray) or not isinstance(kind, TensorType):
            return None
        if value.shape != self.shape and kind.shape is not None:
            if _shape_fault(value.shape, kind.shape):
                return None
            self.shape = value.shape
        return value if value.dtype == kind.dtype else None


class FeedReader:
    """Turns a dict of feeds into a program's arguments."""

    def __init__(self, description: ModelDescription, takes_device_arrays: bool = False) -> None:
        types = self._types = {arg.name: arg.value_type for arg in description.inputs}
        self._defaults: dict[str, Any] = {
            name: None for name, kind in types.items() if isinstance(kind, OptionalType)
        } | dict(description.defaults)
        alike = (list(names) for _, names in groupby(types, lambda name: _declared(types[name])))
        self._inputs = tuple(
            _Inputs(names, types[names[0]], takes_device_arrays) for names in alike
        )

    def read(self, feeds: Mapping[str, Any]) -> list[Any]:
        arguments = []
        try:
            if len(feeds) != len(self._types):
                feeds = self._completed(feeds)
            for slot in self._inputs:
                for name in slot.names:
                    value = feeds[name]
                    if type(value) is ndarray and value.shape == slot.shape:  # noqa: SIM102
                        if value.dtype is slot.dtype or value.dtype == slot.dtype:
                            arguments.append(value)
                            continue
                    value = self._defaults.get(name) if value is None else value
                    arguments.append(slot.accept(name, value))
        except (LookupError, TypeError):
            if (completed := self._completed(feeds)).keys() == feeds.keys():  # it checks the names
                raise
            return self.read(completed)
        return arguments

    def _completed(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        if not hasattr(feeds, "keys"):
            raise TypeError(
                f"the feed is a dict with the keys {list(self._types)}, not {type(feeds).__name__}"
            ) from None
        # As in onnxruntime, None may be given for an input that the model does not have.
        feeds = {k: value for k, value in feeds.items() if value is not None or k in self._types}
        completed = {**self._defaults, **feeds}
        if completed.keys() == self._types.keys():
            return completed
        missing = [name for name in self._types if name not in completed]
        if unknown := [name for name in feeds if name not in self._types]:
            raise (MissingInput if missing else InvalidArgument)(
                f"the model has no input {unknown[0]!r}: its inputs are {list(self._types)}"
            ) from None
        raise MissingInput(f"the inputs {missing} are missing from the feed {list(feeds)}")


def _declared(kind: ValueType) -> object:
    """Equal for types that read alike, although each input has its own symbols."""
    if not isinstance(kind, TensorType) or kind.shape is None:
        return kind
    return str(kind.dtype), [size if isinstance(size, int) else str(size) for size in kind.shape]


def _converted(name: str, kind: ValueType, value: Any) -> Any:
    if isinstance(value, OrtValue):
        value = value.value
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
        if not is_text and (array.dtype.isnative or array.dtype.newbyteorder() != kind.dtype):
            raise InvalidArgument(
                f"input {name!r} has type tensor({element_name(array.dtype)}), but the model "
                f"expects tensor({element_name(kind.dtype)}): use .astype('{kind.dtype}')"
            )
        array = array.astype(kind.dtype)
    if array.dtype == object:
        array = _texts(name, array)
    if kind.shape is None:
        return array
    if not kind.shape and array.shape == (1,):
        return array.reshape(())
    if fault := _shape_fault(array.shape, kind.shape):
        raise InvalidArgument(
            f"input {name!r} has {fault}: its shape is {list(array.shape)}, "
            f"and the model expects {list(kind.shape)}"
        )
    return array


def _texts(name: str, array: Array) -> Array:
    """As in onnxruntime, any object stands for its text, such as the NaN in a pandas column."""
    items = array.ravel().tolist()
    if set(map(type, items)) <= {str}:
        return array
    try:
        texts = [item.decode() if isinstance(item, bytes) else str(item) for item in items]
    except UnicodeDecodeError as error:
        raise InvalidArgument(f"input {name!r} holds bytes that are not UTF-8: {error}") from None
    return np.array(texts, object).reshape(array.shape)


def _shape_fault(shape: tuple[int, ...], declared: tuple[object, ...]) -> str | None:
    if len(shape) != len(declared):
        return f"rank {len(shape)}, not {len(declared)}"
    for axis, (size, wanted) in enumerate(zip(shape, declared, strict=True)):
        if isinstance(wanted, int) and size != wanted:
            return f"size {size} along axis {axis}, not {wanted}"
    return None


def _array(name: str, kind: TensorType, value: Any) -> Array:
    try:
        if hasattr(value, "__array__"):
            return np.asarray(value)
        if hasattr(value, "__dlpack__"):
            return np.from_dlpack(value)
        if isinstance(value, list | tuple | int | float | str):
            with np.errstate(all="ignore"):
                return np.asarray(value, kind.dtype)
    except (ValueError, TypeError, OverflowError, BufferError, RuntimeError) as error:
        raise InvalidArgument(f"input {name!r} cannot be read as an array: {error}") from error
    raise InvalidArgument(f"input {name!r} takes an array, not {type(value).__name__}")

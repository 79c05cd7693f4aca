"""Ops between tensors and maps."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import repeat
from typing import Any

import numpy as np

from ort_core.provider import Array, DType, MapType, Node, TensorType, Unsupported
from ort_cpu.array.ml.encoders import listed
from ort_cpu.array.registry import ML, ops

_MAX_UNROLLED = 16  # Python builds a longer dict display in pieces, which gains nothing
_SOURCE = """
def bind({keys}):
    def dicts(x):
        if len(x) == 1:
            [[{values}]] = x.tolist()
            return [{{{pairs}}}]
        return [{{{pairs}}} for [{values}] in zip(*x.T.tolist())]
    return dicts
"""
_DictMaker = Callable[[Array], list[dict[Any, float]]]


@cache
def _binder(count: int) -> Callable[..., _DictMaker]:
    """A dict display is much faster than `dict(zip())`. The source depends on `count` alone."""
    parts = {"keys": "k{0}", "values": "v{0}", "pairs": "k{0}: v{0}"}
    texts = {name: ", ".join(map(part.format, range(count))) for name, part in parts.items()}
    scope: dict[str, Callable[..., _DictMaker]] = {}
    exec(_SOURCE.format(**texts), scope)
    return scope["bind"]


def _wide_dicts(labels: tuple[Any, ...], x: Array) -> list[dict[Any, float]]:
    return list(map(dict, map(zip, repeat(labels), x.tolist())))


class ZipMap:
    fresh_outputs = never_warns = True

    def __init__(self, labels: tuple[Any, ...]) -> None:
        self._labels, self._count = labels, len(labels)
        is_wide = self._count > _MAX_UNROLLED
        self._dicts = partial(_wide_dicts, labels) if is_wide else _binder(self._count)(*labels)

    def __reduce__(self) -> tuple[Any, ...]:
        return ZipMap, (self._labels,)

    def __call__(self, x: Array) -> list[dict[Any, float]]:
        if x.ndim == 2 and x.shape[1] == self._count:
            return self._dicts(x)
        if x.shape[-1:] != (self._count,):
            raise ValueError(f"its input has the shape {list(x.shape)}, for {self._count} labels")
        return self._dicts(x.reshape(-1, self._count))


@ops.builder("ZipMap", domain=ML)
def zip_map(node: Node) -> ZipMap:
    return ZipMap(tuple(listed(node, "classlabels").tolist()))


@dataclass(frozen=True)
class DictVectorizer:
    vocabulary: tuple[Any, ...]
    dtype: DType

    def __call__(self, x: Mapping[Any, Any]) -> Array:
        absent = "" if self.dtype == object else 0
        values = map(x.get, self.vocabulary, repeat(absent))
        return np.fromiter(values, self.dtype, len(self.vocabulary))[None]


@ops.builder("DictVectorizer", domain=ML)
def dict_vectorizer(
    node: Node, *, string_vocabulary: tuple[str, ...] = (), int64_vocabulary: tuple[int, ...] = ()
) -> DictVectorizer:
    match node.input(0).type:
        case MapType(_, TensorType(dtype)) if dtype is not None:
            return DictVectorizer(string_vocabulary or int64_vocabulary, dtype)
    raise Unsupported("its input is not known to be a map")


_CASTS: dict[str, tuple[Any, Any]] = {
    "TO_FLOAT": (np.float32, 0),
    "TO_INT64": (np.int64, 0),
    "TO_STRING": (object, "0.f"),
}


@ops.kernel("CastMap", domain=ML)
def cast_map(x: Mapping[int, Any], *, cast_to: str, map_form: str, max_map: int) -> Array:
    (dtype, absent), keys = _CASTS[cast_to], sorted(x)
    if map_form != "DENSE":
        if keys and keys[0] < 0:
            raise IndexError(f"the key {keys[0]} is negative")
        del keys[bisect_left(keys, max_map) :]
    values = map(x.__getitem__, keys)
    if dtype is object and keys and not isinstance(x[keys[0]], str):
        values = map("{:f}".format, values)
    row = np.fromiter(values, dtype, len(keys))
    if map_form == "DENSE":
        return row[None]
    y = np.full((1, max_map), absent, dtype)
    y[0, keys] = row
    return y

"""Ops between tensors and maps."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ort_core.provider import Array, DType, MapType, Node, TensorType, Unsupported
from ort_cpu.array.ml.encoders import ML, listed
from ort_cpu.array.registry import ops

_MAX_UNROLLED = 16  # Python builds a longer dict display in pieces, which gains nothing


@cache
def _dict_maker(count: int) -> Callable[..., list[dict[Any, float]]]:
    """A dict display is much faster than `dict(zip())`. The source depends on `count` alone."""
    keys, values = ([f"{letter}{index}" for index in range(count)] for letter in "kv")
    display = ", ".join(f"{key}: {value}" for key, value in zip(keys, values, strict=True))
    rows = f"[{{{display}}} for {', '.join(values)}, in zip(*columns)]"
    maker: Callable[..., Any] = eval(f"lambda columns, {', '.join(keys)}: {rows}")
    return maker


@dataclass(frozen=True)
class ZipMap:
    labels: tuple[Any, ...]

    def __call__(self, x: Array) -> list[dict[Any, float]]:
        labels = self.labels
        if x.ndim != 2:
            x = x.reshape(-1, *x.shape[-1:])
        if x.shape[1:] != (len(labels),):
            raise ValueError(f"its input has the shape {list(x.shape)}, for {len(labels)} labels")
        if len(labels) <= _MAX_UNROLLED:
            return _dict_maker(len(labels))(x.T.tolist(), *labels)
        return [dict(zip(labels, row, strict=False)) for row in x.tolist()]


@ops.builder("ZipMap", domain=ML)
def zip_map(node: Node) -> ZipMap:
    return ZipMap(tuple(listed(node, "classlabels").tolist()))


@dataclass(frozen=True)
class DictVectorizer:
    vocabulary: tuple[Any, ...]
    dtype: DType

    def __call__(self, x: Mapping[Any, Any]) -> Array:
        absent = "" if self.dtype == object else 0
        return np.array([[x.get(key, absent) for key in self.vocabulary]], self.dtype)


@ops.builder("DictVectorizer", domain=ML)
def dict_vectorizer(
    node: Node, *, string_vocabulary: tuple[str, ...] = (), int64_vocabulary: tuple[int, ...] = ()
) -> DictVectorizer:
    match node.input(0).type:
        case MapType(_, TensorType(dtype)) if dtype is not None:
            return DictVectorizer(string_vocabulary or int64_vocabulary, dtype)
    raise Unsupported("its input is not known to be a map")


_CASTS: dict[str, tuple[Any, Callable[[Any], Any], Any]] = {
    "TO_FLOAT": (np.float32, float, 0),
    "TO_INT64": (np.int64, int, 0),
    "TO_STRING": (object, lambda value: value if isinstance(value, str) else f"{value:f}", "0.f"),
}


@ops.kernel("CastMap", domain=ML)
def cast_map(x: Mapping[int, Any], *, cast_to: str, map_form: str, max_map: int) -> Array:
    dtype, convert, absent = _CASTS[cast_to]
    if map_form == "DENSE":
        return np.array([[convert(x[key]) for key in sorted(x)]], dtype)
    if min(x, default=0) < 0:
        raise IndexError(f"the key {min(x)} is negative")
    y = np.full((1, max_map), absent, dtype)
    kept = [key for key in x if key < max_map]
    y[0, kept] = [convert(x[key]) for key in kept]
    return y

"""Ops that look values up in a table."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from ort_core.provider import Array, Node, Unsupported
from ort_cpu.array.registry import ops

ML = "ai.onnx.ml"
_DTYPES = {"string": object, "int64": np.int64, "float": np.float32}


class Positions:
    """Finds values among keys. An absent value gives -1, and a repeated key its last position."""

    def __init__(self, keys: Array) -> None:
        self._of_text: dict[str, int] | None = None
        if keys.dtype == object or not len(keys):
            self._of_text = {key: index for index, key in enumerate(keys)}
        else:
            self._order = np.argsort(keys, kind="stable")
            self._sorted = keys[self._order]

    def __call__(self, x: Array) -> Array:
        if self._of_text is not None:
            found = map(self._of_text.get, x.ravel().tolist(), repeat(-1))
            return np.fromiter(found, np.intp, x.size).reshape(x.shape)
        nearest = np.searchsorted(self._sorted, x, side="right") - 1
        keys = self._sorted[nearest]
        return np.where((keys == x) | ((keys != keys) & (x != x)), self._order[nearest], -1)


@dataclass(frozen=True)
class Lookup:
    positions: Positions
    values: Array  # with the default at the end

    @staticmethod
    def of(keys: Array, values: Array, default: Any) -> Lookup:
        if keys.ndim != 1 or keys.shape != values.shape:
            raise Unsupported(f"it has {keys.size} keys and {values.size} values")
        return Lookup(Positions(keys), np.append(values, np.asarray(default, values.dtype)))

    def __call__(self, x: Array) -> Array:
        return self.values[self.positions(x).ravel()].reshape(x.shape)


def listed(node: Node, prefix: str) -> Array:
    """Whichever of the attributes `<prefix>_strings`, `<prefix>_int64s` and so on is given."""
    if (tensor := node.attributes.get(f"{prefix}_tensor")) is not None:
        return np.asarray(tensor)
    for kind, dtype in _DTYPES.items():
        if values := node.attributes.get(f"{prefix}_{kind}s"):
            return np.array(values, dtype)
    raise Unsupported(f"it has no {prefix}")


@ops.builder("LabelEncoder", since=2, domain=ML)
def label_encoder(node: Node, *, default_tensor: Array | None = None) -> Lookup:
    keys, values = listed(node, "keys"), listed(node, "values")
    name = {"O": "default_string", "f": "default_float"}.get(values.dtype.kind, "default_int64")
    return Lookup.of(
        keys, values, node.attributes[name] if default_tensor is None else default_tensor.item()
    )


@ops.builder("LabelEncoder", domain=ML)
def first_label_encoder(node: Node, *, classes_strings: tuple[str, ...]) -> Lookup:
    return _either_way(node, classes_strings, tuple(range(len(classes_strings))))


@ops.builder("CategoryMapper", domain=ML)
def category_mapper(
    node: Node, *, cats_strings: tuple[str, ...], cats_int64s: tuple[int, ...]
) -> Lookup:
    return _either_way(node, cats_strings, cats_int64s)


def _either_way(node: Node, strings: tuple[str, ...], numbers: tuple[int, ...]) -> Lookup:
    texts, codes = np.array(strings, object), np.array(numbers, np.int64)
    if node.input(0).dtype == object:
        return Lookup.of(texts, codes, node.attributes["default_int64"])
    return Lookup.of(codes, texts, node.attributes["default_string"])


@dataclass(frozen=True)
class OneHotEncoder:
    positions: Positions
    count: int
    allows_unknown: bool

    def __call__(self, x: Array) -> Array:
        found = self.positions(x if x.dtype == object else x.astype(np.int64)).ravel()
        known = np.flatnonzero(found >= 0)
        if len(known) < x.size and not self.allows_unknown:
            raise ValueError(f"{x.item(found.argmin())!r} is not among its categories")
        y = np.zeros((x.size, self.count), np.float32)
        y[known, found[known]] = 1
        return y.reshape(*x.shape, self.count)


@ops.builder("OneHotEncoder", domain=ML)
def one_hot_encoder(node: Node, *, zeros: int) -> OneHotEncoder:
    categories = listed(node, "cats")
    return OneHotEncoder(Positions(categories), len(categories), bool(zeros))

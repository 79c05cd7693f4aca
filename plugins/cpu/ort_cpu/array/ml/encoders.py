"""Ops that look values up in a table."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ort_core.provider import Array, Node, Unsupported
from ort_cpu.array.lookup import Numbering, numbering
from ort_cpu.array.registry import ML, ops

_MAX_LISTED_ROWS = 128
_DTYPES = {"string": object, "int64": np.int64, "float": np.float32}


@dataclass(frozen=True)
class Lookup:
    numbers: Numbering
    values: Array  # with the default first

    @staticmethod
    def of(keys: Array, values: Array, default: Any) -> Lookup:
        if keys.ndim != 1 or keys.shape != values.shape:
            raise Unsupported(f"it has {keys.size} keys and {values.size} values")
        return Lookup(numbering(keys), np.append(np.asarray(default, values.dtype), values))

    def __call__(self, x: Array) -> Array:
        return self.values.take(self.numbers(x.ravel())).reshape(x.shape)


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
    numbers: Numbering
    count: int
    allows_unknown: bool
    rows: Array | None  # the result for no category and then for each, if they are few

    def __call__(self, x: Array) -> Array:
        flat = x.ravel()
        found = self.numbers(flat if x.dtype == object else flat.astype(np.int64, copy=False))
        if not self.allows_unknown and not found.all():
            raise ValueError(f"{x.item(found.argmin())!r} is not among its categories")
        if self.rows is not None:
            return self.rows.take(found, 0).reshape(*x.shape, self.count)
        y, known = np.zeros((x.size, self.count), np.float32), np.flatnonzero(found)
        y[known, found[known] - 1] = 1
        return y.reshape(*x.shape, self.count)


@ops.builder("OneHotEncoder", domain=ML)
def one_hot_encoder(node: Node, *, zeros: int) -> OneHotEncoder:
    categories = listed(node, "cats")
    count = len(categories)
    rows = np.eye(count + 1, count, -1, np.float32) if count <= _MAX_LISTED_ROWS else None
    return OneHotEncoder(numbering(categories), count, bool(zeros), rows)

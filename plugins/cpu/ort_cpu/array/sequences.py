"""Sequences, which are lists, and optionals, which are their element or None."""

from __future__ import annotations

from operator import methodcaller
from typing import Any

import numpy as np

from ort_core.provider import Array
from ort_core.provider.shapes import normal_axis
from ort_cpu.array.indexing import checked
from ort_cpu.array.layout import concat, integers, split_into
from ort_cpu.array.registry import ops


@ops.kernel("SequenceEmpty", "SequenceConstruct")
def construct(*items: Array) -> list[Array]:
    return list(items)


@ops.kernel("SequenceLength")
def length(sequence: list[Array]) -> Array:
    return np.array(len(sequence), np.int64)


@ops.kernel("SequenceAt")
def at(sequence: list[Array], position: Array) -> Array:
    return sequence[int(checked(position, len(sequence)).item())]


@ops.kernel("SequenceInsert")
def insert(sequence: list[Array], item: Array, position: Array | None = None) -> list[Array]:
    count = len(sequence)
    index = count if position is None else checked(position, count + 1, -count).item()
    return [*sequence[:index], item, *sequence[index:]]


@ops.kernel("SequenceErase")
def erase(sequence: list[Array], position: Array | None = None) -> list[Array]:
    result = list(sequence)
    del result[checked(np.array(-1) if position is None else position, len(sequence)).item()]
    return result


@ops.kernel("ConcatFromSequence")
def concatenate(sequence: list[Array], *, axis: int, new_axis: int) -> Array:
    if not sequence:
        raise ValueError("the sequence is empty")
    return np.stack(sequence, axis) if new_axis else concat(*sequence, axis=axis)


@ops.kernel("SplitToSequence")
def split(x: Array, sizes: Array | None = None, *, axis: int, keepdims: int) -> list[Array]:
    if sizes is not None and sizes.ndim:
        return split_into(x, integers(sizes), axis)
    total, share = x.shape[normal_axis(axis, x.ndim)], 1 if sizes is None else sizes.item()
    if share < 1:
        raise ValueError(f"it cannot make parts of size {share}")
    whole, rest = divmod(total, share)
    parts = split_into(x, [share] * whole + [rest] * bool(rest), axis)
    is_squeezed = sizes is None and not keepdims
    return list(map(methodcaller("squeeze", axis), parts)) if is_squeezed else parts


@ops.kernel("Optional")
def optional(element: Any = None) -> Any:
    return element


@ops.kernel("OptionalHasElement")
def has_element(element: Any = None) -> Array:
    return np.array(element is not None)


@ops.kernel("OptionalGetElement")
def get_element(element: Any) -> Any:
    if element is None:
        raise ValueError("the optional is empty")
    return element

"""Making sure that outputs are the caller's own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from typing import Any

import numpy as np


def detached(
    outputs: Iterable[Any], inputs: Iterable[Any], updated: Set[int] = frozenset()
) -> list[Any]:
    """`outputs`, copied where they share memory with an input, a constant or each other.

    A program whose outputs are always new says so by an attribute, `fresh_outputs = True`.
    Arrays whose `id` is in `updated` were overwritten on request, and stay as they are.
    """
    taken = {id(_owner(array)) for array in arrays_in(inputs)}

    def own(value: Any) -> Any:
        if isinstance(value, list):
            return [own(item) for item in value]
        if not isinstance(value, np.ndarray) or id(value) in updated:
            return value
        owner, flags = _owner(value), value.flags
        is_whole = isinstance(owner, np.ndarray) and owner.nbytes == value.nbytes
        if is_whole and flags.writeable and flags.c_contiguous and id(owner) not in taken:
            taken.add(id(owner))
            return value
        return value.copy()

    return [own(output) for output in outputs]


def _owner(array: Any) -> Any:
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return array


def arrays_in(values: Iterable[Any]) -> Iterator[Any]:
    """The arrays among `values` and within their sequences."""
    for value in values:
        if isinstance(value, np.ndarray):
            yield value
        elif isinstance(value, list):
            yield from arrays_in(value)

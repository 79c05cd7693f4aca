"""Pickles as blocks of bytes: first the stream, and then its arrays, which are mapped in place.

What belongs to the session is referred to by a token.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ort_core.graph.nodes import Graph, Node, Value
from ort_core.plugins.records import Settings
from ort_core.plugins.started import StartedProvider

Objects: TypeAlias = Mapping[Hashable, Any]
"""What a pickle refers to rather than holds, by its token."""


def session_objects(providers: Sequence[StartedProvider], settings: Settings) -> Objects:
    objects: dict[Hashable, Any] = {"settings": settings}
    for provider in providers:
        objects |= {("started", provider.name): provider, ("state", provider.name): provider.state}
    return objects


def session_object(token: Hashable) -> Any:
    """A name for pickles to call. The unpickler puts its own look-up in its place."""
    raise NotImplementedError


class Pickler(pickle.Pickler):
    def __init__(self, objects: Objects) -> None:
        self._stream, self._arrays = io.BytesIO(), list[memoryview]()
        self.tokens = {id(item): token for token, item in objects.items()}
        blocks, known = self._arrays, dict[tuple[int, int], memoryview]()

        def set_aside(buffer: pickle.PickleBuffer) -> None:
            block = buffer.raw()
            place = np.frombuffer(block, np.uint8).ctypes.data, len(block)
            blocks.append(known.setdefault(place, block))  # views of one array are stored once

        super().__init__(self._stream, protocol=5, buffer_callback=set_aside)

    def blocks(self) -> list[memoryview]:
        return [memoryview(self._stream.getvalue()), *self._arrays]

    def reducer_override(self, item: Any) -> Any:
        if token := self.tokens.get(id(item)):
            return session_object, (token,)
        if isinstance(item, np.dtype) and item.isbuiltin == 1:
            return np.dtype, (item.char,)  # the one instance, so that `is` still holds
        if type(item) is np.ndarray and item.dtype != object and not item.flags.forc:
            return _reduce_strided(item)
        if type(item) is Value:
            return Value, (item.name, item.type, item.constant, item.content)
        if type(item) is Node:
            return Node, tuple(getattr(item, name) for name in Node.__slots__)
        if type(item) is Graph:
            return Graph, (item.inputs, item.outputs, item.nodes)  # without its look-up tables
        return NotImplemented


def _reduce_strided(array: Any) -> Any:
    """NumPy would copy it into the pickle itself, and hand it back writable."""
    order = np.argsort([-abs(stride) for stride in array.strides], kind="stable")
    packed = np.ascontiguousarray(array.transpose(order)).view()
    packed.flags.writeable = array.flags.writeable
    return np.transpose, (packed, np.argsort(order).tolist())


class Unpickler(pickle.Unpickler):
    def __init__(self, blocks: Sequence[memoryview], objects: Objects) -> None:
        super().__init__(io.BytesIO(blocks[0]), buffers=blocks[1:])
        self._objects = objects

    def find_class(self, module: str, name: str, /) -> Any:
        found = super().find_class(module, name)
        return self._objects.__getitem__ if found is session_object else found

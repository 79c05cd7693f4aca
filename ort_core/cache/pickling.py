"""A compiled model as blocks of bytes, with each provider's programs as its hooks give them.

The first block is a stream of pickles: one for each provider, and then the model itself. The
other blocks are their arrays. What belongs to the session is referred to by a token.
"""

from __future__ import annotations

import io
import pickle
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ort_core.context.exchange import load_context, named, stand_in
from ort_core.execution.per_shape.program import PerShapeProgram
from ort_core.execution.sequence import Program
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.partitioning.plan import CompiledPartition
from ort_core.plugins.records import Context, Settings
from ort_core.plugins.started import StartedProvider

CompileGraph: TypeAlias = Callable[[Graph, Sequence[Value]], Program]
Objects: TypeAlias = Mapping[Hashable, Any]
"""What a pickle refers to rather than holds, by its token."""


@dataclass(frozen=True)
class _SavedContext:
    data: Any
    attributes: Mapping[str, int | str]
    nodes: Mapping[str, Node]


def dump(
    model: object, partitions: Sequence[CompiledPartition], objects: Objects
) -> tuple[list[memoryview], list[PerShapeProgram]]:
    """`partitions` are all that `model` refers to, those of bodies included.

    Like `load`, this also gives the programs within that have shapes yet to compile.
    """
    owned: dict[StartedProvider, list[CompiledPartition]] = defaultdict(list)
    for partition in partitions:
        owned[partition.provider].append(partition)
    saved = {provider: _saved(provider, named(own)) for provider, own in owned.items()}
    pickler = Pickler(objects)
    pickler.dump(len(saved))
    # Contexts go first: a program that is pickled may hold another provider's, for a body.
    for provider in sorted(saved, key=lambda p: not isinstance(saved[p], _SavedContext)):
        pickler.dump((provider, saved[provider]))
        for name, partition in named(owned[provider]).items():
            pickler.tokens[id(partition.program)] = "program", provider.name, name
    pickler.dump(model)
    unfixed = [program for program in pickler.per_shape if program.fixed is None]
    pickler.dump(unfixed)
    return pickler.blocks(), unfixed


def load(
    blocks: Sequence[memoryview], objects: Objects, compile_graph: CompileGraph
) -> tuple[Any, list[PerShapeProgram]]:
    objects = dict(objects)
    unpickler = Unpickler(blocks, objects)
    for _ in range(unpickler.load()):
        provider, saved = unpickler.load()
        for name, program in _programs(provider, saved, compile_graph).items():
            objects["program", provider.name, name] = program
    return unpickler.load(), unpickler.load()


def _saved(provider: StartedProvider, partitions: Mapping[str, CompiledPartition]) -> object:
    programs = {name: partition.program for name, partition in partitions.items()}
    saved = provider.hooks.ort_save_cached(provider=provider.state, programs=programs)
    if saved is not None:
        return saved
    context = provider.hooks.ort_save_context(provider=provider.state, programs=programs)
    if context is None:
        raise pickle.PicklingError(f"{provider.name} has no way to save its programs")
    nodes = {name: stand_in(name, partition.graph) for name, partition in partitions.items()}
    return _SavedContext(np.frombuffer(context.data, np.uint8), context.attributes, nodes)


def _programs(
    provider: StartedProvider, saved: Any, compile_graph: CompileGraph
) -> dict[str, Program]:
    if not isinstance(saved, _SavedContext):
        programs = provider.hooks.ort_load_cached(provider=provider.state, cached=saved)
        return dict(saved if programs is None else programs)
    loaded = load_context(provider, Context(saved.data.data, saved.attributes), saved.nodes)
    return {
        name: compile_graph(found, saved.nodes[name].reads) if isinstance(found, Graph) else found
        for name, found in loaded.items()
    }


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
        self.per_shape: list[PerShapeProgram] = []
        self.tokens = {id(item): token for token, item in objects.items()}
        blocks, known = self._arrays, dict[tuple[int, int], memoryview]()

        def set_aside(buffer: pickle.PickleBuffer) -> None:
            block = buffer.raw()
            place = np.frombuffer(block, np.uint8).ctypes.data, len(block)
            blocks.append(known.setdefault(place, block))  # views of one array are stored once

        super().__init__(self._stream, protocol=5, buffer_callback=set_aside)

    def blocks(self) -> list[memoryview]:
        return [self._stream.getbuffer(), *self._arrays]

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
        if isinstance(item, PerShapeProgram):
            self.per_shape.append(item)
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

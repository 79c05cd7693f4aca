"""A compiled model as blocks of bytes, with each provider's programs as its hooks give them.

There is a pickle for each provider, and then one for the model itself.
"""

from __future__ import annotations

import pickle
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ort_core.cache.pickling import Objects, Pickler, Unpickler
from ort_core.context.exchange import load_context, named, stand_in
from ort_core.execution.sequence import Program
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.partitioning.plan import CompiledPartition
from ort_core.plugins.records import Context
from ort_core.plugins.started import StartedProvider

CompileGraph: TypeAlias = Callable[[Graph, Sequence[Value]], Program]


@dataclass(frozen=True)
class _SavedContext:
    data: Any
    attributes: Mapping[str, int | str]
    nodes: Mapping[str, Node]


def dump(
    model: object, partitions: Sequence[CompiledPartition], objects: Objects
) -> list[memoryview]:
    """`partitions` are all that `model` refers to, those of bodies included."""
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
    return pickler.blocks()


def load(blocks: Sequence[memoryview], objects: Objects, compile_graph: CompileGraph) -> Any:
    objects = dict(objects)
    unpickler = Unpickler(blocks, objects)
    for _ in range(unpickler.load()):
        provider, saved = unpickler.load()
        for name, program in _programs(provider, saved, compile_graph).items():
            objects["program", provider.name, name] = program
    return unpickler.load()


def _saved(provider: StartedProvider, partitions: Mapping[str, CompiledPartition]) -> object:
    programs = {name: partition.program for name, partition in partitions.items()}
    saved = provider.hooks.ort_save_cached(provider=provider.state, programs=programs)
    if saved is not None:
        return saved
    if provider.fixed_shapes and provider.fixed_shapes.pickles:
        return programs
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

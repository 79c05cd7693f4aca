"""Turning a model's EPContext nodes into programs, or into the nodes that they stand for."""

from __future__ import annotations

import mmap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ort_core.context.exchange import DOMAIN, OP_TYPE, load_context
from ort_core.context.names import Names
from ort_core.context.request import PATH_KEY
from ort_core.errors import EPFail, InvalidGraph, NoSuchFile
from ort_core.execution.sequence import Program
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import TensorType
from ort_core.loading.files import file_beside
from ort_core.loading.model import Model
from ort_core.loading.overrides import file_key
from ort_core.plugins.discovery import short_name
from ort_core.plugins.records import Context, Settings
from ort_core.plugins.started import StartedProvider

_DATA = "ep_cache_context"
_ATTRIBUTE_TYPES = {"main_context": int, "embed_mode": int, "source": str, "partition_name": str}


@dataclass(frozen=True)
class OpenedModel:
    """`programs` has, by node name, what runs each EPContext node that is left in `model`."""

    model: Model
    programs: Mapping[str, tuple[StartedProvider, Program]]


def open_contexts(
    model: Model,
    providers: Sequence[StartedProvider],
    settings: Settings,
    in_memory: Mapping[str, bytes],
) -> OpenedModel:
    owned: dict[StartedProvider, list[Node]] = defaultdict(list)
    for node in model.graph.nodes:
        if node.is_op(OP_TYPE, domain=DOMAIN):
            owned[_owner(node, providers)].append(node)
    if not owned:
        return OpenedModel(model, {})
    given = settings.config.get(PATH_KEY)
    reader = _ContextReader(settings.model_path or (Path(given) if given else None), in_memory)
    graphs: dict[Node, Graph] = {}
    programs: dict[str, tuple[StartedProvider, Program]] = {}
    for provider, nodes in owned.items():
        for node, loaded in _loaded(provider, nodes, reader):
            if isinstance(loaded, Graph):
                graphs[node] = loaded
            else:
                programs[node.name] = provider, _CheckedProgram(loaded, node)
    graph, node_types = _inlined(model, graphs)
    files = {**model.external_files, **reader.files}
    return OpenedModel(Model(graph, model.description, node_types, files), programs)


def _owner(node: Node, providers: Sequence[StartedProvider]) -> StartedProvider:
    for name, kind in _ATTRIBUTE_TYPES.items():
        if not isinstance(node.attributes.get(name, kind()), kind):
            raise InvalidGraph(f"the attribute {name!r} of {node} is not of type {kind.__name__}")
    if None in node.inputs:
        raise InvalidGraph(f"{node} has an omitted input")
    source = node.attributes.get("source", "")
    for provider in providers:
        if short_name(provider.name) == short_name(source):
            return provider
    raise InvalidGraph(
        f"{node} was compiled by {source or 'an unnamed provider'}, which is not among the "
        f"session's providers ({', '.join(provider.name for provider in providers)}): name it in "
        "`providers`, or load the original model"
    )


def _loaded(
    provider: StartedProvider, nodes: Sequence[Node], reader: _ContextReader
) -> Iterator[tuple[Node, Program | Graph]]:
    """Each binary is offered its main nodes, and the others that have not been found yet."""
    binaries: dict[Any, list[Node]] = defaultdict(list)
    missing: dict[Node, None] = {}
    for node in nodes:
        if node.attributes.get("main_context", 1):
            binaries[_is_embedded(node), _stored(node)].append(node)
        else:
            missing[node] = None
    for mains in binaries.values():
        offered = {_partition_name(node): node for node in (*missing, *mains)}
        missing |= dict.fromkeys(mains)
        for name, loaded in load_context(provider, reader.read(mains[0]), offered).items():
            del missing[offered[name]]
            yield offered[name], loaded
    for node in missing:
        raise InvalidGraph(
            f"no context of {provider.name} holds the partition {_partition_name(node)!r}: "
            "the context may belong to another model"
        )


def _partition_name(node: Node) -> str:
    return node.attributes.get("partition_name") or node.name


def _is_embedded(node: Node) -> bool:
    return bool(node.attributes.get("embed_mode", 1))


def _stored(node: Node) -> str | bytes:
    stored = node.attributes.get(_DATA)
    if not stored or not isinstance(stored, str | bytes):
        raise InvalidGraph(f"{node} has neither a context nor the name of its file in {_DATA}")
    return stored


class _ContextReader:
    def __init__(self, model_path: Path | None, in_memory: Mapping[str, bytes]) -> None:
        self._model_path, self._in_memory = model_path, in_memory
        self.files: dict[str, Path] = {}

    def read(self, node: Node) -> Context:
        stored = _stored(node)
        attributes = {name: value for name, value in node.attributes.items() if name != _DATA}
        if _is_embedded(node):
            return Context(stored.encode() if isinstance(stored, str) else stored, attributes)
        location = stored if isinstance(stored, str) else stored.decode(errors="replace")
        if (content := self._in_memory.get(file_key(location))) is not None:
            return Context(content, attributes)
        if self._model_path is None:
            raise InvalidGraph(
                f"its context is in the file {location!r}: load it from a path, or give its path "
                f"in the config entry {PATH_KEY}"
            )
        path = self.files[location] = file_beside(self._model_path, location)
        try:
            with path.open("rb") as stream:
                mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY)
        except ValueError:
            raise InvalidGraph(f"the context file {location!r} is empty") from None
        except OSError as error:
            raise NoSuchFile(f"the file {location!r} cannot be read: {error.strerror}") from error
        return Context(memoryview(mapped), attributes, path)


def _inlined(model: Model, graphs: Mapping[Node, Graph]) -> tuple[Graph, dict[str, str]]:
    """The model's graph with `graphs` in place of their nodes, and the op type of each node."""
    replaced = {node.name for node in graphs}
    node_types = {name: op for name, op in model.node_types.items() if name not in replaced}
    names, values, nodes = Names(node_types), dict[Value, Value](), list[Node]()

    def adopted(inner: Iterable[Node]) -> Iterator[Node]:
        for node in inner:
            node_types[name := names.unused(node.name)] = node.op_type
            bodies = {k: replace(g, nodes=tuple(adopted(g.nodes))) for k, g in node.bodies.items()}
            yield replace(node, name=name, attributes={**node.attributes, **bodies})

    for node in model.graph.nodes:
        if (graph := graphs.get(node)) is None:
            if node.is_op(OP_TYPE, domain=DOMAIN):  # lets go of an embedded binary
                node = replace(node, attributes={"partition_name": node.name})
            nodes.append(node.substituted(values))
            continue
        if (len(graph.inputs), len(graph.outputs)) != (len(node.inputs), len(node.outputs)):
            raise InvalidGraph(f"the inputs and outputs of {node} are not those of its context")
        values.update(zip(graph.inputs, node.substituted(values).reads, strict=True))
        nodes += (inner.substituted(values) for inner in adopted(graph.nodes))
        values.update(zip(node.outputs, [values.get(v, v) for v in graph.outputs], strict=True))
    outputs = tuple(values.get(value, value) for value in model.graph.outputs)
    return Graph(model.graph.inputs, outputs, tuple(nodes)), node_types


class _CheckedProgram:
    """Later nodes are compiled for the types that the file declares, so those must be true."""

    def __init__(self, program: Program, node: Node) -> None:
        self._program, self._outputs, self._name = program, node.outputs, node.name
        self.fresh_outputs = getattr(program, "fresh_outputs", False)
        self.notes = {node.name: "from a context"}

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        results = self._program(*inputs)
        for value, result in zip(self._outputs, results, strict=True):
            if isinstance(value.type, TensorType) and not _fits(result, value.type):
                raise EPFail(
                    f"the context of node {self._name!r} gave {value.name!r} another type or shape "
                    f"than the model declares, {value.type.dtype} {value.type.shape}"
                )
        return results


def _fits(result: Any, kind: TensorType) -> bool:
    if not isinstance(result, np.ndarray) or (
        kind.dtype is not None and kind.dtype != result.dtype
    ):
        return False
    if kind.shape is None or kind.shape == result.shape:
        return True
    return len(kind.shape) == result.ndim and all(
        dim == size for dim, size in zip(kind.shape, result.shape, strict=True) if type(dim) is int
    )

"""Writing planned models as context models, alone or as a group that shares its binaries."""

from __future__ import annotations

import atexit
import threading
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import EncodeError
from onnx import numpy_helper

from ort_core.context.exchange import named, stand_in
from ort_core.context.export import MAX_MESSAGE
from ort_core.context.graph_writer import GraphWriter, empty_model
from ort_core.context.opsets import common_opsets, lifted, nested
from ort_core.context.publishing import Chunks, check_target, publish
from ort_core.context.request import WEIGHTS_KEY, ContextRequest
from ort_core.context.weight_block import WeightBlock
from ort_core.errors import Fail, InvalidArgument, Unsupported
from ort_core.graph.description import ModelDescription
from ort_core.graph.nodes import Graph, Node
from ort_core.partitioning.plan import CompiledPartition, Plan
from ort_core.plugins.discovery import CPU, short_name
from ort_core.plugins.records import Context

_TOO_LARGE = (
    "the context model would be over 2 GB, which no ONNX file can be: "
    f"set ep.context_embed_mode to 0, and give {WEIGHTS_KEY}"
)


@dataclass(frozen=True)
class PlannedModel:
    """`sources` are the files that it was loaded from."""

    request: ContextRequest
    description: ModelDescription
    plan: Plan
    sources: Sequence[Path]


@dataclass(frozen=True)
class _Binary:
    """One provider's context, and the name that each partition has in it."""

    context: Context
    names: Mapping[CompiledPartition, str]
    file_name: str


_group: list[PlannedModel] = []
_group_lock = threading.Lock()


def save(model: PlannedModel) -> None:
    if not model.request.is_shared:
        _write([model])
        return
    with _group_lock:
        models, _group[:] = [*_group, model], []  # a failure ends the group
        paths = [member.request.path for member in models]
        if len(set(paths)) < len(paths) or paths[0].parent.resolve() != paths[-1].parent.resolve():
            raise InvalidArgument(
                "models that share a context need different names in one folder, "
                f"but these are {', '.join(map(str, paths))}"
            )
        if model.request.is_last:
            _write(models)
        else:
            _group[:] = models


@atexit.register
def _warn_of_open_group() -> None:
    if _group:
        warnings.warn(
            f"{', '.join(str(model.request.path) for model in _group)} was not written: "
            "the last session of the group did not set ep.stop_share_ep_contexts to 1",
            stacklevel=1,
        )


def _write(models: Sequence[PlannedModel]) -> None:
    publish(checked_files(models), _may_overwrite(models))


def _may_overwrite(models: Sequence[PlannedModel]) -> bool:
    return all(model.request.may_overwrite for model in models)


def checked_files(models: Sequence[PlannedModel]) -> dict[Path, Chunks]:
    """The contents of the side files and then of the models, all of which may be written."""
    first = models[0].request
    names = filter(None, (model.request.weights_file for model in models))
    blocks = {name: WeightBlock(name, first.smallest_weight) for name in names}
    try:
        binaries = _binaries(models)
        contents = [_serialized(m, binaries, blocks.get(m.request.weights_file)) for m in models]
    except Unsupported as refusal:
        raise Fail(f"no context model can be written: {refusal}") from None
    files: list[tuple[Path, Chunks]] = [
        *((first.path.with_name(name), b.chunks) for name, b in blocks.items() if b.chunks),
        *(
            (first.path.with_name(binary.file_name), [binary.context.data])
            for binary in binaries.values()
            if not first.is_embedded
        ),
        *((model.request.path, [data]) for model, data in zip(models, contents, strict=True)),
    ]
    if len(dict(files)) < len(files):
        raise InvalidArgument(f"two of the files {[path.name for path, _ in files]} have one name")
    for path, _ in files:
        check_target(path, _may_overwrite(models), [source for m in models for source in m.sources])
    return dict(files)


def _binaries(models: Sequence[PlannedModel]) -> dict[str, _Binary]:
    """Beside a device's context the cpu's nodes stay plain, so that onnxruntime can run them."""
    owned: dict[str, list[CompiledPartition]] = defaultdict(list)
    for model in models:
        for partition in model.plan.partitions:
            owned[partition.provider.name].append(partition)
    request, binaries = models[0].request, dict[str, _Binary]()
    for name in sorted(owned, key=lambda name: name == CPU):
        if name == CPU and binaries and all(_can_stay_plain(m.plan, binaries) for m in models):
            break
        provider, partitions = owned[name][-1].provider, named(owned[name], request.name_prefix)
        if len(partitions) < len(owned[name]):
            raise Unsupported(f"two programs of {name} have the same context_name")
        programs = {key: partition.program for key, partition in partitions.items()}
        if context := provider.hooks.ort_save_context(provider=provider.state, programs=programs):
            names = {partition: key for key, partition in partitions.items()}
            binaries[name] = _Binary(context, names, f"{request.path.stem}_{short_name(name)}.bin")
    return binaries


def _can_stay_plain(plan: Plan, binaries: Mapping[str, _Binary]) -> bool:
    plain = [part for part in plan.partitions if part.provider.name not in binaries]
    nodes = [node for part in plain for node in part.graph.nodes]
    opsets = common_opsets(nodes)
    try:
        for node in nested(nodes):
            lifted(node, opsets)
    except Unsupported:
        return False
    return True


def _nodes(model: PlannedModel, binaries: Mapping[str, _Binary]) -> list[Node]:
    nodes: list[Node] = []
    is_embedded, seen = model.request.is_embedded, set[str]()
    for partition in model.plan.partitions:
        source = partition.provider.name
        if (binary := binaries.get(source)) is None:
            nodes += partition.graph.nodes
            continue
        attributes: dict[str, int | str | bytes] = {**binary.context.attributes, "source": source}
        attributes |= {"main_context": int(source not in seen), "embed_mode": int(is_embedded)}
        if source not in seen:
            if is_embedded and len(binary.context.data) > MAX_MESSAGE:
                raise Unsupported(_TOO_LARGE)
            stored = bytes(binary.context.data) if is_embedded else binary.file_name
            attributes["ep_cache_context"] = stored
        seen.add(source)
        nodes.append(stand_in(binary.names[partition], partition.graph, **attributes))
    return nodes


def _serialized(
    model: PlannedModel, binaries: Mapping[str, _Binary], block: WeightBlock | None
) -> bytes:
    description = model.description
    graph = Graph(model.plan.graph.inputs, model.plan.graph.outputs, (*_nodes(model, binaries),))
    opsets = common_opsets(graph.nodes)
    proto = empty_model(description, opsets, "compiled")
    writer = GraphWriter(proto.graph, block.tensor if block else numpy_helper.from_array, opsets)
    writer.write(graph, [arg.name for arg in description.outputs])
    for name, array in description.defaults.items():
        writer.add_initializer(name, array)
    try:
        content: bytes = proto.SerializeToString()
    except EncodeError:
        raise Unsupported(_TOO_LARGE) from None
    if len(content) > MAX_MESSAGE:
        raise Unsupported(_TOO_LARGE)
    return content

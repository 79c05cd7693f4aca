"""Reading a model from a path or from bytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ort_core.errors import InvalidGraph, InvalidProtobuf, NoSuchFile
from ort_core.graph.description import ModelDescription, ModelMetadata, NodeArg
from ort_core.graph.dims import symbol
from ort_core.graph.nodes import Graph
from ort_core.loading.convert import Converter, read_opsets
from ort_core.loading.external import WeightReader
from ort_core.loading.tensors import value_type


@dataclass(frozen=True)
class Model:
    """`node_types` has the op type of every node in the file, by the node's unique name."""

    graph: Graph
    description: ModelDescription
    node_types: Mapping[str, str]
    external_files: tuple[Path, ...]


def load_model(source: Path | bytes) -> Model:
    proto = _parse(source if isinstance(source, bytes) else _read(source))
    reader = WeightReader(None if isinstance(source, bytes) else source)
    converter = Converter(reader, proto.functions)
    try:
        # Before IR version 4 every initializer had to be listed as an input.
        graph, defaults = converter.main_graph(
            proto.graph, read_opsets(proto.opset_import), overridable=proto.ir_version >= 4
        )
        outputs = [NodeArg(i.name, value_type(i.type, symbol)) for i in proto.graph.output]
    except (ValueError, IndexError) as error:
        raise InvalidGraph(str(error)) from error
    description = ModelDescription(
        inputs=tuple(NodeArg(value.name, value.type) for value in graph.inputs),
        outputs=tuple(outputs),
        defaults={name: value.array for name, value in defaults.items()},
        metadata=ModelMetadata(
            producer_name=proto.producer_name,
            graph_name=proto.graph.name,
            graph_description=proto.graph.doc_string,
            domain=proto.domain,
            description=proto.doc_string,
            version=proto.model_version,
            custom_metadata_map={entry.key: entry.value for entry in proto.metadata_props},
        ),
    )
    return Model(graph, description, converter.node_types, tuple(reader.files.values()))


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise NoSuchFile(f"it cannot be read: {error.strerror}") from error


def _parse(content: bytes) -> onnx.ModelProto:
    start = content[:256].lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        raise InvalidProtobuf("it is a Git LFS pointer, not the model: run `git lfs pull`")
    try:
        proto: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise InvalidProtobuf("it cannot be parsed as ONNX: it is truncated or corrupt") from error
    if not proto.HasField("graph"):
        raise InvalidProtobuf("it holds no graph: it is empty, truncated or not an ONNX model")
    return proto

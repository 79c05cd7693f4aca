"""Reading a model from a path or from bytes."""

from __future__ import annotations

import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

from ort_core.errors import InvalidGraph, InvalidProtobuf, NoSuchFile, RuntimeException
from ort_core.graph.description import ModelDescription, ModelMetadata, NodeArg
from ort_core.graph.nodes import Graph
from ort_core.loading.convert import Converter, read_opsets
from ort_core.loading.files import SIGNATURE_LENGTH, foreign_format
from ort_core.loading.limits import TOO_DEEP
from ort_core.loading.tensors import text, value_type
from ort_core.loading.weights import WeightReader
from ort_core.loading.wire import read_outline


@dataclass(frozen=True)
class Model:
    """`node_types` has the op type of every node in the file, by the node's unique name, and
    `external_files` each file of weights, by the location that the model gives.
    """

    graph: Graph
    description: ModelDescription
    node_types: Mapping[str, str]
    external_files: Mapping[str, Path]


def load_model(source: Path | bytes) -> Model:
    try:
        if isinstance(source, bytes):
            return _load(io.BytesIO(source), None)
        with source.open("rb") as stream:
            return _load(stream if stream.seekable() else io.BytesIO(stream.read()), source)
    except OSError as error:
        is_weights = error.filename and Path(error.filename) != source
        name = f"the file {Path(error.filename).name!r}" if is_weights else "it"
        raise NoSuchFile(f"{name} cannot be read: {error.strerror}") from error
    except MemoryError as error:
        raise RuntimeException(f"there is not enough memory for it: {error}") from error
    except ValueError as error:
        raise InvalidGraph(str(error)) from error


def _load(stream: BinaryIO, path: Path | None) -> Model:
    try:
        outline = read_outline(stream)
        proto = _parse(outline.content)
    except InvalidProtobuf:
        stream.seek(0)
        if kind := foreign_format(stream.read(SIGNATURE_LENGTH)):
            raise InvalidProtobuf(f"it is not an ONNX model, but {kind}") from None
        raise
    reader = WeightReader(path, stream, outline.spans)
    converter = Converter(reader, proto.functions, is_strict=True)
    # Before IR version 4 every initializer had to be listed as an input.
    graph, defaults = converter.main_graph(
        proto.graph, read_opsets(proto.opset_import), overridable=proto.ir_version >= 4
    )
    description = ModelDescription(
        inputs=tuple(NodeArg(value.name, value.type) for value in graph.inputs),
        outputs=tuple(NodeArg(text(i.name), value_type(i.type)) for i in proto.graph.output),
        defaults={name: value.array for name, value in defaults.items()},
        metadata=_metadata(proto),
    )
    return Model(graph, description, converter.node_types, reader.files)


def _parse(content: bytes) -> onnx.ModelProto:
    try:
        proto: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise InvalidGraph(TOO_DEEP) from error
        raise InvalidProtobuf("it is corrupt or not an ONNX model: it cannot be parsed") from error
    if not proto.HasField("graph"):
        raise InvalidProtobuf("it holds no graph: it is empty, truncated or not an ONNX model")
    if not proto.opset_import:
        if proto.ir_version >= 3:  # the imports come after the graph in a file
            raise InvalidGraph("it imports no opset: it may be truncated")
        proto.opset_import.add(version=1)
    return proto


def _metadata(proto: onnx.ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=text(proto.producer_name),
        graph_name=text(proto.graph.name),
        graph_description=text(proto.graph.doc_string),
        domain=text(proto.domain),
        description=text(proto.doc_string),
        version=proto.model_version,
        custom_metadata_map={text(entry.key): text(entry.value) for entry in proto.metadata_props},
    )

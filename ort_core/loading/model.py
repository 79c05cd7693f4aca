"""Reading a model from a path or from bytes."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

from ort_core.errors import (
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    RuntimeException,
)
from ort_core.graph.description import ModelDescription, ModelMetadata, NodeArg
from ort_core.graph.nodes import Graph
from ort_core.loading.convert import Converter, read_opsets
from ort_core.loading.files import SIGNATURE_LENGTH, foreign_format
from ort_core.loading.limits import TOO_DEEP
from ort_core.loading.overrides import NO_OVERRIDES, Overrides
from ort_core.loading.tensors import text, value_type
from ort_core.loading.weights import WeightReader
from ort_core.loading.wire import Outline, read_outline


@dataclass(frozen=True)
class Model:
    """`node_types` has the op type of every node in the file, by the node's unique name, and
    `external_files` each file of weights, by the location that the model gives.
    """

    graph: Graph
    description: ModelDescription
    node_types: Mapping[str, str]
    external_files: Mapping[str, Path]


def load_model(source: Path | bytes, overrides: Overrides = NO_OVERRIDES) -> Model:
    with _opened(source) as stream:
        return _load(stream, source if isinstance(source, Path) else None, overrides)


def load_metadata(source: Path | bytes) -> ModelMetadata:
    with _opened(source) as stream:
        return _metadata(_outlined(stream)[1])


@contextmanager
def _opened(source: Path | bytes) -> Iterator[BinaryIO]:
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as stream:
            yield stream if stream.seekable() else io.BytesIO(stream.read())
    except OSError as error:
        is_weights = error.filename and Path(error.filename) != source
        name = f"the file {Path(error.filename).name!r}" if is_weights else "it"
        raise NoSuchFile(f"{name} cannot be read: {error.strerror}") from error
    except MemoryError as error:
        raise RuntimeException(f"there is not enough memory for it: {error}") from error
    except ValueError as error:
        raise InvalidGraph(str(error)) from error


def _outlined(stream: BinaryIO) -> tuple[Outline, onnx.ModelProto]:
    try:
        outline = read_outline(stream)
        return outline, _parse(outline.content)
    except InvalidProtobuf:
        stream.seek(0)
        if kind := foreign_format(stream.read(SIGNATURE_LENGTH)):
            raise InvalidProtobuf(f"it is not an ONNX model, but {kind}") from None
        raise


def _load(stream: BinaryIO, path: Path | None, overrides: Overrides) -> Model:
    outline, proto = _outlined(stream)
    _fix_denoted(proto.graph, overrides.denotations)
    reader = WeightReader(path, stream, outline.spans, overrides)
    converter = Converter(reader, proto.functions, is_strict=True, is_for_a_model=True)
    # Before IR version 4 every initializer had to be listed as an input.
    graph, defaults = converter.main_graph(
        proto.graph, read_opsets(proto.opset_import), overridable=proto.ir_version >= 4
    )
    unused = reader.unused_values - {tensor.name for tensor in proto.graph.initializer}
    if unknown := sorted(unused & overrides.required):
        raise InvalidArgument(f"it has no initializer {unknown[0]!r}, for which a value is given")
    description = ModelDescription(
        inputs=tuple(NodeArg(value.name, value.type) for value in graph.inputs),
        outputs=tuple(NodeArg(text(i.name), value_type(i.type)) for i in proto.graph.output),
        defaults={name: value.array for name, value in defaults.items()},
        metadata=_metadata(proto),
    )
    return Model(graph, description, converter.node_types, reader.files)


def _fix_denoted(graph: onnx.GraphProto, sizes: Mapping[str, int]) -> None:
    for info in graph.input if sizes else ():
        for dim in info.type.tensor_type.shape.dim:
            if (size := sizes.get(text(dim.denotation).upper())) is None:
                continue
            if dim.HasField("dim_value") and 0 <= dim.dim_value != size:
                raise InvalidArgument(
                    f"the {dim.denotation} dimension of input {info.name!r} is {dim.dim_value}, "
                    f"and cannot be set to {size}"
                )
            dim.dim_value = size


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

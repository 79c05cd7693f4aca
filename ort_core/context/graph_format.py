"""Graphs with their weights as portable bytes. docs/contexts.md describes the format.

What is read goes through the same converter and checks as a model file.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Mapping

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ort_core.context.graph_writer import VERSION_KEY, GraphWriter
from ort_core.context.opsets import common_opsets
from ort_core.context.weight_block import ALIGNMENT, WeightBlock
from ort_core.errors import InvalidGraph
from ort_core.graph.nodes import Graph
from ort_core.graph.types import Array
from ort_core.loading.convert import Converter, read_opsets
from ort_core.loading.tensors import TensorReader, from_bytes, raw_size

FORMAT_VERSION = 1
_MAGIC = b"ORTGRAPH"
_HEADER = struct.Struct("<8sII")  # the magic, the format's version, and the CRC-32 of the rest
_NUMBER = struct.Struct("<Q")


def save_graphs(graphs: Mapping[str, Graph]) -> bytes:
    """Weights that are equal are stored once, even across graphs."""
    weights, parts = WeightBlock(), [_NUMBER.pack(len(graphs))]
    for name, graph in graphs.items():
        model = onnx.ModelProto(graph=onnx.GraphProto(name=name))
        for domain, version in common_opsets(graph.nodes).items():
            model.opset_import.add(domain=domain, version=version)
        GraphWriter(model.graph, weights.tensor).write(graph)
        parts += _NUMBER.pack(model.ByteSize()), model.SerializeToString()
    padding = bytes(-(_HEADER.size + sum(map(len, parts))) % ALIGNMENT)
    chunks, checksum = [*parts, padding, *weights.chunks], 0
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    return b"".join([_HEADER.pack(_MAGIC, FORMAT_VERSION, checksum), *chunks])


def load_graphs(data: bytes | memoryview) -> dict[str, Graph]:
    """The graphs as a file gives them: nothing is inferred yet. They keep no view of `data`."""
    view = memoryview(data)
    if len(view) < _HEADER.size or view[: len(_MAGIC)] != _MAGIC:
        raise InvalidGraph("its context is damaged, or was not written by this provider")
    _, version, checksum = _HEADER.unpack_from(view)
    if version > FORMAT_VERSION:
        raise InvalidGraph(
            f"its context has format version {version}, and the newest that this version of "
            f"ort-core reads is {FORMAT_VERSION}: upgrade ort-core"
        )
    if not version or zlib.crc32(view[_HEADER.size :]) != checksum:
        raise InvalidGraph("its context is damaged or truncated: the checksum does not match")
    try:
        models, weights = _split(view)
        return {model.graph.name: _converted(model, weights) for model in models}
    except (DecodeError, struct.error, ValueError, KeyError) as error:
        raise InvalidGraph(f"its context is damaged: {error!r}") from error


def _split(view: memoryview) -> tuple[list[onnx.ModelProto], TensorReader]:
    models, position = [], _HEADER.size + _NUMBER.size
    for _ in range(*_NUMBER.unpack_from(view, _HEADER.size)):
        start = position + _NUMBER.size
        position = start + _NUMBER.unpack_from(view, position)[0]
        models.append(onnx.ModelProto.FromString(bytes(view[start:position])))
    return models, _BlockReader(view[position + -position % ALIGNMENT :])


def _converted(model: onnx.ModelProto, weights: TensorReader) -> Graph:
    converter = _VersionedConverter(weights, is_strict=True)
    return converter.main_graph(model.graph, read_opsets(model.opset_import), overridable=False)[0]


class _VersionedConverter(Converter):
    def opset_of(self, proto: onnx.NodeProto, imported: int) -> int:
        return int({entry.key: entry.value for entry in proto.metadata_props}[VERSION_KEY])


class _BlockReader(TensorReader):
    def __init__(self, block: memoryview) -> None:
        spare = np.empty(len(block) + ALIGNMENT, np.uint8)
        self._block = spare[-spare.ctypes.data % ALIGNMENT :][: len(block)]
        self._block[:] = np.frombuffer(block, np.uint8)

    def dense(self, tensor: onnx.TensorProto) -> Array:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return super().dense(tensor)
        offset = int({entry.key: entry.value for entry in tensor.external_data}["offset"])
        if offset < 0 or offset % ALIGNMENT:
            raise ValueError(f"tensor {tensor.name!r} has the offset {offset}")
        return from_bytes(tensor, self._block[offset : offset + raw_size(tensor)])

"""Reading what a context binary holds, through QNN's system library."""

from __future__ import annotations

from ctypes import POINTER, byref, cast
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ort_core.provider import Array
from ort_qnn.binding import abi
from ort_qnn.binding.descriptors import blank_tensor
from ort_qnn.binding.graphs import Port
from ort_qnn.binding.library import QnnError, system_library

_DTYPES = {
    code: np.dtype(name)
    for codes in (abi.PLAIN_TYPES, abi.FIXED_POINT_TYPES)
    for name, code in codes.items()
}


@dataclass(frozen=True)
class GraphPorts:
    inputs: dict[str, Port]
    outputs: dict[str, Port]


@dataclass(frozen=True)
class BinaryContents:
    backend_kind: str
    build: str
    graphs: dict[str, GraphPorts]
    spill_fill_size: int  # the most bytes that a graph needs beyond the HTP's own memory


def read_contents(folder: Path, binary: Array) -> BinaryContents:
    """`folder` has the libraries."""
    system, found = system_library(folder), POINTER(abi.BinaryInfo)()
    handle = system.create("systemContextCreate")
    try:
        data = binary.ctypes.data, binary.nbytes
        system.call("systemContextGetMetaData", handle, *data, byref(found))
        if found.contents.version not in (1, 2, 3):
            raise QnnError(f"its description has the unknown version {found.contents.version}")
        kind = abi.BinaryInfo if found.contents.version == 3 else abi.OldBinaryInfo
        info = cast(found, POINTER(kind)).contents
        graphs = {
            graph.name.decode(errors="replace"): GraphPorts(
                _ports(graph.inputs[: graph.input_count]),
                _ports(graph.outputs[: graph.output_count]),
            )
            for graph in info.graphs[: info.graph_count]
        }
        build = (info.build or b"").decode(errors="replace")
        backend = abi.BACKEND_KINDS.get(info.backend_id, "unknown")
        sizes = map(_spill_fill_size, info.graphs[: info.graph_count] if backend == "htp" else ())
        return BinaryContents(backend, build, graphs, max(sizes, default=0))
    finally:
        system.call("systemContextFree", handle)


def _spill_fill_size(graph: Any) -> int:
    is_known = graph.version == 3 and graph.details and graph.details.contents.version == 1
    return int(graph.details.contents.spill_fill_size) if is_known else 0


def _ports(tensors: list[Any]) -> dict[str, Port]:
    """Copies that point to nothing of the system library's."""
    ports = {}
    for tensor in tensors:
        name, shape = tensor.name.decode(errors="replace"), tuple(tensor.dimensions[: tensor.rank])
        if tensor.type not in _DTYPES:
            raise QnnError(f"its tensor {name!r} has the unknown type {tensor.type:#x}")
        copy = blank_tensor(tensor.name, tensor.role, tensor.type, shape)
        copy.id = tensor.id
        if tensor.encoding_kind == abi.EncodingKind.PER_TENSOR:
            copy.has_encoding, copy.encoding_kind = tensor.has_encoding, tensor.encoding_kind
            copy.encoding.per_tensor = abi.PerTensor.from_buffer_copy(tensor.encoding.per_tensor)
        ports[name] = Port(name, _DTYPES[tensor.type], shape, copy)
    return ports

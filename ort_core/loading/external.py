"""Files that a model refers to. They must lie in the model's folder."""

from __future__ import annotations

import math
import os
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx

from ort_core.errors import InvalidGraph, NoSuchFile
from ort_core.graph.types import Array, dtype_from_code
from ort_core.loading.tensors import inline_tensor


def file_beside(model_path: Path | None, location: str) -> Path:
    """The file that a model calls `location`.

    A link may lead to the folder that the model itself really lies in, as in a download cache.
    """
    if model_path is None:
        raise InvalidGraph(f"it refers to the file {location!r}, so load it from a path, not bytes")
    relative = PureWindowsPath(location)  # takes either separator
    outside = InvalidGraph(f"the file {location!r} lies outside the model's folder")
    if relative.anchor or "\0" in location:
        raise outside
    folder = model_path.absolute().parent
    path = Path(os.path.realpath(folder.joinpath(*relative.parts)))
    if not any(map(path.is_relative_to, (folder.resolve(), model_path.resolve().parent))):
        raise outside
    if not path.is_file():
        raise NoSuchFile(f"the file {location!r} does not exist in the model's folder")
    return path


class WeightReader:
    """Reads a model's tensors, wherever they are stored."""

    def __init__(self, model_path: Path | None) -> None:
        self._model_path = model_path
        self.files: dict[str, Path] = {}

    def __call__(self, tensor: onnx.TensorProto) -> Array:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return inline_tensor(tensor)
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset") or 0)
        if location not in self.files:
            self.files[location] = file_beside(self._model_path, location)
        path, dtype = self.files[location], dtype_from_code(tensor.data_type)
        bits = _packed_bits(dtype.name) or 8 * dtype.itemsize
        length, size = -(-math.prod(tensor.dims) * bits // 8), path.stat().st_size
        stated = int(entries.get("length") or length)
        if min(offset, length) < 0 or stated < length or offset + length > size:
            raise InvalidGraph(
                f"tensor {tensor.name!r} needs {length} bytes at offset {offset} of {location!r}, "
                f"but the model gives it {stated} and the file has {size}: it may be truncated"
            )
        # Read, not mapped: a file that is overwritten later must not change a live session.
        data = np.fromfile(path, np.uint8, length, offset=offset)
        if bits >= 8:
            return data.view(dtype).reshape(tensor.dims)
        packed = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims)
        packed.raw_data = data.tobytes()
        return inline_tensor(packed)


def _packed_bits(name: str) -> int | None:
    for bits in (2, 4, 6):
        if name in (f"int{bits}", f"uint{bits}") or name.startswith(f"float{bits}_"):
            return bits
    return None

"""Reading a model's tensors, wherever they are stored."""

from __future__ import annotations

import io
import math
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from ort_core.errors import InvalidArgument, InvalidGraph, NoSuchFile
from ort_core.graph.types import Array, dtype_from_code
from ort_core.loading.files import SIGNATURE_LENGTH, file_beside, foreign_format
from ort_core.loading.limits import MAX_READS, MAX_SPARSE_BYTES
from ort_core.loading.overrides import Overrides, file_key
from ort_core.loading.reads import Reads
from ort_core.loading.tensors import TensorReader, from_bytes, raw_size, shares_bytes


class WeightReader(TensorReader):
    """`spans` are where `stream`, the model's own file, holds the data of large tensors.

    Each tensor is read into an array of its own, which is freed once a provider has packed it.
    Nothing is mapped: a file that is overwritten later must not change a live session.
    """

    def __init__(
        self,
        model_path: Path | None,
        stream: BinaryIO,
        spans: Collection[tuple[int, int]],
        overrides: Overrides,
    ) -> None:
        self._model_path, self._stream, self._spans = model_path, stream, spans
        self._overrides, self.unused_values = overrides, set(overrides.values)
        self._read: dict[tuple[object, int, int], Array] = {}  # tied weights are read once
        self._reads = Reads()
        self._bytes_read: Counter[Path | str] = Counter()
        self._sparse_bytes = 0
        self.files: dict[str, Path] = {}

    def initializers(self, tensors: Sequence[onnx.TensorProto]) -> dict[str, Array]:
        arrays = {tensor.name: self._initializer(tensor) for tensor in tensors}
        self._reads.finish()
        return arrays

    def _initializer(self, tensor: onnx.TensorProto) -> Array:
        if (given := self._overrides.values.get(tensor.name)) is None:
            return self._promised(tensor)
        self.unused_values.discard(tensor.name)
        dtype, shape = dtype_from_code(tensor.data_type), tuple(tensor.dims)
        if (given.dtype, given.shape) != (dtype, shape):
            raise InvalidArgument(
                f"its initializer {tensor.name!r} is {dtype} in the shape {list(shape)}, "
                f"and the value given for it is {given.dtype} in the shape {list(given.shape)}"
            )
        return given

    def dense(self, tensor: onnx.TensorProto) -> Array:
        array = self._promised(tensor)
        self._reads.finish()
        return array

    def _promised(self, tensor: onnx.TensorProto) -> Array:
        """It has its elements once the reads are finished."""
        is_external = tensor.data_location == onnx.TensorProto.EXTERNAL
        if not (is_external or tensor.HasField("segment")):
            return super().dense(tensor)
        data = self._external(tensor) if is_external else self._segment(tensor)
        if not shares_bytes(tensor):
            self._reads.finish()
        return from_bytes(tensor, data)

    def _segment(self, tensor: onnx.TensorProto) -> Array:
        start, end = tensor.segment.begin, tensor.segment.end
        if (start, end) not in self._spans:
            raise InvalidGraph(f"tensor {tensor.name!r} is stored in segments")
        if (key := (None, start, end)) not in self._read:
            self._read[key] = self._reads.add(lambda: nullcontext(self._stream), start, end - start)
        return self._read[key]

    def sparse(self, sparse: onnx.SparseTensorProto) -> Array:
        values, indices = self.dense(sparse.values), self.dense(sparse.indices)
        name, shape = f"the sparse tensor {sparse.values.name!r}", tuple(sparse.dims)
        if min(shape, default=0) < 0:
            raise InvalidGraph(f"{name} has a negative dimension: {list(shape)}")
        size = math.prod(shape)
        self._sparse_bytes += size * values.itemsize
        if self._sparse_bytes > MAX_SPARSE_BYTES:
            raise InvalidGraph(
                f"{name} has the shape {list(shape)}, and the limit for all sparse tensors "
                f"together is {MAX_SPARSE_BYTES >> 30} GiB once they are dense"
            )
        dense = (
            np.full(size, "", object) if values.dtype == object else np.zeros(size, values.dtype)
        )
        try:
            axes = (tuple(indices.T), shape) if indices.ndim == 2 else ((indices,), (size,))
            if values.size or indices.size:
                dense[np.ravel_multi_index(*axes).reshape(values.shape)] = values
        except (ValueError, TypeError) as error:
            raise InvalidGraph(f"the indices of {name} do not fit its values and shape") from error
        return dense.reshape(shape)

    def _external(self, tensor: onnx.TensorProto) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, length = entries.get("location", ""), raw_size(tensor)
        offset, stated = int(entries.get("offset") or 0), int(entries.get("length") or length)
        file = self._file(location)
        if offset < 0 or stated < length:
            raise InvalidGraph(
                f"tensor {tensor.name!r} needs {length:,} bytes of {location!r}, "
                f"but is given {stated:,} at offset {offset:,}"
            )
        if (key := (file, offset, length)) in self._read:
            return self._read[key]

        def opened() -> BinaryIO:
            return (
                io.BytesIO(self._overrides.files[file])
                if isinstance(file, str)
                else file.open("rb")
            )

        with opened() as stream:
            kind, size = foreign_format(stream.read(SIGNATURE_LENGTH)), stream.seek(0, io.SEEK_END)
            if offset + length > size:
                raise InvalidGraph(
                    f"the file {location!r} is {kind or 'truncated, or belongs to another model'}. "
                    f"It has {size:,} bytes, and tensor {tensor.name!r} needs {offset + length:,}"
                )
            self._bytes_read[file] += length
            if self._bytes_read[file] > MAX_READS * size:
                raise InvalidGraph(
                    f"its tensors overlap, and read {location!r} more than {MAX_READS} times over, "
                    "which is the limit"
                )
        self._read[key] = self._reads.add(opened, offset, length)
        return self._read[key]

    def _file(self, location: str) -> Path | str:
        """Its path, or its key among the files in memory."""
        if in_memory := self._overrides.files:
            if (key := file_key(location)) not in in_memory:
                raise NoSuchFile(
                    f"the file {location!r} is not among those given in memory, {list(in_memory)}"
                )
            return key
        if location not in self.files:
            self.files[location] = file_beside(self._model_path, location, self._overrides.folder)
        return self.files[location]

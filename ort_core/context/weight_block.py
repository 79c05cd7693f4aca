"""Large tensors, laid end to end outside a protobuf message. Equal ones are stored once."""

from __future__ import annotations

import hashlib

import numpy as np
import onnx
from onnx import numpy_helper

from ort_core.context.request import SMALLEST_WEIGHT
from ort_core.graph.types import Array, dtype_code
from ort_core.loading.tensors import raw_size

ALIGNMENT = 64


class WeightBlock:
    def __init__(self, location: str = "", smallest: int = SMALLEST_WEIGHT) -> None:
        self.chunks: list[bytes | memoryview] = []
        self._location, self._smallest, self._size = location, smallest, 0
        self._offsets: dict[bytes, int] = {}

    def tensor(self, array: Array) -> onnx.TensorProto:
        """A tensor that refers to this block, as ONNX's external data does."""
        if array.nbytes < self._smallest or array.dtype == object:
            return numpy_helper.from_array(array)
        tensor = onnx.TensorProto(data_type=dtype_code(array.dtype), dims=array.shape)
        is_packed = raw_size(tensor) < array.nbytes
        data: bytes | memoryview = (
            numpy_helper.from_array(array).raw_data
            if is_packed
            else np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        )
        tensor.data_location = onnx.TensorProto.EXTERNAL
        entries = {"location": self._location, "offset": self._place(data), "length": len(data)}
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))
        return tensor

    def _place(self, data: bytes | memoryview) -> int:
        if (digest := hashlib.sha256(data).digest()) not in self._offsets:
            padding = bytes(-self._size % ALIGNMENT)
            self.chunks += padding, data
            self._offsets[digest] = self._size + len(padding)
            self._size += len(padding) + len(data)
        return self._offsets[digest]

"""From the names of types, such as "tensor(float)", to those of NumPy and torch."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np
from onnx.helper import get_all_tensor_dtypes

from ort_core.graph.types import TensorType, dtype_from_code, type_name

_DTYPES = {type_name(TensorType(d, None)): d for d in map(dtype_from_code, get_all_tensor_dtypes())}


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[np.generic]:
        if ort_type not in _DTYPES:
            raise ValueError(f"{ort_type} is not the type of a tensor")
        scalar_type: type[np.generic] = _DTYPES[ort_type].type
        return scalar_type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        name = np.dtype(TypeHelper.ort_type_to_numpy_type(ort_type)).name
        if (dtype := getattr(import_module("torch"), name, None)) is None:
            raise ValueError(f"torch has no type for {ort_type}")
        return dtype

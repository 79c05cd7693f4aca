"""onnxruntime's wrapper for a value. Here every value is in host memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from ort_core.errors import InvalidArgument, require_host
from ort_core.graph.types import Array, DType, dtype_code, dtype_from_code, element_name

if TYPE_CHECKING:
    from ort_core.compat.memory import OrtMemoryInfo

_USER_DEFINED = 2  # `isbuiltin` of the types of ml_dtypes


class OrtValue:
    """A tensor, a sequence or a map. It shares the memory of what it is made from."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        require_host(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> OrtValue:
        """The same bits as another type of equal width, such as uint16 as bfloat16."""
        dtype = dtype_from_code(onnx_element_type)
        if dtype.itemsize != data.dtype.itemsize:
            raise InvalidArgument(f"{data.dtype} and {dtype} differ in width")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        require_host(memory_info.name.lower() if memory_info else device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """`data` has `__dlpack__`, or is a capsule."""
        if can_export := hasattr(data, "__dlpack__"):
            try:
                return cls(np.from_dlpack(data))
            except (BufferError, RuntimeError):  # such as for a type that NumPy lacks
                pass
        from ort_core.session.dlpack import from_capsule

        return cls(from_capsule(data.__dlpack__() if can_export else data))

    @classmethod
    def at_address(
        cls, address: int, element_type: DTypeLike | int, shape: Sequence[int]
    ) -> OrtValue:
        """A view of memory that the caller keeps alive."""
        dtype = _dtype(element_type)
        if dtype.hasobject or min(shape, default=0) < 0:
            raise InvalidArgument(f"no buffer can hold {dtype} in the shape {list(shape)}")
        if not (size := math.prod(shape) * dtype.itemsize):
            return cls(np.empty(shape, dtype))
        if not address:
            raise InvalidArgument("the buffer's address is null")
        memory = memoryview((ctypes.c_char * size).from_address(address))
        return cls(np.ndarray(shape, dtype, memory))

    def numpy(self) -> Array:
        if not isinstance(self.value, np.ndarray):
            raise InvalidArgument(f"the OrtValue holds a {type(self.value).__name__}, not a tensor")
        return self.value

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        if (array := self.numpy()).dtype.isbuiltin != _USER_DEFINED:
            return array.__dlpack__(**options)
        from ort_core.session.dlpack import to_capsule

        return to_capsule(array, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def _get_c_value(self) -> OrtValue:
        """torch.onnx hands this to DLPack, for bfloat16 and float8 outputs."""
        return self

    def update_inplace(self, data: Array | OrtValue) -> None:
        source, target = np.asarray(data), self.numpy()
        if source.shape != target.shape or source.dtype != target.dtype:
            raise InvalidArgument(
                f"the buffer holds {target.dtype} in the shape {list(target.shape)}, "
                f"and the data is {source.dtype} in the shape {list(source.shape)}"
            )
        target[...] = source

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return _type_name(self.value)

    def element_type(self) -> int:
        return dtype_code(self.numpy().dtype)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self.value is not None

    def is_tensor(self) -> bool:
        return isinstance(self.value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.value, list) and all(isinstance(v, np.ndarray) for v in self.value)

    def is_sparse_tensor(self) -> bool:
        return False

    def as_sparse_tensor(self) -> NoReturn:
        raise _no_sparse_tensors()

    @staticmethod
    def ort_value_from_sparse_tensor(sparse_tensor: Any) -> NoReturn:
        raise _no_sparse_tensors()


def _no_sparse_tensors() -> Exception:
    from ort_core.compat.absent import SparseTensor

    return SparseTensor.refusal()


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    if len(src) != len(dst):
        raise InvalidArgument(f"there are {len(src)} sources and {len(dst)} destinations")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)


def _dtype(element_type: DTypeLike | int) -> DType:
    if isinstance(element_type, int):
        return dtype_from_code(element_type)
    return np.dtype(element_type)


def _type_name(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"tensor({element_name(value.dtype)})"
    if isinstance(value, list):
        return f"seq({_type_name(value[0]) if value else 'unknown'})"
    return "map" if isinstance(value, dict) else "unknown"

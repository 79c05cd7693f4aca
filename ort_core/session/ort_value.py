"""onnxruntime's wrapper for a value, on the host or on a provider's device."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from ort_core.errors import InvalidArgument
from ort_core.execution.device_array import DeviceArray
from ort_core.graph.types import Array, DType, dtype_code, dtype_from_code, element_name
from ort_core.session.device_memory import device_zeros

if TYPE_CHECKING:
    from ort_core.compat.memory import OrtMemoryInfo

_USER_DEFINED = 2  # `isbuiltin` of the types of ml_dtypes


class OrtValue:
    """A tensor, a sequence or a map. On the host, it shares the memory of its source."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        array = np.asarray(numpy_obj, order="C")
        if device_type == "cpu":
            return cls(array)
        value = device_zeros(device_type, device_id, array.shape, array.dtype)
        value.write(array)
        return cls(value)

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
        device_type = memory_info.name.lower() if memory_info else device_type
        if device_type == "cpu":
            return cls(np.zeros(shape, _dtype(element_type)))
        return cls(device_zeros(device_type, device_id, shape, _dtype(element_type)))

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
        """A value on a device is copied."""
        tensor = self._tensor()
        return tensor.numpy() if isinstance(tensor, DeviceArray) else tensor

    def _tensor(self) -> Array | DeviceArray:
        if not isinstance(self.value, np.ndarray | DeviceArray):
            raise InvalidArgument(f"the OrtValue holds a {type(self.value).__name__}, not a tensor")
        return self.value

    def _on_host(self) -> Array:
        if isinstance(tensor := self._tensor(), DeviceArray):
            raise InvalidArgument(
                f"a value on the device {tensor.device_type!r} has no address: numpy() copies it"
            )
        return tensor

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self._tensor(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        if (array := self._on_host()).dtype.isbuiltin != _USER_DEFINED:
            return array.__dlpack__(**options)
        from ort_core.session.dlpack import to_capsule

        return to_capsule(array, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._on_host().__dlpack_device__()

    def _get_c_value(self) -> OrtValue:
        """torch.onnx hands this to DLPack, for bfloat16 and float8 outputs."""
        return self

    def update_inplace(self, data: Array | OrtValue) -> None:
        source, target = np.asarray(data), self._tensor()
        if source.shape != target.shape or source.dtype != target.dtype:
            raise InvalidArgument(
                f"the buffer holds {target.dtype} in the shape {list(target.shape)}, "
                f"and the data is {source.dtype} in the shape {list(source.shape)}"
            )
        if isinstance(target, DeviceArray):
            target.write(source)
        else:
            target[...] = source

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def data_type(self) -> str:
        return _type_name(self.value)

    def element_type(self) -> int:
        return dtype_code(self._tensor().dtype)

    def data_ptr(self) -> int:
        return self._on_host().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._tensor().nbytes

    def device_name(self) -> str:
        return self.value.device_type if isinstance(self.value, DeviceArray) else "cpu"

    def has_value(self) -> bool:
        return self.value is not None

    def is_tensor(self) -> bool:
        return isinstance(self.value, np.ndarray | DeviceArray)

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
    if isinstance(value, np.ndarray | DeviceArray):
        return f"tensor({element_name(value.dtype)})"
    if isinstance(value, list):
        return f"seq({_type_name(value[0]) if value else 'unknown'})"
    return "map" if isinstance(value, dict) else "unknown"

"""Tensors in a device's memory."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import DTypeLike

from ort_core.graph.types import Array, DType


class DeviceArray(ABC):
    """What an `OrtValue` holds off the host. `device_type` is onnxruntime's name for the device.

    Only a program with an attribute `device`, which is such a name and an id, is ever given one.
    Any other gets a copy on the host.
    """

    def __init__(self, device_type: str, shape: tuple[int, ...], dtype: DType) -> None:
        self.device_type, self.shape, self.dtype = device_type, shape, dtype
        self.nbytes = math.prod(shape) * dtype.itemsize

    @abstractmethod
    def numpy(self) -> Array:
        """A copy on the host."""

    @abstractmethod
    def write(self, array: Array) -> None:
        """Overwrite it with an array of its own shape and type."""

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"a value on the device {self.device_type!r} must be copied")
        return np.asarray(self.numpy(), dtype)

"""Values that stay on the device between runs."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Array, DeviceArray, DType, EPFail, InvalidArgument
from ort_dml.adapters import choose_adapter
from ort_dml.options import DmlOptions
from ort_dml.webgpu.device import Device, adapters, device_for
from ort_dml.webgpu.weights import as_bytes

DEVICE_TYPE = "webgpu"


class WebGpuArray(DeviceArray):
    """It starts as zeros. Make it while `owner` is held."""

    def __init__(self, owner: Device, shape: tuple[int, ...], dtype: DType) -> None:
        super().__init__(DEVICE_TYPE, shape, dtype)
        if self.nbytes > owner.binding_limit:
            limit = owner.binding_limit
            raise InvalidArgument(
                f"a value needs {self.nbytes} bytes, and the adapter binds {limit}"
            )
        self.owner, self._handle, self.buffer = owner, owner.handle, owner.buffer(self.nbytes)

    def check_alive(self) -> None:
        if self._handle is not self.owner.handle:
            raise EPFail("a value was on a WebGPU device that has been lost")

    def numpy(self) -> Array:
        with self.owner.held() as handle:
            self.check_alive()
            size, encoder = self.buffer.size, handle.create_command_encoder()
            readback = self.owner.buffer(size, "MAP_READ|COPY_DST")
            encoder.copy_buffer_to_buffer(self.buffer, 0, readback, 0, size)
            handle.queue.submit([encoder.finish()])
            with self.owner.mapped(readback, size) as data:
                return np.ndarray(self.shape, self.dtype, data).copy()

    def write(self, array: Array) -> None:
        with self.owner.held() as handle:
            self.check_alive()
            if array.size:
                handle.queue.write_buffer(self.buffer, 0, as_bytes(array))
                self.owner.flush()


def zeros(device_id: int, shape: tuple[int, ...], dtype: DType) -> WebGpuArray:
    options = DmlOptions("webgpu", device_id, allow_software_adapter=True)
    if device_id < 0:
        raise InvalidArgument(f"device_id is {device_id}, not a number from 0")
    device = device_for(choose_adapter(adapters(), options))
    with device.held():
        return WebGpuArray(device, shape, dtype)

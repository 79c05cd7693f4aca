"""Buffers that the host and the DSP both map, so that no run has to map or pin its arrays."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from ctypes import byref, c_int, c_uint32, c_void_p
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ort_core.provider import Array, EPFail
from ort_qnn.binding import abi

if TYPE_CHECKING:
    from ort_qnn.binding.graphs import Port, QnnContext

_SYSTEM_HEAP, _CACHED = 25, 1  # of rpcmem
_ION, _BY_HANDLE = 1, 1  # a kind of memory, and how a tensor refers to it
_MAX_BYTES = 2**31 - 1


@cache
def rpcmem() -> Any:
    """The driver's allocator. The HTP library has loaded it by the time that it has a context."""
    try:
        library = ctypes.CDLL("libcdsprpc.dll" if sys.platform == "win32" else "libcdsprpc.so")
    except OSError as error:
        raise EPFail(
            f"enable_htp_shared_memory_allocator needs the NPU's driver, libcdsprpc: {error}"
        ) from None
    library.rpcmem_alloc.argtypes, library.rpcmem_alloc.restype = (c_int, c_uint32, c_int), c_void_p
    library.rpcmem_to_fd.argtypes = library.rpcmem_free.argtypes = (c_void_p,)
    return library


class SharedBuffers:
    """One for each port. Each of `slots` then refers to its buffer, until `release` or the end."""

    def __init__(self, context: QnnContext, ports: Sequence[Port], slots: Sequence[Any]) -> None:
        self._addresses: list[int] = []
        self._handles: list[c_void_p] = []
        held = context, rpcmem(), self._addresses, self._handles  # the context must outlive them
        self.release = context.library.release_with(self, _release, *held)
        self.arrays = [self._shared(context, *pair) for pair in zip(ports, slots, strict=True)]

    def _shared(self, context: QnnContext, port: Port, slot: Any) -> Array:
        size = int(np.prod(port.shape)) * port.dtype.itemsize
        if size > _MAX_BYTES or not (address := rpcmem().rpcmem_alloc(_SYSTEM_HEAP, _CACHED, size)):
            raise EPFail(f"there is no shared memory for the {size} bytes of {port.name!r}")
        self._addresses.append(address)
        file = rpcmem().rpcmem_to_fd(address)
        descriptor = abi.MemoryDescriptor(slot.rank, slot.dimensions, None, slot.type, _ION, file)
        handle = context.library.create("memRegister", context.handle, byref(descriptor), 1)
        self._handles.append(handle)
        slot.memory_kind, slot.data = _BY_HANDLE, handle
        memory = (ctypes.c_char * size).from_address(address)
        return np.frombuffer(memoryview(memory), port.dtype).reshape(port.shape)


def _release(
    context: QnnContext, allocator: Any, addresses: list[int], handles: list[c_void_p]
) -> None:
    for handle in handles:
        context.library.functions["memDeRegister"](byref(handle), 1)
    for address in addresses:
        allocator.rpcmem_free(address)

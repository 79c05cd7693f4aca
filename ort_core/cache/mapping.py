"""Read-only mappings of files, which hold no descriptor and go with the last view of them."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import weakref
from ctypes import c_int, c_long, c_size_t, c_void_p
from typing import BinaryIO

import numpy as np

from ort_core.cache.changes import Signature
from ort_core.graph.types import Array

_mapped: weakref.WeakValueDictionary[Signature, Array] = weakref.WeakValueDictionary()


def map_file(stream: BinaryIO) -> memoryview:
    """The sessions of a process share one mapping of a file."""
    signature = Signature.of(stream)
    if (content := _mapped.get(signature)) is None:
        content = _mapped[signature] = _map(stream.fileno(), signature.size)
    return content.data


if sys.platform == "win32":

    def _map(descriptor: int, size: int) -> Array:
        return np.frombuffer(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ), np.uint8)

else:
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.argtypes = c_void_p, c_size_t, c_int, c_int, c_int, c_long
    _libc.mmap.restype, _libc.munmap.argtypes = c_void_p, (c_void_p, c_size_t)

    class _Pages:
        """Until Python 3.13, the `mmap` module keeps a descriptor for each mapping."""

        def __init__(self, descriptor: int, size: int) -> None:
            address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_PRIVATE, descriptor, 0)
            if address == c_void_p(-1).value:
                raise OSError(code := ctypes.get_errno(), os.strerror(code))
            self.__array_interface__ = {"shape": (size,), "typestr": "u1", "data": (address, True)}
            weakref.finalize(self, _libc.munmap, address, size).atexit = False

    def _map(descriptor: int, size: int) -> Array:
        return np.asarray(_Pages(descriptor, size))

"""COM objects behind real tables.

A method's `slot` gives its table position and its parameters: I for a UINT, Q for 64 bits, P for a
pointer.
"""

import ctypes
import uuid

import numpy as np

INVALID_ARGUMENT, DEVICE_REMOVED, UNSUPPORTED = 0x80070057, 0x887A0005, 0x887A0004


def slot(position, parameters=""):
    def mark(method):
        method.slot = position, parameters
        return method

    return mark


def write(address, dtype, *values):
    data = np.array(values, dtype).tobytes()
    ctypes.memmove(address, data, len(data))


def guid_at(address):
    return str(uuid.UUID(bytes_le=ctypes.string_at(address, 16)))


class Unknown:
    def __init__(self, windows, **state):
        self.windows, self.live, self.make = windows, windows.live, windows.make
        vars(self).update(state)

    @slot(2)
    def Release(self):
        del self.live[ctypes.addressof(self.header)]

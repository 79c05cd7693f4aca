"""Reading DirectML's structs from memory, by the published field tables alone."""

import ctypes
import math
import struct
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

_NAMES = "f4", "f2", "u4", "u2", "u1", "i4", "i2", "i1", "f8", "u8", "i8", ml_dtypes.uint4
DTYPES = dict(enumerate(_NAMES, 1))
_FORMATS = {"uint": "I", "int": "i", "float": "f", "scalar": "Q"}  # any other is a pointer


@dataclass(frozen=True)
class Field:
    name: str
    kind: str
    optional: bool


def _operators():
    lines = Path(__file__).with_name("published_fields.txt").read_text().splitlines()
    rows = (line.split() for line in lines if line[:1].isdigit())
    return {
        int(code): (name, [Field(*f.rstrip("?").split(":"), f.endswith("?")) for f in fields])
        for code, name, *fields in rows
    }


OPERATORS = _operators()


def read(address, layout):
    """The members of a struct, with the native alignment."""
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


@dataclass(frozen=True)
class TensorDesc:
    dtype: np.dtype
    sizes: tuple
    strides: tuple | None
    total_bytes: int
    is_owned: bool = False

    @staticmethod
    def at(address):
        kind, buffer_desc = read(address, "IP")
        dtype, flags, rank, sizes, strides, total, alignment = read(buffer_desc, "IIIPPQI")
        assert (kind, alignment) == (1, 0) and flags in (0, 1) and 1 <= rank <= 8
        sizes, strides = read(sizes, f"{rank}I"), read(strides, f"{rank}I") if strides else None
        desc = TensorDesc(np.dtype(DTYPES[dtype]), sizes, strides, total, bool(flags))
        assert total % 4 == 0
        last = np.dot(np.subtract(sizes, 1), strides) if strides else math.prod(sizes) - 1
        assert min(sizes) and (last + 1) * desc.bits <= 8 * total
        return desc

    @property
    def bits(self):
        return 4 if self.dtype == ml_dtypes.uint4 else 8 * self.dtype.itemsize

    def view(self, memory):
        if self.bits == 4:  # the low half of a byte comes first
            memory = np.stack([memory & 15, memory >> 4], -1)
        strides = self.strides and [stride * self.dtype.itemsize for stride in self.strides]
        return np.ndarray(self.sizes, self.dtype, memory, strides=strides)


@dataclass(frozen=True)
class OperatorDesc:
    code: int
    name: str
    fields: dict
    inputs: list
    outputs: list

    @staticmethod
    def at(address, is_fused=False):
        code, members = read(address, "IP")
        name, table = OPERATORS[code]
        raw = read(members, "".join(_FORMATS.get(field.kind, "P") for field in table))
        desc, count = OperatorDesc(code, name, {}, [], []), 0
        for field, value in zip(table, raw, strict=True):
            if field.kind in ("tensor", "output"):
                assert not value if is_fused else value or field.optional
                value = TensorDesc.at(value) if value else None
                (desc.inputs if field.kind == "tensor" else desc.outputs).append(value)
            elif field.kind == "tensors":
                value = [TensorDesc.at(value + 16 * index) for index in range(count)]
                desc.inputs.extend(value)
            elif field.kind in ("uints", "ints", "floats"):
                value = read(value, f"{count}{_FORMATS[field.kind[:-1]]}")
            elif field.kind == "operator":
                value = OperatorDesc.at(value, is_fused=True) if value else None
            elif field.kind == "operators":
                value = [OperatorDesc.at(value + 16 * n, is_fused=True) for n in range(count)]
            elif field.name.endswith("Count"):
                count = value
            desc.fields[field.name] = value
        return desc

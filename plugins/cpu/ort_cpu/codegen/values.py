"""Typed values and pointers of a function that is being written, with Python's operators."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ort_core.provider import DType

if TYPE_CHECKING:
    from ort_cpu.codegen.function import Function

Index: TypeAlias = "int | Val"
Number: TypeAlias = "float | Val"

BOOL, U8, I8, U16, I16, U32, I32, I64, F16, F32, F64 = (
    np.dtype(code) for code in ["?", "u1", "i1", "u2", "i2", "u4", "i4", "i8", "f2", "f4", "f8"]
)
_FLOATS = {2: "half", 4: "float", 8: "double"}


@cache
def llvm_type(dtype: DType, lanes: int = 0) -> str:
    bits = 1 if dtype == BOOL else 8 * dtype.itemsize
    element = _FLOATS[dtype.itemsize] if dtype.kind == "f" else f"i{bits}"
    return f"<{lanes} x {element}>" if lanes else element


def literal(value: Any, dtype: DType) -> str:
    if dtype.kind != "f":
        return str(int(value))
    return "0x" + struct.pack(">d", float(dtype.type(value))).hex()


class Val:
    """A scalar, or a vector of `lanes`. A scalar that meets a vector is spread over its lanes.

    `//` and `%` are for sizes and indices, which are never negative.
    """

    __slots__ = ("dtype", "f", "lanes", "text", "type")

    def __init__(self, f: Function, text: str, dtype: DType, lanes: int = 0) -> None:
        self.f, self.text, self.dtype, self.lanes = f, text, dtype, lanes
        self.type = llvm_type(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value has no truth while the code is written")

    @property
    def suffix(self) -> str:
        """The type as it appears in the name of an intrinsic."""
        element = f"f{8 * self.dtype.itemsize}" if self.dtype.kind == "f" else llvm_type(self.dtype)
        return f"v{self.lanes}{element}" if self.lanes else element

    def like(self, value: float) -> Val:
        return self.f.constant(value, self.dtype, self.lanes)

    def spread(self, lanes: int) -> Val:
        if self.lanes or not lanes:
            return self
        one = f"insertelement {llvm_type(self.dtype, 1)} poison, {self}, i32 0"
        return self.f.value(one, self.dtype, 1).shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], other: Val | None = None) -> Val:
        """The chosen lanes of this vector followed by `other`."""
        mask = self.f.vector(order, I32)
        second = f"{self.type} poison" if other is None else other
        return self.f.value(f"shufflevector {self}, {second}, {mask}", self.dtype, len(order))

    def lane(self, index: Index) -> Val:
        return self.f.value(f"extractelement {self}, {self.f.index(index)}", self.dtype)

    def bits_as(self, dtype: DTypeLike) -> Val:
        dtype = np.dtype(dtype)
        bits = max(self.lanes, 1) * self.dtype.itemsize
        lanes = bits // dtype.itemsize if self.lanes or bits > dtype.itemsize else 0
        return self.f.value(f"bitcast {self} to {llvm_type(dtype, lanes)}", dtype, lanes)

    def to(self, dtype: DTypeLike) -> Val:
        """Convert as C does. A float that an integer cannot hold gives some value."""
        old, new = self.dtype, np.dtype(dtype)
        if old == new:
            return self
        if new == BOOL:
            return ~self.equals(0)
        if old.kind == "f" and new.kind != "f":
            if new.itemsize < 4:
                return self.to(I32).to(new)
            op = "fptosi" if new.kind == "i" else "fptoui"
            result = self.f.value(f"{op} {self} to {llvm_type(new, self.lanes)}", new, self.lanes)
            return self.f.value(f"freeze {result}", new, self.lanes)
        if old.kind == "f":
            op = "fpext" if new.itemsize > old.itemsize else "fptrunc"
        elif new.kind == "f":
            op = "sitofp" if old.kind == "i" else "uitofp"
        elif old == BOOL or new.itemsize > old.itemsize:
            op = "sext" if old.kind == "i" else "zext"
        else:
            op = "trunc" if new.itemsize < old.itemsize else "bitcast"
        return self.f.value(f"{op} {self} to {llvm_type(new, self.lanes)}", new, self.lanes)

    def binary(self, other: Number, floats: str, signed: str, unsigned: str = "") -> Val:
        a, b = self, other if isinstance(other, Val) else self.like(other)
        if a.lanes != b.lanes:
            a, b = a.spread(b.lanes), b.spread(a.lanes)
        op = (
            floats if a.dtype.kind == "f" else signed if a.dtype.kind == "i" else unsigned or signed
        )
        return self.f.value(f"{op} {a}, {b.text}", BOOL if "cmp" in op else a.dtype, a.lanes)

    def __add__(self, other: Number) -> Val:
        return self if self._is_integer(other, 0) else self.binary(other, "fadd", "add")

    def __mul__(self, other: Number) -> Val:
        return self if self._is_integer(other, 1) else self.binary(other, "fmul", "mul")

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Number) -> Val:
        return self.binary(other, "fsub", "sub")

    def __rsub__(self, other: float) -> Val:
        return self.like(other) - self

    def __truediv__(self, other: Number) -> Val:
        return self.binary(other, "fdiv", "sdiv", "udiv")

    def __rtruediv__(self, other: float) -> Val:
        return self.like(other) / self

    def __floordiv__(self, other: Index) -> Val:
        return self.binary(other, "", "udiv")

    def __rfloordiv__(self, other: int) -> Val:
        return self.like(other) // self

    def __mod__(self, other: Index) -> Val:
        return self.binary(other, "", "urem")

    def __neg__(self) -> Val:
        if self.dtype.kind != "f":
            return 0 - self
        return self.f.value(f"fneg {self}", self.dtype, self.lanes)

    def __and__(self, other: Number) -> Val:
        return self.binary(other, "", "and")

    def __or__(self, other: Number) -> Val:
        return self.binary(other, "", "or")

    def __xor__(self, other: Number) -> Val:
        return self.binary(other, "", "xor")

    def __invert__(self) -> Val:
        return self ^ (1 if self.dtype == BOOL else -1)

    def __lshift__(self, other: Index) -> Val:
        return self.binary(other, "", "shl")

    def __rshift__(self, other: Index) -> Val:
        return self.binary(other, "", "ashr", "lshr")

    def __lt__(self, other: Number) -> Val:
        return self.binary(other, "fcmp olt", "icmp slt", "icmp ult")

    def __le__(self, other: Number) -> Val:
        return self.binary(other, "fcmp ole", "icmp sle", "icmp ule")

    def __gt__(self, other: Number) -> Val:
        return self.binary(other, "fcmp ogt", "icmp sgt", "icmp ugt")

    def __ge__(self, other: Number) -> Val:
        return self.binary(other, "fcmp oge", "icmp sge", "icmp uge")

    def equals(self, other: Number) -> Val:
        return self.binary(other, "fcmp oeq", "icmp eq")

    def _is_integer(self, other: Number, value: int) -> bool:
        return self.dtype.kind != "f" and isinstance(other, int) and other == value


@dataclass(frozen=True, eq=False)
class Ptr:
    """Adding to a pointer counts in elements. Nothing need be aligned. A bool takes a byte."""

    f: Function
    text: str
    dtype: DType

    def __str__(self) -> str:
        return f"ptr {self.text}"

    def __add__(self, offset: Index) -> Ptr:
        if isinstance(offset, int) and offset == 0:
            return self
        step = f"getelementptr {llvm_type(self._stored)}, {self}, {self.f.index(offset)}"
        return Ptr(self.f, self.f.assign(step), self.dtype)

    def cast(self, dtype: DType) -> Ptr:
        return Ptr(self.f, self.text, dtype)

    def address(self) -> Val:
        return self.f.value(f"ptrtoint {self} to i64", I64)

    def load(self, lanes: int = 0, mask: Val | None = None) -> Val:
        """Lanes outside `mask` are not read, and are 0."""
        kind = llvm_type(self._stored, lanes)
        if mask is None or not lanes:
            return self.f.value(f"load {kind}, {self}, align 1", self._stored, lanes).to(self.dtype)
        zero = self.f.constant(0, self._stored, lanes)
        loaded = self.f.intrinsic(f"masked.load.{zero.suffix}.p0", zero, self, mask, zero)
        return loaded.to(self.dtype)

    def store(self, value: Number, mask: Val | None = None) -> None:
        data = value if isinstance(value, Val) else self.f.constant(value, self.dtype)
        data = data.to(self._stored)
        if mask is None or not data.lanes:
            self.f.line(f"store {data}, {self}, align 1")
        else:
            if data.dtype.kind != "f" and "avx512f" in self.f.target.features:
                # With a constant mask of one lane, LLVM 22 stores a narrowed integer unnarrowed.
                mask = mask & self.f.opaque_truth()
            self.f.call(f"llvm.masked.store.{data.suffix}.p0", None, data, self, mask)

    def gather(self, offsets: Val, mask: Val | None = None) -> Val:
        zero = self.f.constant(0, self._stored, offsets.lanes)
        name = f"masked.gather.{zero.suffix}.v{offsets.lanes}p0"
        pointers, active = self._scattered(offsets, mask)
        return self.f.intrinsic(name, zero, pointers, active, zero).to(self.dtype)

    def scatter(self, offsets: Val, value: Val, mask: Val | None = None) -> None:
        data = value.to(self._stored)
        name = f"llvm.masked.scatter.{data.suffix}.v{offsets.lanes}p0"
        self.f.call(name, None, data, *self._scattered(offsets, mask))

    def prefetch(self, level: int = 1, write: bool = False) -> None:
        """Fetch into the cache of that level. Any address will do."""
        self.f.call(
            "llvm.prefetch.p0", None, self, f"i32 {int(write)}", f"i32 {4 - level}", "i32 1"
        )

    def _scattered(self, offsets: Val, mask: Val | None) -> tuple[str, Val]:
        pointers = self.f.assign(f"getelementptr {llvm_type(self._stored)}, {self}, {offsets}")
        active = self.f.constant(1, BOOL, offsets.lanes) if mask is None else mask
        return f"<{offsets.lanes} x ptr> {pointers}", active

    @property
    def _stored(self) -> DType:
        return U8 if self.dtype == BOOL else self.dtype

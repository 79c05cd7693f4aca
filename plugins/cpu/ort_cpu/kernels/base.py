"""What all kernels share: how a description with symbolic sizes becomes one function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache, partial
from typing import Any, TypeAlias

from ort_core.provider import DType, Expr
from ort_core.provider.shapes import Dim, SymbolicDim
from ort_cpu.codegen.byte_tables import looked_up
from ort_cpu.codegen.function import Function, Routine, dot, is_zero
from ort_cpu.codegen.primitives import emit_expr
from ort_cpu.codegen.target import Target
from ort_cpu.codegen.values import BOOL, I32, I64, U8, Index, Ptr, Val
from ort_cpu.runtime.layout import BAD_INDEX

Size: TypeAlias = Any
"""A `Dim` while a step is planned; an int or a `Val` while its code is written."""

Pointer: TypeAlias = Any
"""An `Address` while a step is planned; a `Ptr` while its code is written."""

CACHE_LINE = 64


class Leaf:
    """A dataclass that `mapped` does not look into."""


@dataclass(frozen=True)
class Address(Leaf):
    """`offset` counts elements from the start of a buffer."""

    buffer: Any
    offset: Dim
    dtype: DType


@dataclass(frozen=True)
class RuntimeArg(Leaf):
    """A size that is passed as an argument even if it is known, so that more steps share code."""

    dim: Dim


def passed(size: Size) -> Size:
    """As an argument, unless it is 0 or 1, for which the code is simpler."""
    return RuntimeArg(size) if isinstance(size, int) and size not in (0, 1) else size


@dataclass(frozen=True)
class NativeKernel:
    """A step's work, divided into items that any thread may take in any order."""

    def parameterized(self) -> NativeKernel:
        """The same, with those sizes `passed` that no inner loop needs to be constants."""
        return self

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        """Write the code for one item. `scratch` is the thread's own memory."""
        raise NotImplementedError


@dataclass(frozen=True)
class Work:
    """`cycles` is a rough estimate for all items, and `scratch` is in bytes."""

    kernel: NativeKernel
    items: Dim
    cycles: Dim
    scratch: Dim = 0


@dataclass(frozen=True)
class _Argument(Leaf):
    position: int
    pointee: DType | None


@dataclass(frozen=True)
class Apart(Leaf):
    """A routine that reads its own sizes and addresses from the step's arguments.

    While a kernel is written, this becomes a function that calls it. If it is the last field, the
    kernel's own code is the same whatever the routine.
    """

    routine: Routine


@dataclass(frozen=True)
class _Callee(Leaf):
    template: Routine

    def write(self, f: Function) -> None:
        _loaded(f, self.template, f.pointer_parameter(I64)).write(f)


@dataclass(frozen=True)
class _Call(Leaf):
    callee: _Callee
    position: int


@dataclass(frozen=True)
class KernelRoutine:
    """A kernel whose addresses and symbolic sizes are read from an array of arguments."""

    template: NativeKernel

    @staticmethod
    def of(kernel: NativeKernel) -> tuple[KernelRoutine, list[Address | Dim]]:
        template, arguments = _abstracted(kernel.parameterized())
        return KernelRoutine(template), arguments

    def write(self, f: Function) -> None:
        arguments, item = f.pointer_parameter(I64), f.integer_parameter()
        scratch = f.pointer_parameter(U8)
        _loaded(f, self.template, arguments).emit(f, item, scratch)


_VARYING = Address, RuntimeArg, SymbolicDim


def _abstracted(described: Any) -> tuple[Any, list[Address | Dim]]:
    arguments: list[Address | Dim] = []

    def change(leaf: Any) -> Any:
        if isinstance(leaf, Apart):
            template, own = _abstracted(leaf.routine)
            arguments.extend(own)
            return _Call(_Callee(template), len(arguments) - len(own))
        if not isinstance(leaf, _VARYING):
            return leaf
        arguments.append(leaf.dim if isinstance(leaf, RuntimeArg) else leaf)
        return _Argument(len(arguments) - 1, leaf.dtype if isinstance(leaf, Address) else None)

    return mapped(described, change), arguments


def _loaded(f: Function, template: Any, arguments: Ptr) -> Any:
    def change(leaf: Any) -> Any:
        if isinstance(leaf, _Call):
            return partial(f.run, leaf.callee, arguments + leaf.position)
        if not isinstance(leaf, _Argument):
            return leaf
        value = (arguments + leaf.position).load()
        return value if leaf.pointee is None else f.pointer(value, leaf.pointee)

    return mapped(template, change)


def mapped(part: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of nested tuples and dataclasses, with all that is in them but ints changed."""
    kind: type = type(part)
    if kind is int:
        return part
    if isinstance(part, tuple):
        return tuple([item if type(item) is int else mapped(item, change) for item in part])
    if not (names := _field_names(kind)):
        return change(part)
    return kind(**{name: mapped(getattr(part, name), change) for name in names})


@cache
def _field_names(kind: type) -> list[str]:
    """None for what holds no sizes or addresses of its own."""
    if issubclass(kind, Leaf | Expr | Ptr | Target) or not is_dataclass(kind):
        return []
    return [field.name for field in fields(kind)]


@dataclass(frozen=True)
class Access:
    """A strided operand. Vectors run along the last stride.

    With no `pointer` it is a counter: an element's value is its position, from `origin`.
    A lookup moves by `lookup_stride`, along an axis of `lookup_size`. One by uint8 is in a
    table of 256 bytes.
    """

    pointer: Pointer
    strides: tuple[Size, ...]
    origin: Size = 0
    lookup_stride: Size = 0
    lookup_size: Size = 0

    def parameterized(self, inner: int = 0) -> Access:
        """With its strides `passed`, but for so many `inner` ones."""
        outer = len(self.strides) - inner
        return replace(self, strides=(*map(passed, self.strides[:outer]), *self.strides[outer:]))

    def at(self, coordinates: Sequence[Index]) -> Access:
        """The same operand with its leading axes fixed."""
        offset, strides = dot(coordinates, self.strides), self.strides[len(coordinates) :]
        if self.pointer is None:
            return replace(self, origin=self.origin + offset, strides=strides)
        return replace(self, pointer=self.pointer + offset, strides=strides)

    def moved(self, coordinates: Sequence[Index]) -> Access:
        """The same operand, counted from there."""
        return replace(self.at(coordinates), strides=self.strides)

    def load(
        self, f: Function, position: Index, lanes: int, mask: Val | None, index: Val | None = None
    ) -> Val:
        """`lanes` elements along the last axis, or a scalar if they are all the same."""
        if index is not None and index.dtype == U8:
            return looked_up(self.pointer, index)
        stride = self.strides[-1]
        offset = dot([position], [stride])
        if index is not None:
            offset = offset + self._checked(f, index, mask) * self.lookup_stride
        is_scattered = isinstance(offset, Val) and offset.lanes > 0
        if is_zero(stride) and not is_scattered:
            return f.index(self.origin + offset) if self.pointer is None else self._load(offset)
        if self.pointer is None:
            return _steps(f, stride, lanes).to(I64) + f.index(self.origin + offset)
        if is_scattered:
            return self._gather(0, _steps(f, stride, lanes).to(I64) + offset, mask)
        if isinstance(stride, int) and stride == 1:
            return self._load(offset, lanes, mask)
        if isinstance(stride, int) and 2 <= stride <= min(4, lanes) and mask is None:
            return self._load_apart(offset, stride, lanes)
        if isinstance(stride, int) and stride == 2 and lanes > 1:
            is_even = f.vector([lane % 2 == 0 for lane in range(2 * lanes)], BOOL)
            assert mask is not None
            wanted = is_even & mask.shuffle([n // 2 for n in range(2 * lanes)])
            return self._load(offset, 2 * lanes, wanted).shuffle(range(0, 2 * lanes, 2))
        return self._gather(offset, _steps(f, stride, lanes), mask)

    def store(self, f: Function, position: Index, value: Val, lanes: int, mask: Val | None) -> None:
        stride = self.strides[-1]
        start = self.pointer + dot([position], [stride])
        if isinstance(stride, int) and stride == 1:
            start.store(value.spread(lanes), mask)
        else:
            start.scatter(_steps(f, stride, lanes), value.spread(lanes), mask)

    def _load(self, offset: Index, lanes: int = 0, mask: Val | None = None) -> Val:
        pointer: Ptr = self.pointer + offset
        return pointer.load(lanes, mask)

    def _load_apart(self, offset: Index, stride: int, lanes: int) -> Val:
        """From whole vectors, the last of which ends at the last element."""
        starts = [min(n * lanes, (lanes - 1) * (stride - 1)) for n in range(stride)]
        found = self._load(offset, lanes)
        found = found.shuffle([lane * stride % lanes for lane in range(lanes)])
        for start in starts[1:]:
            places = [lane * stride - start for lane in range(lanes)]
            order = [lanes + n if 0 <= n < lanes else lane for lane, n in enumerate(places)]
            found = found.shuffle(order, self._load(offset + start, lanes))
        return found

    def _gather(self, offset: Index, offsets: Val, mask: Val | None) -> Val:
        pointer: Ptr = self.pointer + offset
        return pointer.gather(offsets, mask)

    def _checked(self, f: Function, index: Val, mask: Val | None) -> Val:
        index = f.select(index < 0, index + self.lookup_size, index)
        is_bad = (index < 0) | (index >= self.lookup_size)
        with f.when(f.any(is_bad if mask is None or not index.lanes else is_bad & mask)):
            f.leave(BAD_INDEX)
        return index


def _steps(f: Function, stride: Index, lanes: int) -> Val:
    if isinstance(stride, int) and abs(stride) * lanes < 2**31:
        return f.vector([lane * stride for lane in range(lanes)], I32)
    return f.vector(range(lanes), I64) * stride


@dataclass(frozen=True)
class Epilogue:
    """What becomes of a kernel's results: input 0 of `expr` is the result, and the rest are
    `operands`. The last axis of each access is the one that vectors run along.
    """

    expr: Expr
    operands: tuple[Access, ...]
    out: Access

    def parameterized(self) -> Epilogue:
        operands = tuple(operand.parameterized(1) for operand in self.operands)
        return Epilogue(self.expr, operands, self.out.parameterized(1))

    def at(self, coordinates: Sequence[Index]) -> Epilogue:
        operands = tuple(operand.at(coordinates) for operand in self.operands)
        return Epilogue(self.expr, operands, self.out.at(coordinates))

    def moved(self, coordinates: Sequence[Index]) -> Epilogue:
        operands = tuple(operand.moved(coordinates) for operand in self.operands)
        return replace(self, operands=operands, out=self.out.moved(coordinates))

    def prefetch(self, position: Index, count: int, streams: Sequence[int]) -> None:
        """Start to fetch `count` elements of some operands, by number, and of `out` as -1."""
        for number in streams:
            start = (*self.operands, self.out)[number].pointer + position
            for offset in range(0, count, CACHE_LINE // start.dtype.itemsize):
                (start + offset).prefetch(write=number < 0)

    def streams(self) -> list[int]:
        """The accesses that move through memory, as `prefetch` takes them."""
        accesses = enumerate((self.out, *self.operands), -1)
        return [
            n
            for n, a in accesses
            if a.pointer is not None
            and isinstance(a.strides[-1], int)
            and a.strides[-1] == 1
            and not all(map(is_zero, a.strides[:-1]))
        ]

    def store(self, f: Function, position: Index, result: Val, mask: Val | None) -> None:
        def load(number: int, index: Val | None) -> Val:
            if number == 0:
                return result
            return self.operands[number - 1].load(f, position, result.lanes, mask, index)

        self.out.store(f, position, emit_expr(f, self.expr, {}, load), result.lanes, mask)

"""Writing one function of LLVM IR, with loops and branches as `with` blocks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, overload

from ort_core.provider import DType
from ort_cpu.codegen.target import Target
from ort_cpu.codegen.values import BOOL, I32, I64, Index, Number, Ptr, Val, literal, llvm_type


class Routine(Protocol):
    """A hashable description of a function. Equal descriptions share one compiled function."""

    def __hash__(self) -> int: ...

    def write(self, f: Function) -> None: ...


def name_of(routine: Routine) -> str:
    """That of its class, or of the kernel that it wraps. Nothing of a model is in it."""
    named = getattr(routine, "template", routine)
    return getattr(named, "__name__", type(named).__name__).lstrip("_")


@dataclass(frozen=True)
class Variable:
    """A value that changes. It lives in a register wherever one is free."""

    slot: str
    example: Val

    def get(self) -> Val:
        example = self.example
        return example.f.value(
            f"load {example.type}, ptr {self.slot}", example.dtype, example.lanes
        )

    def set(self, value: Number) -> None:
        self.example.f.line(
            f"store {self.example.f.unify(self.example, value)[1]}, ptr {self.slot}"
        )


class Function:
    """Every function takes pointers and int64 values, and returns an int64."""

    def __init__(self, target: Target) -> None:
        self.target, self.lanes = target, target.lanes
        self.may_spill = True
        self.callees: dict[Routine, str] = {}
        self._parameters: list[str] = []
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, None] = {}
        self._numbers = itertools.count()

    def module(self, name: str) -> str:
        width = 32 * self.lanes
        # A large frame touches each page in turn, so that it cannot skip the stack's guard page.
        probes = "" if self.target.has_windows_abi else '"probe-stack"="inline-asm"'
        # Without a frame pointer, spilled vectors are not aligned, and some straddle two pages.
        frame = "all" if self.may_spill and self.target.architecture == "x86_64" else "none"
        attributes = (
            f'nounwind "no-builtins" {probes} "min-legal-vector-width"="{width}" '
            f'"prefer-vector-width"="{width}" "frame-pointer"="{frame}" "no-jump-tables"="true"'
        )
        head = f"define i64 @{name}({', '.join(self._parameters)}) {attributes} {{"
        return "\n".join([*self._declarations, head, *self._entry, *self._lines, "ret i64 0", "}"])

    # Instructions

    def line(self, text: str) -> None:
        self._lines.append(text)

    def assign(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: DType, lanes: int = 0) -> Val:
        return Val(self, self.assign(instruction), dtype, lanes)

    def call(self, name: str, result: str | None, *arguments: object) -> str:
        """Each argument prints as its type and its value."""
        texts = list(map(str, arguments))
        types = (
            text[: text.index(">") + 1] if text[0] == "<" else text.split()[0] for text in texts
        )
        self._declarations[f"declare {result or 'void'} @{name}({', '.join(types)})"] = None
        instruction = f"call {result or 'void'} @{name}({', '.join(texts)})"
        if result is None:
            self.line(instruction)
            return ""
        return self.assign(instruction)

    def intrinsic(self, name: str, like: Val, *arguments: object) -> Val:
        return Val(self, self.call(f"llvm.{name}", like.type, *arguments), like.dtype, like.lanes)

    def apply(self, name: str, *operands: Number) -> Val:
        """An intrinsic whose operands and result have one type."""
        values = self.unify(*operands)
        return self.intrinsic(f"{name}.{values[0].suffix}", values[0], *values)

    def run(self, routine: Routine, *arguments: Index | Ptr) -> Val:
        """Call another generated function."""
        name = self.callees.setdefault(routine, f"{name_of(routine)}.{len(self.callees)}")
        return Val(self, self.call(name, "i64", *map(self._argument, arguments)), I64)

    def run_at(self, address: Val, *arguments: Index | Ptr) -> Val:
        texts = ", ".join(str(self._argument(argument)) for argument in arguments)
        return self.value(f"call i64 {self.pointer(address, I64).text}({texts})", I64)

    def _argument(self, argument: Index | Ptr) -> Val | Ptr:
        return argument if isinstance(argument, Ptr) else self.index(argument)

    # Making values

    def integer_parameter(self) -> Val:
        self._parameters.append(f"i64 %p{len(self._parameters)}")
        return Val(self, f"%p{len(self._parameters) - 1}", I64)

    def pointer_parameter(self, dtype: DType) -> Ptr:
        self._parameters.append(f"ptr %p{len(self._parameters)}")
        return Ptr(self, f"%p{len(self._parameters) - 1}", dtype)

    def constant(self, value: Any, dtype: DType, lanes: int = 0) -> Val:
        text = literal(value, dtype)
        return Val(self, f"splat ({llvm_type(dtype)} {text})" if lanes else text, dtype, lanes)

    def vector(self, values: Sequence[Any], dtype: DType) -> Val:
        kind = llvm_type(dtype)
        items = ", ".join([f"{kind} {literal(value, dtype)}" for value in values])
        return Val(self, f"<{items}>", dtype, len(values))

    def index(self, value: Index) -> Val:
        return value.to(I64) if isinstance(value, Val) else self.constant(value, I64)

    def opaque_truth(self) -> Val:
        """True, in a way that the optimiser cannot see."""
        slot = self.variable(self.constant(1, I32)).slot
        return self.value(f"load volatile i32, ptr {slot}", I32) > 0

    def keep_alive(self, *values: Val) -> None:
        """A use that takes no instruction."""
        self._declarations["declare void @llvm.fake.use(...)"] = None
        for value in values:
            self.line(f"call void (...) @llvm.fake.use({value})")

    def pointer(self, address: Val, dtype: DType) -> Ptr:
        return Ptr(self, self.assign(f"inttoptr {address} to ptr"), dtype)

    def array(self, count: int, dtype: DType) -> Ptr:
        """A few kilobytes at most, on the stack."""
        return Ptr(self, self._alloca(f"[{count * dtype.itemsize} x i8], align 64"), dtype)

    def variable(self, initial: Index) -> Variable:
        example = initial if isinstance(initial, Val) else self.index(initial)
        variable = Variable(self._alloca(example.type), example)
        variable.set(example)
        return variable

    def _alloca(self, kind: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._entry.append(f"{name} = alloca {kind}")
        return name

    def unify(self, *operands: Number) -> list[Val]:
        values = [operand for operand in operands if isinstance(operand, Val)]
        dtype, lanes = values[0].dtype if values else I64, max((v.lanes for v in values), default=0)
        return [
            operand.spread(lanes)
            if isinstance(operand, Val)
            else self.constant(operand, dtype, lanes)
            for operand in operands
        ]

    def select(self, condition: Val | bool, a: Number, b: Number) -> Val:
        if isinstance(condition, bool):
            return self.unify(a, b)[0 if condition else 1]
        x, y = (value.spread(condition.lanes) for value in self.unify(a, b))
        return self.value(f"select {condition}, {x}, {y}", x.dtype, x.lanes)

    @overload
    def min(self, a: Val, b: Number) -> Val: ...
    @overload
    def min(self, a: Index, b: Index) -> Index: ...
    def min(self, a: Any, b: Any) -> Any:
        """`a` where either is NaN, which is one instruction."""
        is_less = b < a
        return (b if is_less else a) if isinstance(is_less, bool) else self.select(is_less, b, a)

    @overload
    def max(self, a: Val, b: Number) -> Val: ...
    @overload
    def max(self, a: Index, b: Index) -> Index: ...
    def max(self, a: Any, b: Any) -> Any:
        """`a` where either is NaN, which is one instruction."""
        is_more = b > a
        return (b if is_more else a) if isinstance(is_more, bool) else self.select(is_more, b, a)

    def fma(self, a: Number, b: Number, addend: Number) -> Val:
        return self.apply("fmuladd", a, b, addend)

    def any(self, flags: Val) -> Val:
        if not flags.lanes:
            return flags
        return self.intrinsic(f"vector.reduce.or.{flags.suffix}", self.constant(0, BOOL), flags)

    def across(self, vector: Val, combine: Callable[[Val, Val], Val]) -> Val:
        """Combine the lanes, whose count is a power of two, into a scalar."""
        while (half := vector.lanes // 2) > 0:
            vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
        return vector.lane(0)

    def by_register(self, function: Callable[..., Val], *operands: Val) -> Val:
        """`function` of each register of wider vectors, for intrinsics that take just one."""
        if (lanes := operands[0].lanes) == self.lanes:
            return function(*operands)
        low, high = (
            self.by_register(function, *(operand.shuffle(half) for operand in operands))
            for half in (range(lanes // 2), range(lanes // 2, lanes))
        )
        return low.shuffle(range(lanes), high)

    def first_lanes(self, count: Index, lanes: int) -> Val:
        """A mask of the first `count` lanes. The count may be negative or large."""
        if isinstance(count, int):
            return self.vector([lane < count for lane in range(lanes)], BOOL)
        return self.vector(range(lanes), I32) < self.max(self.min(count, lanes), 0).to(I32)

    # Control flow

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    @contextmanager
    def loop(self, start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Any]:
        """Like `range`. A loop that is known to run once gives its index as an int."""
        if stop is None:
            start, stop = 0, start
        is_known = isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)
        if is_known and 0 < stop - start <= step:
            yield start
            return
        counter = self.variable(self.index(start))
        with self.when(counter.get() < stop), self.repeat() as again_if:
            yield (index := counter.get())
            counter.set(following := index + step)
            again_if(following < stop)

    @contextmanager
    def loops(self, sizes: Sequence[Index]) -> Iterator[list[Index]]:
        if not sizes:
            yield []
            return
        with self.loop(sizes[0]) as outer, self.loops(sizes[1:]) as inner:
            yield [outer, *inner]

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Val], None]]:
        """Gives a function that goes back to the start of the block if its condition holds."""
        top = self._label()
        self.line(f"br label %{top}\n{top}:")

        def again_if(condition: Val) -> None:
            onward = self._label()
            self.line(f"br {condition}, label %{top}, label %{onward}\n{onward}:")

        yield again_if

    @contextmanager
    def when(self, condition: Val | bool) -> Iterator[None]:
        flag = condition if isinstance(condition, Val) else self.constant(condition, BOOL)
        body, after = self._label(), self._label()
        self.line(f"br {flag}, label %{body}, label %{after}\n{body}:")
        yield
        self.line(f"br label %{after}\n{after}:")

    def leave(self, result: Index = 0) -> None:
        self.line(f"ret {self.index(result)}\n{self._label()}:")

    def vectors(
        self, start: Index, stop: Index, lanes: int, tail: bool = True
    ) -> Iterator[tuple[Index, Val | None]]:
        """Yields (position, mask): once in a loop over whole vectors, once for a masked rest."""
        rest = (stop - start) % lanes if tail else 0
        end = stop - rest if tail else stop
        if not (isinstance(end, int) and isinstance(start, int) and end <= start):
            with self.loop(start, end, lanes) as position:
                yield position, None
        if not isinstance(rest, int) or rest:
            with self.when(rest > 0):
                yield end, self.first_lanes(rest, lanes)


def unravel(index: Index, sizes: Sequence[Index]) -> list[Index]:
    """The coordinates of `index` in a row-major array of these sizes."""
    coordinates: list[Index] = []
    for size in reversed(sizes[1:]):
        if isinstance(size, int) and size == 1:
            coordinates.append(0)
        else:
            quotient = index // size
            coordinates.append(index - quotient * size)
            index = quotient
    return [index, *reversed(coordinates)] if sizes else []


def dot(coordinates: Sequence[Index], strides: Sequence[Index]) -> Index:
    total: Index = 0
    for coordinate, stride in zip(coordinates, strides, strict=False):
        if not is_zero(coordinate) and not is_zero(stride):
            total = total + coordinate * stride
    return total


def is_zero(value: object) -> bool:
    return isinstance(value, int) and value == 0


def ceil_div(dividend: Any, divisor: Any) -> Any:
    """For sizes at any stage: ints, symbolic sizes and generated values."""
    return (dividend + (divisor - 1)) // divisor

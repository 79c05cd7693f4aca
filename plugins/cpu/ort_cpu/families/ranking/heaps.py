"""Ranking the elements of a line by int32 keys.

An entry of a heap has the key in its upper half and the inverted position in its lower half, so
that of equal keys the first is the greater.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ort_core.provider import Expr
from ort_core.provider import expr as e
from ort_core.provider.loops import reinterpret
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import BOOL, F32, I32, I64, Index, Ptr, Val

MAX_LENGTH = 2**31 - 1
LAST_KEY = -(2**31)
_POSITION = 2**32 - 1


def ranking_key(x: Expr, largest: bool = True) -> Expr:
    """An int32 that is greater for a better element. NaN is the worst, and -0 is 0."""
    if x.dtype.kind != "f":
        return x.astype(I32) if largest else ~x.astype(I32)
    bits = reinterpret(x := x.astype(F32), I32)
    key = e.where(bits < 0, LAST_KEY - bits, bits)
    return e.where(e.equal(x, x), key if largest else -key, LAST_KEY)


def heap_entry(key: Val, position: Index) -> Val:
    return key.to(I64) << 32 | (_POSITION - key.f.index(position))


def position_of(entry: Val) -> Val:
    return ~entry & _POSITION


@dataclass(frozen=True)
class Sink:
    """Puts an entry into a heap whose top is its least, at `place` or below it."""

    def write(self, f: Function) -> None:
        heap, size = f.pointer_parameter(I64), f.integer_parameter()
        place, entry = f.variable(f.integer_parameter()), f.integer_parameter()
        with f.repeat() as again_if, f.when((left := place.get() * 2 + 1) < size):
            right = f.min(left + 1, size - 1)
            first, second = (heap + left).load(), (heap + right).load()
            with f.when((least := f.min(first, second)) < entry):
                (heap + place.get()).store(least)
                place.set(f.select(second < first, right, left))
                again_if(f.constant(True, BOOL))
        (heap + place.get()).store(entry)


def heapify(f: Function, heap: Ptr, size: Val) -> None:
    with f.loop(size // 2) as number:
        place = size // 2 - 1 - number
        f.run(Sink(), heap, size, place, (heap + place).load())


def pop(f: Function, heap: Ptr, size: Val) -> Val:
    least = heap.load()
    f.run(Sink(), heap, size - 1, 0, (heap + (size - 1)).load())
    return least


def each_above(
    f: Function,
    keys: Ptr,
    start: Index,
    stop: Index,
    floor: Callable[[], Val],
    visit: Callable[[Val], None],
) -> None:
    """Calls `visit` with the position of each key that is above `floor()` as its vector is read."""
    for first, mask in f.vectors(start, stop, f.lanes):
        is_above = (keys + first).load(f.lanes, mask) > floor()
        is_above = is_above if mask is None else is_above & mask
        packed = f.assign(f"bitcast {is_above} to i{f.lanes}")
        lanes = f.variable(f.value(f"zext i{f.lanes} {packed} to i64", I64))
        with f.repeat() as again_if, f.when((left := lanes.get()) > 0):
            visit(f.intrinsic("cttz.i64", left, left, "i1 true") + first)
            lanes.set(left & (left - 1))
            again_if(f.constant(True, BOOL))

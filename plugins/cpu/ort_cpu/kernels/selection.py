"""Picking the best of a line: TopK, and the suppression of overlapping boxes.

Both rank int32 keys. An entry of a heap has the key in its upper half and the inverted position in
its lower half, so that of equal keys the first is the greater.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ort_cpu.codegen.function import Function, unravel
from ort_cpu.codegen.values import BOOL, F32, I32, I64, Index, Ptr, Val
from ort_cpu.kernels.base import Access, Kernel, Size

LAST_KEY = -(2**31)
BOX_FIELDS = 5  # two corners and the area
_POSITION = 2**32 - 1


def _entry(key: Val, position: Index) -> Val:
    return key.to(I64) << 32 | (_POSITION - key.f.index(position))


def _position(entry: Val) -> Val:
    return ~entry & _POSITION


@dataclass(frozen=True)
class _Sink:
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


def _heapify(f: Function, heap: Ptr, size: Val) -> None:
    with f.loop(size // 2) as number:
        place = size // 2 - 1 - number
        f.run(_Sink(), heap, size, place, (heap + place).load())


def _pop(f: Function, heap: Ptr, size: Val) -> Val:
    least = heap.load()
    f.run(_Sink(), heap, size - 1, 0, (heap + (size - 1)).load())
    return least


def _each_above(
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


@dataclass(frozen=True)
class TopPositions(Kernel):
    """The positions of a line's `count` greatest keys, in order. An item is a line."""

    keys: Access
    out: Access
    outer: tuple[Size, ...]
    length: Size
    count: Size

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        outer, heap, count = unravel(item, self.outer), scratch.cast(I64), f.index(self.count)
        keys, out = self.keys.at(outer).pointer, self.out.at(outer)
        with f.loop(count) as position:
            (heap + position).store(_entry((keys + position).load(), position))
        _heapify(f, heap, count)

        def offer(position: Val) -> None:
            with f.when((entry := _entry((keys + position).load(), position)) > heap.load()):
                f.run(_Sink(), heap, count, 0, entry)

        _each_above(f, keys, count, self.length, lambda: (heap.load() >> 32).to(I32), offer)
        with f.loop(count) as taken:
            least = _pop(f, heap, count - taken)
            out.at([count - 1 - taken]).pointer.store(_position(least))


@dataclass(frozen=True)
class Suppression(Kernel):
    """For each image and class, the positions of the boxes that no better one covers too much, and
    then -1 up to `capacity`. A box with `LAST_KEY` is no candidate.

    The scratch memory has the heap, and then each of the `BOX_FIELDS` of the kept boxes.
    """

    boxes: Access
    keys: Access
    limit: Access
    overlap: Access
    out: Access
    classes: Size
    length: Size
    capacity: Size
    is_centred: bool

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        line, heap = unravel(item, [0, self.classes]), scratch.cast(I64)
        keys, out = self.keys.at(line).pointer, self.out.at(line)
        fields = [(heap + self.length).cast(F32) + n * self.capacity for n in range(BOX_FIELDS)]
        limit = f.min(self.limit.pointer.load(), self.capacity)
        waiting, kept = f.variable(0), f.variable(0)

        def enlist(position: Val) -> None:
            (heap + waiting.get()).store(~_entry((keys + position).load(), position))
            waiting.set(waiting.get() + 1)

        _each_above(f, keys, 0, self.length, lambda: f.constant(LAST_KEY, I32), enlist)
        _heapify(f, heap, waiting.get())
        with f.repeat() as again_if, f.when((waiting.get() > 0) & (kept.get() < limit)):
            position = _position(~_pop(f, heap, waiting.get()))
            waiting.set(waiting.get() - 1)
            box = self._box(f, self.boxes.at([line[0], position]))
            for first, mask in f.vectors(0, kept.get(), f.lanes):
                others = [(field + first).load(f.lanes, mask) for field in fields]
                is_covered = _shared_part(f, box, others) > self.overlap.pointer.load()
                again_if(f.any(is_covered if mask is None else is_covered & mask))
            for field, value in zip(fields, box, strict=True):
                (field + kept.get()).store(value)
            out.at([kept.get()]).pointer.store(position)
            kept.set(kept.get() + 1)
            again_if(f.constant(True, BOOL))
        with f.loop(kept.get(), self.capacity) as place:
            out.at([place]).pointer.store(-1)

    def _box(self, f: Function, numbers: Access) -> list[Val]:
        a, b, c, d = (numbers.at([number]).pointer.load() for number in range(4))
        if self.is_centred:
            a, b, c, d = a - c / 2, b - d / 2, a + c / 2, b + d / 2
        top, left, bottom, right = f.min(a, c), f.min(b, d), f.max(a, c), f.max(b, d)
        return [top, left, bottom, right, (bottom - top) * (right - left)]


def _shared_part(f: Function, box: list[Val], others: list[Val]) -> Val:
    """The intersection over the union."""
    height, width = (
        f.max(f.min(others[axis + 2], box[axis + 2]) - f.max(others[axis], box[axis]), 0)
        for axis in (0, 1)
    )
    shared = height * width
    return shared / (others[4] + box[4] - shared)

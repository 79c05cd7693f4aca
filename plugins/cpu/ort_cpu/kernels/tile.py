"""The one matrix micro-kernel: a few rows of A times a panel of B, summed in registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from ort_core.provider import DType
from ort_cpu.codegen.dot_products import dot2, dot4
from ort_cpu.codegen.function import Function, Variable
from ort_cpu.codegen.target import Target
from ort_cpu.codegen.values import F16, F32, I32, I64, U8, U32, Index, Ptr, Val
from ort_cpu.kernels.base import CACHE_LINE

Storage: TypeAlias = Literal["float32", "float16", "bfloat16", "int8", "bfloat16 pairs"]
"""How a panel holds one step of the depth, for all its columns.

bfloat16 puts two vectors in one, the first in the low halves. An int8 step is four deep, with the
four weights of a column side by side, and multiplies uint8 values of A. Likewise, a step of
bfloat16 pairs is two deep, and multiplies bfloat16 values of A.
"""

_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "int8": 4, "bfloat16 pairs": 4}
_DOT_PRODUCTS: dict[str, Callable[[Val, Val, Val], Val]] = {"int8": dot4, "bfloat16 pairs": dot2}


def most_rows(target: Target, vectors: int) -> int:
    """Registers hold the sums, a step of the panel and an element of A."""
    spare = 2 if target.architecture == "x86_64" else 4
    return min((target.registers - vectors - spare) // vectors, 12)


@dataclass(frozen=True)
class Panel:
    """Where a tile reads B. It prefetches from `ahead` on, `ahead_step` bytes for each step."""

    start: Ptr
    ahead: Ptr | None = None
    ahead_step: Index = 0


@dataclass(frozen=True)
class Tile:
    """Computes `rows` by `vectors` sums, and stores them densely.

    A's rows come from a table of addresses, or lie `row_stride` apart. With `taps`, the depth is
    swept once for each of a table of offsets into those rows, as a convolution needs.
    """

    rows: int
    vectors: int
    storage: Storage = "float32"
    row_stride: int | None = None
    depth_stride: int = 1
    taps: bool = False
    accumulates: bool = False
    prefetches: int = 0

    @property
    def sum_dtype(self) -> DType:
        return I32 if self.storage == "int8" else F32

    @property
    def step_depth(self) -> int:
        return {"int8": 4, "bfloat16 pairs": 2}.get(self.storage, 1)

    @property
    def words_per_step(self) -> int:
        """How many words of a row one step reads."""
        return 1

    def step_bytes(self, lanes: int) -> int:
        return _BYTES[self.storage] * self.vectors * lanes

    def write(self, f: Function) -> None:
        a, steps = f.pointer_parameter(self.sum_dtype), f.integer_parameter()
        b, sums = f.pointer_parameter(U8), f.pointer_parameter(self.sum_dtype)
        offsets, taps = f.pointer_parameter(I64), f.integer_parameter()
        ahead, ahead_step = f.integer_parameter(), f.integer_parameter()
        rows = [
            a + row * self.row_stride
            if self.row_stride is not None
            else f.pointer((a.cast(I64) + row).load(), a.dtype)
            for row in range(self.rows)
        ]
        places = [sums + index * f.lanes for index in range(self.rows * self.vectors)]
        zero = f.constant(0, self.sum_dtype, f.lanes)
        totals = [f.variable(place.load(f.lanes) if self.accumulates else zero) for place in places]
        panel, upcoming = f.variable(b.address()), f.variable(ahead)
        with f.loop(taps if self.taps else 1) as tap:
            offset = (offsets + tap).load() if self.taps else 0
            starts = [(row.cast(U8) + offset).cast(a.dtype) for row in rows]
            with f.loop(steps) as step:
                for line in range(self.prefetches):
                    (f.pointer(upcoming.get(), U8) + line * CACHE_LINE).prefetch(level=2)
                self.multiply_step(f, starts, step, f.pointer(panel.get(), U8), totals)
                panel.set(panel.get() + self.step_bytes(f.lanes))
                upcoming.set(upcoming.get() + ahead_step)
        for place, total in zip(places, totals, strict=True):
            place.store(total.get())

    def multiply_step(
        self, f: Function, starts: list[Ptr], step: Val, block: Ptr, totals: list[Variable]
    ) -> None:
        weights = self.weights(f, block)
        multiply = _DOT_PRODUCTS.get(self.storage, f.fma)
        for row, start in enumerate(starts):
            element = (start + step * self.depth_stride).load().spread(f.lanes)
            for vector, weight in enumerate(weights):
                total = totals[row * self.vectors + vector]
                total.set(multiply(element, weight, total.get()))

    def weights(self, f: Function, step: Ptr) -> list[Val]:
        """The vectors of one step of a panel."""

        def vectors(dtype: DType, count: int) -> list[Val]:
            return [(step.cast(dtype) + index * f.lanes).load(f.lanes) for index in range(count)]

        if self.storage == "bfloat16":
            pairs = vectors(U32, self.vectors // 2)
            return [half.bits_as(F32) for pair in pairs for half in (pair << 16, pair & 0xFFFF0000)]
        stored = F16 if self.storage == "float16" else self.sum_dtype
        return [vector.to(self.sum_dtype) for vector in vectors(stored, self.vectors)]

    def multiply(
        self,
        f: Function,
        count: Index,
        a: Ptr,
        steps: Index,
        b: Panel,
        sums: Ptr,
        taps: tuple[Ptr, Index] | None = None,
        counts: Sequence[int] = (),
    ) -> None:
        """Call the tiles for up to `self.rows` rows. `counts` has what `count` can be, if known."""
        offsets, tap_count = taps or (a, 1)
        rest = (offsets, tap_count, (b.ahead or b.start).address(), b.ahead_step)

        def run(rows: int, first: Index) -> None:
            start = a.cast(I64) + first if self.row_stride is None else a + first * self.row_stride
            target = sums + first * (self.vectors * f.lanes)
            f.run(replace(self, rows=rows), start, steps, b.start, target, *rest)

        if isinstance(count, int):
            run(count, 0)
        elif counts:
            for rows in sorted(set(counts)):
                with f.when(count.equals(rows)):
                    run(rows, 0)
        else:
            done = f.variable(0)
            for rows in (self.rows, *(size for size in (8, 4, 3, 2, 1) if size < self.rows)):
                with f.when(count - done.get() >= rows):
                    run(rows, done.get())
                    done.set(done.get() + rows)

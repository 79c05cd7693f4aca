"""The interface behind a product's arithmetic. Its implementations are in `ort_cpu.arithmetic`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, TypeAlias

import numpy as np

from ort_core.provider import Array, DType
from ort_core.provider.qdq import BlockWeights
from ort_core.provider.shapes import Dim
from ort_cpu.codegen.function import Function, Variable, ceil_div
from ort_cpu.codegen.target import Target
from ort_cpu.codegen.values import BOOL, F32, U8, Index, Ptr, Val
from ort_cpu.kernels.base import CACHE_LINE, Pointer, Size
from ort_cpu.runtime.memory import WeightStore

MOST_STEP_DEPTH = 16
"""A last step may read past a row of 8-bit integers, by less than this."""

Sums: TypeAlias = Sequence[Sequence[Variable]]
"""A tile's registers, by row and vector."""


@dataclass(frozen=True, eq=False)
class Operands:
    """What is known of `A @ B` while it is planned. `dtype` is that of A.

    A constant B is either `weights` of [matrices, columns, depth...], of which each `run` of the
    depth meets adjacent elements of A, or the `blocks` of each matrix. `keep` stores a table for
    the run, and is None where the caller gives no scratch memory to `multiply_tile`.
    """

    target: Target
    columns: int
    dtype: DType = F32
    weights: Array | None = None
    run: int = 0
    blocks: Sequence[BlockWeights] = ()
    rows: Dim = 1
    keep: Callable[[Array], Pointer] | None = None
    are_padded: bool = False  # whether the weights have taps that are absent
    vectors: int = 0  # of a panel, if the caller needs that many

    @staticmethod
    def of(target: Target, weights: Array, run: int = 0) -> Operands:
        """int8 weights meet uint8, and others their own type."""
        dtype = U8 if weights.dtype.kind == "i" else weights.dtype
        return Operands(target, weights.shape[1], dtype, weights, run or weights.shape[-1])

    @cached_property
    def matrices(self) -> Array:
        """The weights as [matrices, runs, depth of a run, columns]."""
        assert self.weights is not None
        return np.moveaxis(self.weights.reshape(*self.weights.shape[:2], -1, self.run), 1, -1)


@dataclass(frozen=True)
class Rows:
    """A table of the addresses of `count` rows of A, and scratch memory for them.

    Unless they `are_new`, that memory is as the last panel left it. A window has its `taps`, and a
    table of their `offsets`.
    """

    addresses: Ptr
    count: Index
    scratch: Ptr
    are_new: Val
    offsets: Ptr | None = None
    taps: tuple[Size, ...] = ()


@dataclass(frozen=True)
class Panel:
    """Where a tile reads B. It prefetches from `ahead` on, `ahead_step` bytes for each step.

    `number` and `scratch` are those that `open_panel` was given.
    """

    start: Ptr
    ahead: Ptr | None = None
    ahead_step: Index = 0
    number: Index = 0
    scratch: Ptr | None = None


@dataclass(frozen=True)
class Arithmetic:
    """One way to multiply rows of A by panels of B, which are `vectors` wide.

    Equal ones share their machine code, so the fields hold nothing of a particular layer but
    addresses and sizes. The defaults describe multiply-adds of float32.
    """

    target: Target
    vectors: int

    sum_dtype: ClassVar[DType] = F32

    def parameterized(self) -> Arithmetic:
        """As `NativeKernel.parameterized`."""
        return self

    # The shape of a tile, and of a step along the depth

    @property
    def columns(self) -> int:
        return self.vectors * self.target.lanes

    @property
    def accumulators(self) -> int:
        """The registers of a row's sums. `finish` leaves the results in the first `vectors`."""
        return self.vectors

    @property
    def rows(self) -> int:
        """Registers hold the sums, a step of the panel, and an element of A or of each row."""
        count = self.accumulators
        if self.unrolled > 1:
            return min((self.target.registers - count - 1) // (count + 1), 12)
        spare = 2 if self.target.architecture == "x86_64" else 4
        most = {1: 10, 2: 12}.get(count, 8)  # 10 addresses fit registers, and 8 divides well
        return min((self.target.registers - count - spare) // count, most)

    def part_rows(self, rows: int) -> Sequence[int]:
        """The heights of the tiles that, taken once each, make up any count below `rows`."""
        return range(rows - 1, 0, -1) if rows <= 8 else (8, 6, 4, 3, 2, 1)

    @property
    def step_depth(self) -> int:
        return 1

    @property
    def step_words(self) -> int:
        """How far a step moves along a row, in 32 bits."""
        return 1

    @property
    def step_bytes(self) -> int:
        """How far it moves along a panel."""
        return 4 * self.step_words * self.columns

    @property
    def prefetches(self) -> int:
        """The cache lines of constant weights that a step fetches ahead."""
        return min(-(-self.step_bytes // CACHE_LINE), 2 * self.step_words)

    # What it costs

    @property
    def cycles(self) -> float:
        """For one step of one vector of sums."""
        return self.step_words / 2

    def cost(self, operands: Operands) -> float:
        """The cycles for one run of the depth. The cheapest that is offered is taken."""
        return self.cycles * int(ceil_div(max(operands.run, 1), self.step_depth))

    # How it packs

    def pack(self, operands: Operands, store: WeightStore) -> Array:
        """The bytes of B, as [matrices, panels, bytes]."""
        raise NotImplementedError

    # How it multiplies, step by step

    def multiply_step(self, f: Function, a: Sequence[Ptr], b: Ptr, sums: Sums) -> None:
        """Adds the terms of one step, which lies at `a` in each row and at `b` in the panel."""
        weights = self.load_step(f, b)
        for row, totals in zip(a, sums, strict=True):
            word = self.load_row(f, row)
            for weight, total in zip(weights, totals, strict=True):
                total.set(self.add_terms(word, weight, total.get()))

    def add_terms(self, a: Val, b: Val, total: Val) -> Val:
        """The instruction of a step that is one word deep."""
        return total.f.fma(a, b, total)

    @property
    def unrolled(self) -> int:
        """If more than 1, so many steps at a time go to `multiply_unrolled`."""
        return 1

    def multiply_unrolled(self, f: Function, a: Sequence[Ptr], b: Ptr, sums: Sums) -> None:
        """One load of each row serves all those steps, which multiply by its lanes."""
        rows = [self.load_words(row, self.unrolled) for row in a]
        for step in range(self.unrolled):
            for vector, weight in enumerate(self.load_step(f, b + step * self.step_bytes)):
                for row, totals in zip(rows, sums, strict=True):
                    lane = row.shuffle([step] * f.lanes)
                    totals[vector].set(self.add_terms(lane, weight, totals[vector].get()))

    def finish(self, f: Function, a: Callable[[Val], list[Ptr]], end: Ptr, sums: Sums) -> None:
        """Completes the sums from what follows a panel's steps. `a` gives the rows of a run."""

    def load_row(self, f: Function, a: Ptr) -> Val:
        """What a row gives to a step's instructions."""
        return self.load_words(a, 0).spread(f.lanes)

    def load_words(self, a: Ptr, count: int) -> Val:
        """A vector of `count` words of a row, or for 0 a scalar."""
        return a.load(count)

    def load_step(self, f: Function, b: Ptr) -> list[Val]:
        """The vectors of a step that is one word deep."""
        start = b.cast(self.sum_dtype)
        return [(start + vector * f.lanes).load(f.lanes) for vector in range(self.accumulators)]

    @property
    def for_few_rows(self) -> Arithmetic | None:
        """One that reads the same panels, and is faster where all rows fit its tile."""
        return None

    # For those that prepare a panel in the run

    @property
    def stepwise(self) -> Arithmetic:
        """The one whose steps read an opened panel."""
        return self

    def panel_scratch(self, steps: Size) -> Size:
        return 0

    def open_panel(self, f: Function, packed: Ptr, number: Index, steps: Size, scratch: Ptr) -> Ptr:
        """Called once for a block of rows. Gives where the steps are to be read."""
        return packed

    # For those that prepare the rows too, and take a whole tile at once

    @property
    def row_scratch(self) -> Size:
        return 0

    @property
    def takes_tiles(self) -> Size:
        """1 at the sizes where `multiply_tile` is tried, and otherwise 0."""
        return 0

    @property
    def height(self) -> Size:
        """The rows to give it at a time: no more than `rows`."""
        return self.rows

    def for_blocks_of(self, rows: Dim) -> Arithmetic:
        """What to use if so many rows meet each panel that is opened."""
        return self

    def for_matrix(self, number: Index, panels: Index) -> Arithmetic:
        """What to use for one of several matrices."""
        return self

    def multiply_tile(self, f: Function, a: Rows, b: Panel, sums: Ptr) -> Val:
        """Stores the sums and is true, or leaves them to be taken step by step."""
        return f.constant(False, BOOL)

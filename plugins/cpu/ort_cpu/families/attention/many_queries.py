"""softmax(Q Kt + mask) V as one kernel, which never stores a whole matrix of scores.

Everything is transposed, with a query in each lane. K and V are then the micro-kernel's rows and
need no packing, and the softmax needs no step across lanes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ort_core.provider.loops import RULED_OUT, AttentionForm
from ort_cpu.arithmetic.float32 import Float32
from ort_cpu.codegen import float_math
from ort_cpu.codegen.function import Function, Variable, ceil_div, is_zero, unravel
from ort_cpu.codegen.values import BOOL, F32, I64, Index, Ptr, Val
from ort_cpu.families.attention.masking import Masking
from ort_cpu.kernels.arithmetic import Panel
from ort_cpu.kernels.base import Access, NativeKernel, Size
from ort_cpu.kernels.tile import Tile
from ort_cpu.kernels.transposing import ColumnsToRows, RowsToColumns

KEY_BLOCK = 96
_ORDINARY = 1e18  # beside a score of this size or less, a key that is ruled out weighs exactly 0


def scratch_floats(width: int, depth: int, value_depth: int) -> int:
    return width * (_padded(depth) + _padded(value_depth) + 2 * KEY_BLOCK)


def _padded(count: int) -> int:
    return int(ceil_div(count, 16) * 16)


@dataclass(frozen=True)
class Attention(NativeKernel):
    """An item is `vectors` vectors of queries, in one head.

    `q`, `mask`, `out`, `held` and the `numbers` of `Masking` have strides for the `batch` axes, the
    `queries` axes and then their last; `k` and `v` for the batch axes, the keys and the depth.
    Heads that share their keys are just more queries. Only the first `held` keys exist.
    """

    q: Access
    k: Access
    v: Access
    mask: Access | None
    out: Access
    batch: tuple[Size, ...]
    queries: tuple[Size, ...]
    keys: Size
    held: Access | None
    depth: int
    value_depth: int
    form: AttentionForm
    numbers: tuple[tuple[str, Access], ...]
    vectors: int = 1

    def keys_at(self, batch: Sequence[Index]) -> Size:
        return self.held.at(batch).pointer.load() if self.held else self.keys

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        width, count = self.vectors * f.lanes, math.prod(self.queries)
        *batch, block = unravel(item, [*self.batch, ceil_div(count, width)])
        queries = scratch.cast(F32)
        results = queries + width * _padded(self.depth)
        accesses = [self.q, self.out, *filter(None, [self.mask])]
        q_rows, out_rows, *mask_rows = tables = [f.array(width, I64) for _ in accesses]
        with f.loop(width) as lane:  # lanes past the last query repeat it
            place = [*batch, *unravel(f.min(block * width + lane, count - 1), self.queries)]
            for table, access in zip(tables, accesses, strict=True):
                (table + lane).store(access.at(place).pointer.address())
            numbers = Masking.at(f, self.form, self.numbers, place).operands
            lines = {role: f.array(width, number.dtype) for role, number in numbers.items()}
            for role, number in numbers.items():
                (lines[role] + lane).store(number)
            self._prefetch(f, batch, block * width + lane, place)
        masking = Masking(self.form, {role: line.load(width) for role, line in lines.items()})
        gather = RowsToColumns(width, self.form.scale)
        for column in range(0, width, f.lanes):
            f.run(gather, q_rows + column, 0, self.depth, queries + column)
        sweep = _Sweep(f, self, batch, masking, next(iter(mask_rows), None), queries, results)
        factor = masking.factor(sweep.run(), self.keys)
        with f.loop(self.value_depth) as row:
            (results + row * width).store((results + row * width).load(width) * factor)
        for column in range(0, width, f.lanes):
            f.run(ColumnsToRows(width), out_rows + column, self.value_depth, results + column)

    def _prefetch(self, f: Function, batch: list[Index], key: Index, place: list[Index]) -> None:
        """One row of each operand of the next head. Rows lie too far apart for the hardware to."""
        if not batch:
            return
        onward = [*batch[:-1], batch[-1] + 1]
        rows = [
            (self.q, self.depth),
            (self.out, self.value_depth),
            (self.k, self.depth),
            (self.v, self.value_depth),
        ]
        for access, depth in rows:
            inner = place[len(batch) :] if access is self.q or access is self.out else [key]
            for column in range(0, depth, 16):
                (access.at([*onward, *inner]).pointer + column).prefetch(level=2)


class _Sweep:
    """One item's pass over the keys, a block at a time. It leaves weighted sums in `results`."""

    def __init__(
        self,
        f: Function,
        whole: Attention,
        batch: Sequence[Index],
        masking: Masking,
        mask_rows: Ptr | None,
        queries: Ptr,
        results: Ptr,
    ) -> None:
        self.f, self.whole, self.masking, self.mask_rows = f, whole, masking, mask_rows
        self.k, self.v, self.keys = whole.k.at(batch), whole.v.at(batch), whole.keys_at(batch)
        self.width, self.queries, self.results = whole.vectors * f.lanes, queries, results
        self.scores = results + self.width * _padded(whole.value_depth)
        self.spare = self.scores + self.width * KEY_BLOCK  # for a block's mask, and then its sums
        self.zeros = f.constant(0, F32, self.width)
        self.highest, self.total = f.variable(self.zeros), f.variable(self.zeros)

    def run(self) -> Val:
        """Gives the sum of the weights. Keys that no query can see are skipped at first. If they
        could have changed a result after all, as a NaN would, the pass is repeated with them.
        """
        f, may_skip = self.f, self.mask_rows is not None or self.masking.has_range
        skips, skipped = f.variable(f.constant(True, BOOL)), f.variable(0)
        squares = f.variable(f.constant(0, F32, 4 * f.lanes))
        with f.repeat() as again_if:
            self._start()
            with f.loop(0, self.keys, KEY_BLOCK) as first:
                needed = keys = f.min(self.keys - first, KEY_BLOCK)
                mask = self._mask_block(first, keys)
                if may_skip:
                    needed = f.select(skips.get(), self._keys_that_count(mask, first, keys), keys)
                    skipped.set(skipped.get() + (keys - needed))
                    for rows, depth in (
                        (self.k, self.whole.depth),
                        (self.v, self.whole.value_depth),
                    ):
                        _add_squares(f, squares, rows, first + needed, keys - needed, depth)
                with f.when(needed > 0):
                    self._score(first, needed)
                    self._add_values(first, needed, self._weigh(first, needed, mask))
            if may_skip:
                with f.when(skips.get() & (skipped.get() > 0)):
                    skips.set(False)
                    again_if(self._is_extreme(squares.get()))
        return self.total.get()

    def _start(self) -> None:
        with self.f.loop(self.whole.value_depth) as row:
            (self.results + row * self.width).store(self.zeros)
        self.highest.set(float(np.finfo(F32).min))
        self.total.set(0)
        if (sink := self.masking.operands.get("sink")) is not None:
            self.highest.set(self.f.max(self.highest.get(), sink))
            self.total.set(float_math.quick_exp(sink - self.highest.get()))

    def _mask_block(self, first: Index, keys: Index) -> Access | None:
        """The mask for these keys, with strides for the keys and the lanes."""
        f, mask, rows = self.f, self.whole.mask, self.mask_rows
        if mask is None or rows is None:
            return None
        if all(map(is_zero, mask.strides[len(self.whole.batch) : -1])):
            return Access(f.pointer(rows.load(), F32) + first, (1, 0))
        for column in range(0, self.width, f.lanes):
            f.run(RowsToColumns(self.width), rows + column, first, keys, self.spare + column)
        return Access(self.spare, (self.width, 1))

    def _given(self, mask: Access | None, key: Index) -> Val | None:
        return mask.at([key]).load(self.f, 0, self.width, None) if mask else None

    def _keys_that_count(self, mask: Access | None, first: Index, keys: Index) -> Val:
        """`keys`, less those at the end that no query can see."""
        f, needed = self.f, self.f.variable(keys)
        with f.repeat() as again_if:
            key = needed.get() - 1
            bias = self.masking.bias(self._given(mask, key), first + key)
            with f.when(~f.any(~(bias <= RULED_OUT))):
                needed.set(key)
                again_if(key > 0)
        return needed.get()

    def _is_extreme(self, squares: Val) -> Val:
        """The squares of a query and of the skipped keys bound the scores that were not taken."""
        f = self.f
        bound = f.variable(f.across(squares, operator.add).spread(self.width))
        with f.loop(self.whole.depth) as row:
            query = (self.queries + row * self.width).load(self.width)
            bound.set(f.fma(query, query, bound.get()))
        return f.any(~((bound.get() < _ORDINARY) & (self.highest.get() > -_ORDINARY)))

    def _tiles(self, count: Index) -> Iterator[tuple[Index, Index, list[int]]]:
        """(first row, rows, the values that rows can have) for each tile of `count` rows."""
        rows = Float32(self.f.target, self.whole.vectors).rows
        with self.f.loop(0, count, rows) as top:
            counts = [min(rows, count), count % rows or rows] if isinstance(count, int) else []
            yield top, self.f.min(count - top, rows), counts

    def _tile(self, row_stride: int, depth_stride: int) -> Tile:
        arithmetic = Float32(self.f.target, self.whole.vectors)
        return Tile(arithmetic, arithmetic.rows, row_stride, depth_stride)

    def _score(self, first: Index, keys: Index) -> None:
        tile, panel = self._tile(*self.k.strides), Panel(self.queries)
        for top, rows, counts in self._tiles(keys):
            start, sums = self.k.at([first + top]).pointer, self.scores + top * self.width
            tile.multiply(self.f, rows, start, self.whole.depth, panel, sums, counts=counts)

    def _weigh(self, first: Index, keys: Index, mask: Access | None) -> Val:
        """Turns scores into weights. Gives the factor for what earlier blocks have summed."""
        f, width, highest, masking = self.f, self.width, self.highest, self.masking
        before, total = highest.get(), f.variable(self.zeros)
        with f.loop(keys) as key:
            score = (place := self.scores + key * width).load(width)
            biased = masking.biased(score, self._given(mask, key), f.index(first + key))
            if biased is not score:
                place.store(biased)
            highest.set(f.max(highest.get(), biased))
        with f.loop(keys) as key:
            score = (place := self.scores + key * width).load(width)
            place.store(masking.cleaned(weight := float_math.quick_exp(score - highest.get())))
            total.set(total.get() + weight)
        shrink = float_math.quick_exp(before - highest.get())
        self.total.set(f.fma(self.total.get(), shrink, total.get()))
        return masking.cleaned(shrink)

    def _add_values(self, first: Index, keys: Index, shrink: Val) -> None:
        """Each block is summed apart, so that errors do not pile up over a long sequence."""
        f, width, tile = self.f, self.width, self._tile(*self.v.strides[::-1])
        for top, rows, counts in self._tiles(self.whole.value_depth):
            start = self.v.at([first, top]).pointer
            tile.multiply(f, rows, start, keys, Panel(self.scores), self.spare, counts=counts)
            with f.loop(rows) as row:
                result, sums = self.results + (top + row) * width, self.spare + row * width
                result.store(f.fma(result.load(width), shrink, sums.load(width)))


def _add_squares(
    f: Function, total: Variable, x: Access, first: Index, rows: Index, depth: int
) -> None:
    """Of some rows of K or V. Vectors run along whichever axis is dense."""
    lanes, block = total.example.lanes, replace(x, pointer=x.at([first]).pointer)
    columns: Index = depth
    if x.strides[0] == 1:
        block, rows, columns = replace(block, strides=x.strides[::-1]), depth, rows
    with f.when(columns > 0), f.loop(rows) as row:
        for column, mask in f.vectors(0, columns, lanes):
            element = block.at([row]).load(f, column, lanes, mask)
            total.set(f.fma(element, element, total.get()))

"""softmax(Q Kt + mask) V as one kernel, which never stores a whole matrix of scores.

Everything is transposed, with a query in each lane. K and V are then the micro-kernel's rows and
need no packing, and the softmax needs no step across lanes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ort_cpu.codegen import float_math
from ort_cpu.codegen.function import Function, Variable, ceil_div, is_zero, unravel
from ort_cpu.codegen.values import F32, I64, Index, Ptr, Val
from ort_cpu.kernels.base import Access, Kernel, Size
from ort_cpu.kernels.tile import Panel, Tile, most_rows
from ort_cpu.kernels.transposing import ColumnsToRows, RowsToColumns

KEY_BLOCK = 96
RULED_OUT = -1e30  # beside any score above _COUNTED, a key masked by this much weighs exactly 0
_COUNTED = -1e20


def scratch_floats(width: int, depth: int, value_depth: int) -> int:
    return width * (_padded(depth) + _padded(value_depth) + 2 * KEY_BLOCK)


def _padded(count: int) -> int:
    return int(ceil_div(count, 16) * 16)


@dataclass(frozen=True)
class Attention(Kernel):
    """An item is `vectors` vectors of queries, in one head.

    `q`, `mask` and `out` have strides for the `batch` axes, the `queries` axes and then their
    last; `k` and `v` for the batch axes, the keys and the depth. Heads that share their keys are
    just more queries. If the mask `replaces`, what it rules out takes the score's place.
    A query's `sink` is the score of one more key, whose value is 0.
    """

    q: Access
    k: Access
    v: Access
    mask: Access | None
    out: Access
    batch: tuple[Size, ...]
    queries: tuple[Size, ...]
    keys: Size
    depth: int
    value_depth: int
    scale: float
    replaces: bool
    zero_for_nan: bool  # the result of a query whose weights are NaN
    cap: float  # unless it is 0, scores become cap * tanh(score), before the mask
    sinks: Access | None
    vectors: int = 1

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        width, count = self.vectors * f.lanes, math.prod(self.queries)
        *batch, block = unravel(item, [*self.batch, ceil_div(count, width)])
        queries = scratch.cast(F32)
        results = queries + width * _padded(self.depth)
        scores = results + width * _padded(self.value_depth)
        masks = scores + width * KEY_BLOCK
        accesses = [self.q, self.out, *filter(None, [self.mask])]
        q_rows, out_rows, *mask_rows = tables = [f.array(width, I64) for _ in accesses]
        sinks = f.array(width, F32)
        with f.loop(width) as lane:  # lanes past the last query repeat it
            place = [*batch, *unravel(f.min(block * width + lane, count - 1), self.queries)]
            for table, access in zip(tables, accesses, strict=True):
                (table + lane).store(access.at(place).pointer.address())
            if self.sinks:
                (sinks + lane).store(self.sinks.at(place).pointer.load())
            self._prefetch(f, batch, block * width + lane, place)
        for column in self._columns(f):
            f.run(
                RowsToColumns(width, self.scale), q_rows + column, 0, self.depth, queries + column
            )
        with f.loop(self.value_depth) as row:
            (results + row * width).store(f.constant(0, F32, width))

        highest = f.variable(f.constant(np.finfo(F32).min, F32, width))
        total = f.variable(f.constant(0, F32, width))
        if self.sinks:
            highest.set(f.max(highest.get(), sinks.load(width)))
            total.set(float_math.quick_exp(sinks.load(width) - highest.get()))
        mildest = f.variable(f.constant(-math.inf, F32, width))
        with f.loop(0, self.keys, KEY_BLOCK) as first:
            keys = f.min(self.keys - first, KEY_BLOCK)
            mask = self._mask_block(f, mask_rows[0], first, keys, masks) if mask_rows else None
            if mask is not None:
                keys = self._keys_that_count(f, mask, keys, mildest)
            with f.when(keys > 0):
                self._score(f, self.k.at(batch), first, keys, queries, scores)
                self._weigh(f, keys, scores, mask, highest, total, results)
                self._add_values(f, self.v.at(batch), first, keys, scores, results)

        averaged = self.averaging(f, total.get())
        with f.loop(self.value_depth) as row:
            (results + row * width).store(averaged((results + row * width).load(width)))
        for column in self._columns(f):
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

    def averaging(self, f: Function, total: Val) -> Callable[[Val], Val]:
        """What turns weighted sums into results, given the sum of the weights."""
        inverse, counts = 1 / total, total > 0 if self.zero_for_nan else f.index(self.keys) > 0
        return lambda sums: f.select(counts, sums * inverse, 0)

    def biased(self, f: Function, score: Val, bias: Val | None) -> Val:
        if self.cap:
            score = float_math.tanh(score) * self.cap
        if bias is None:
            return score
        return f.select(bias <= RULED_OUT, bias, score) if self.replaces else score + bias

    def _columns(self, f: Function) -> range:
        return range(0, self.vectors * f.lanes, f.lanes)

    def _mask_block(self, f: Function, rows: Ptr, first: Index, keys: Index, block: Ptr) -> Access:
        """The mask for these keys, with strides for the keys and the lanes."""
        assert self.mask is not None
        if all(map(is_zero, self.mask.strides[len(self.batch) : -1])):
            return Access(f.pointer(rows.load(), F32) + first, (1, 0))
        width = self.vectors * f.lanes
        for column in self._columns(f):
            f.run(RowsToColumns(width), rows + column, first, keys, block + column)
        return Access(block, (width, 1))

    def _keys_that_count(self, f: Function, mask: Access, keys: Index, mildest: Variable) -> Val:
        """`keys`, less those at the end that no query can see."""
        needed = f.variable(0)
        with f.loop(keys) as key:
            value = mask.at([key]).load(f, 0, self.vectors * f.lanes, None)
            mildest.set(f.max(mildest.get(), value))
            needed.set(f.select(f.any(~(value <= RULED_OUT)), key + 1, needed.get()))
        return f.select(f.any(mildest.get() < _COUNTED), keys, needed.get())

    def _tiles(self, f: Function, count: Index) -> Iterator[tuple[Index, Index, list[int]]]:
        """(first row, rows, the values that rows can have) for each tile of `count` rows."""
        rows = most_rows(f.target, self.vectors)
        with f.loop(0, count, rows) as top:
            counts = [min(rows, count), count % rows or rows] if isinstance(count, int) else []
            yield top, f.min(count - top, rows), counts

    def _score(
        self, f: Function, k: Access, first: Index, keys: Index, queries: Ptr, scores: Ptr
    ) -> None:
        row_stride, depth_stride = k.strides
        tile = Tile(
            most_rows(f.target, self.vectors), self.vectors, "float32", row_stride, depth_stride
        )
        for top, rows, counts in self._tiles(f, keys):
            sums = scores + top * (self.vectors * f.lanes)
            start = k.at([first + top]).pointer
            tile.multiply(f, rows, start, self.depth, Panel(queries), sums, counts=counts)

    def _weigh(
        self,
        f: Function,
        keys: Index,
        scores: Ptr,
        mask: Access | None,
        highest: Variable,
        total: Variable,
        results: Ptr,
    ) -> None:
        """Turn scores into weights, and rescale what earlier blocks have summed."""
        width, before = self.vectors * f.lanes, highest.get()
        with f.loop(keys) as key:
            score = (scores + key * width).load(width)
            if mask or self.cap:
                bias = mask.at([key]).load(f, 0, width, None) if mask else None
                (scores + key * width).store(score := self.biased(f, score, bias))
            highest.set(f.max(highest.get(), score))
        shrink = float_math.quick_exp(before - highest.get())
        total.set(total.get() * shrink)
        with f.loop(keys) as key:
            score = (scores + key * width).load(width)
            weight = float_math.quick_exp(score - highest.get())
            (scores + key * width).store(weight)
            total.set(total.get() + weight)
        with f.when(f.any(~shrink.equals(1))), f.loop(self.value_depth) as row:
            (results + row * width).store((results + row * width).load(width) * shrink)

    def _add_values(
        self, f: Function, v: Access, first: Index, keys: Index, weights: Ptr, results: Ptr
    ) -> None:
        key_stride, depth_stride = v.strides
        rows = most_rows(f.target, self.vectors)
        tile = Tile(rows, self.vectors, "float32", depth_stride, key_stride, accumulates=True)
        for top, count, counts in self._tiles(f, self.value_depth):
            sums = results + top * (self.vectors * f.lanes)
            tile.multiply(
                f, count, v.at([first, top]).pointer, keys, Panel(weights), sums, counts=counts
            )

"""Attention for a few queries, as in decoding one token. Vectors run along the depth."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ort_core.provider.expr import variable
from ort_core.provider.loops import reduce_sum
from ort_cpu.codegen import float_math
from ort_cpu.codegen.function import Function, Variable, ceil_div, unravel
from ort_cpu.codegen.values import F32, I32, Index, Ptr, Val
from ort_cpu.families.attention.many_queries import Attention
from ort_cpu.families.attention.masking import Masking
from ort_cpu.kernels.accumulator import Accumulator
from ort_cpu.kernels.base import CACHE_LINE, Access, NativeKernel, Size

MOST_QUERIES, MOST_PARTS = 8, 16
LEAST_PART = 64  # keys
_KEY_BLOCK = 32
_READ_AHEAD = 2048  # floats
_LOWEST = float(np.finfo(F32).min)
_SUM = reduce_sum(variable(0, F32))
_Pieces = list[tuple[int, Val | None]]  # the start and the mask of each vector of a row


def lane_sums(vectors: Sequence[Val]) -> Val:
    """Lane `n` is the sum of `vectors[n]`. There are as many vectors as lanes."""
    lanes = vectors[0].lanes
    evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
    while len(vectors) > 1:
        pairs = zip(vectors[0::2], vectors[1::2], strict=True)
        vectors = [a.shuffle(evens, b) + a.shuffle(odds, b) for a, b in pairs]
    return vectors[0]


def part_length(keys: Size, most_parts: Size, larger: Callable[[Any, Any], Any]) -> Size:
    """Parts do not depend on the threads or on a cache's capacity, and so neither do results."""
    return ceil_div(larger(ceil_div(keys, most_parts), LEAST_PART), _KEY_BLOCK) * _KEY_BLOCK


@dataclass(frozen=True)
class FewQueryAttention(NativeKernel):
    """An item is one part of a head's keys, for all its queries, so that they are read once.

    K and V must be dense along the depth. A part leaves a row in `partials` for each query: the
    weighted sums, the highest score and the sum of the weights. Several need `MergeParts`.
    """

    whole: Attention
    partials: Access  # by head, part and query
    parts: Size
    most_parts: Size

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        head, number = unravel(item, [0, self.parts])
        batch = unravel(head, self.whole.batch)
        keys = self.whole.keys_at(batch)
        length = part_length(keys, self.most_parts, f.max)
        start = f.index(number * length)
        with f.when((start > 0) & (start >= keys)):
            f.leave()
        rows = self.partials.at([head, number])
        part = _Part(f, self.whole, batch, start, f.min(start + length, keys), scratch, rows)
        part.weigh(part.score())
        part.add_values()
        with f.when(f.index(self.parts).equals(1)):
            _merge(f, self.whole, batch, self.partials.at([head]), 1)


@dataclass(frozen=True)
class MergeParts(NativeKernel):
    """An item is one head."""

    split: FewQueryAttention

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        whole = self.split.whole
        keys = whole.keys_at(batch := unravel(item, whole.batch))
        parts = f.max(ceil_div(keys, part_length(keys, self.split.most_parts, f.max)), 1)
        _merge(f, whole, batch, self.split.partials.at([item]), parts)


def _merge(f: Function, whole: Attention, batch: list[Index], rows: Access, parts: Index) -> None:
    """Writes a head's results, from `rows` by part and query."""
    depth, scales = whole.value_depth, f.array(MOST_PARTS, F32)
    with _queries(f, whole, batch) as (query, place, masking):
        peak, total = f.variable(f.constant(_LOWEST, F32)), f.variable(f.constant(0, F32))
        with f.loop(parts) as part:
            peak.set(f.max(peak.get(), (rows.at([part, query]).pointer + depth).load()))
        with f.loop(parts) as part:
            own, weight = ((rows.at([part, query]).pointer + (depth + n)).load() for n in range(2))
            scale = float_math.quick_exp((own - peak.get()).spread(f.lanes)).lane(0)
            total.set(f.fma(scale, weight, total.get()))
            (scales + part).store(masking.cleaned(scale))
        factor = masking.factor(total.get(), whole.keys_at(batch))
        for column, kept in f.vectors(0, depth, 4 * f.lanes):
            result = f.variable(f.constant(0, F32, 4 * f.lanes))
            with f.loop(parts) as part:
                sums = (rows.at([part, query]).pointer + column).load(4 * f.lanes, kept)
                result.set(f.fma(sums, (scales + part).load(), result.get()))
            (whole.out.at(place).pointer + column).store(result.get() * factor, kept)


@contextmanager
def _queries(
    f: Function, whole: Attention, batch: list[Index]
) -> Iterator[tuple[Index, list[Index], Masking]]:
    """A loop that gives each query's number and place."""
    number = f.variable(0)
    with f.loops(whole.queries) as inner:
        place = [*batch, *inner]
        yield number.get(), place, Masking.at(f, whole.form, whole.numbers, place)
        number.set(number.get() + 1)


class _Part:
    """The keys from `start` to `stop`. A few at a time stay in the cache for all the queries."""

    def __init__(
        self,
        f: Function,
        whole: Attention,
        batch: list[Index],
        start: Val,
        stop: Val,
        scratch: Ptr,
        rows: Access,
    ) -> None:
        self.f, self.whole, self.batch, self.rows = f, whole, batch, rows
        self.start, self.stop, self.k, self.v = start, stop, whole.k.at(batch), whole.v.at(batch)
        length = ceil_div(stop - start, f.lanes) * f.lanes
        self.scores = Access(scratch.cast(F32) + -start, (length, 1))  # by query and key

    def score(self) -> Ptr:
        """Stores the scores. Gives a vector for each query, which has its highest."""
        f, whole, lanes = self.f, self.whole, self.f.lanes
        pieces = _pieces(f, 0, whole.depth)
        peaks, partial = f.array(MOST_QUERIES * lanes, F32), f.array(lanes * lanes, F32)
        with f.loop(math.prod(whole.queries)) as number:
            (peaks + number * lanes).store(f.constant(_LOWEST, F32, lanes))
        with (
            f.loop(self.start, self.stop, lanes) as first,
            _queries(f, whole, self.batch) as (number, place, masking),
        ):
            prefetch = self._prefetcher(self.k, self.v.at([self.start]), whole.depth, first, number)
            q = whole.q.at(place).pointer
            query = [(q + start).load(lanes, kept) * whole.form.scale for start, kept in pieces]
            with f.loop(0, lanes, 4) as lane:
                for offset in range(4):
                    prefetch(first + lane + offset)
                    key = self.k.at([f.min(first + lane + offset, self.stop - 1)]).pointer
                    total = f.constant(0, F32, lanes)
                    for factor, (start, kept) in zip(query, pieces, strict=True):
                        total = f.fma(factor, (key + start).load(lanes, kept), total)
                    (partial + (lane + offset) * lanes).store(total)
            score = lane_sums([(partial + lane * lanes).load(lanes) for lane in range(lanes)])
            is_key, mask = f.first_lanes(self.stop - first, lanes), whole.mask
            bias = (mask.at(place).pointer + first).load(lanes, is_key) if mask else None
            score = masking.biased(score, bias, f.vector(range(lanes), I32) + first.to(I32))
            self.scores.at([number, first]).pointer.store(
                score := f.select(is_key, score, -math.inf)
            )
            peak = peaks + number * lanes
            peak.store(f.max(peak.load(lanes), score))
        return peaks

    def weigh(self, peaks: Ptr) -> None:
        """Turns scores into weights, and starts each query's row. A sink is in the first part."""
        f, lanes, depth = self.f, self.f.lanes, self.whole.value_depth
        with _queries(f, self.whole, self.batch) as (number, _, masking):
            peak = f.across((peaks + number * lanes).load(lanes), lambda a, b: f.max(a, b))
            total = Accumulator(f, _SUM, lanes, ceil_div(self.whole.keys, lanes))
            if (sink := masking.operands.get("sink")) is not None:
                sink = f.select(self.start > 0, -math.inf, sink)
                peak = f.max(peak, sink)
                weights = float_math.quick_exp((sink - peak).spread(lanes))
                total.add(weights, f.first_lanes(1, lanes))
            with f.loop(self.start, self.stop, lanes) as first:
                scores = self.scores.at([number, first]).pointer
                weights = float_math.quick_exp(scores.load(lanes) - peak)
                scores.store(masking.cleaned(weights))
                total.add(weights, None)
            row = self.rows.at([number]).pointer
            for column, kept in f.vectors(0, depth, lanes):
                (row + column).store(f.constant(0, F32, lanes), kept)
            (row + depth).store(peak)
            (row + (depth + 1)).store(total.across_lanes())

    def add_values(self) -> None:
        """Each block of keys is summed apart, so that errors do not pile up."""
        f, depth = self.f, self.whole.value_depth
        with (
            f.loop(self.start, self.stop, _KEY_BLOCK) as first,
            f.loop(math.prod(self.whole.queries)) as number,
        ):
            prefetch = self._prefetcher(self.v, self.k.at([self.stop]), depth, first, number)
            stop, row = f.min(first + _KEY_BLOCK, self.stop), self.rows.at([number]).pointer
            for left in range(0, depth, 4 * f.lanes):
                pieces = _pieces(f, left, min(left + 4 * f.lanes, depth))
                sums = self._weighted_sums(
                    self.scores.at([number]).pointer,
                    first,
                    stop,
                    pieces,
                    None if left else prefetch,
                )
                for added, (start, kept) in zip(sums, pieces, strict=True):
                    (row + start).store((row + start).load(f.lanes, kept) + added, kept)

    def _weighted_sums(
        self,
        weights: Ptr,
        first: Val,
        stop: Val,
        pieces: _Pieces,
        prefetch: Callable[[Index], None] | None,
    ) -> list[Val]:
        f = self.f
        evens, odds = ([f.variable(f.constant(0, F32, f.lanes)) for _ in pieces] for _ in range(2))

        def add(key: Index, totals: list[Variable]) -> None:
            if prefetch:
                prefetch(key)
            weight, row = (weights + key).load(), self.v.at([key]).pointer
            for total, (start, kept) in zip(totals, pieces, strict=True):
                total.set(f.fma(weight, (row + start).load(f.lanes, kept), total.get()))

        with f.loop(first, stop - 1, 2) as pair:
            add(pair, evens)
            add(pair + 1, odds)
        with f.when(stop % 2 > 0):
            add(stop - 1, evens)
        return [even.get() + odd.get() for even, odd in zip(evens, odds, strict=True)]

    def _prefetcher(
        self, x: Access, following: Access, depth: int, first: Val, query: Index
    ) -> Callable[[Index], None]:
        """For a key of `x`, fetches this query's share of a row further on, or in `following`."""
        f, distance = self.f, ceil_div(_READ_AHEAD, _KEY_BLOCK * max(depth, 1)) * _KEY_BLOCK
        share = ceil_div(depth, math.prod(n or 1 for n in self.whole.queries if isinstance(n, int)))
        starts = x.pointer.address(), (following.pointer + -self.stop * x.strides[0]).address()
        start = f.pointer(f.select(first + distance < self.stop, *starts), F32) + query * share

        def prefetch(key: Index) -> None:
            for offset in range(0, share, CACHE_LINE // 4):
                (start + ((key + distance) * x.strides[0] + offset)).prefetch()

        return prefetch


def _pieces(f: Function, start: int, stop: int) -> _Pieces:
    starts = range(start, stop, f.lanes)
    return [(n, None if n + f.lanes <= stop else f.first_lanes(stop - n, f.lanes)) for n in starts]

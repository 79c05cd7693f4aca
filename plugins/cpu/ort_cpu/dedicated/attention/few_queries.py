"""Attention for a few queries, as in decoding one token. Vectors run along the depth."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ort_cpu.codegen import float_math
from ort_cpu.codegen.function import Function, unravel
from ort_cpu.codegen.values import F32, Ptr, Val
from ort_cpu.dedicated.attention.many_queries import Attention
from ort_cpu.kernels.base import Access, Kernel


def lane_sums(vectors: Sequence[Val]) -> Val:
    """Lane `n` is the sum of `vectors[n]`. There are as many vectors as lanes."""
    lanes = vectors[0].lanes
    evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
    while len(vectors) > 1:
        pairs = zip(vectors[0::2], vectors[1::2], strict=True)
        vectors = [a.shuffle(evens, b) + a.shuffle(odds, b) for a, b in pairs]
    return vectors[0]


@dataclass(frozen=True)
class FewQueryAttention(Kernel):
    """An item is one query of `whole`, whose K and V must be dense along the depth."""

    whole: Attention

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        whole, scores = self.whole, scratch.cast(F32)
        place = unravel(item, [*whole.batch, *whole.queries])
        k, v = (access.at(place[: len(whole.batch)]) for access in (whole.k, whole.v))
        mask = whole.mask.at(place) if whole.mask else None
        peak = self._score(f, whole.q.at(place).pointer, k, mask, scores)
        total = f.variable(f.constant(0, F32, f.lanes))
        if whole.sinks:
            peak = f.max(peak, sink := whole.sinks.at(place).pointer.load())
            weight = float_math.quick_exp((sink - peak).spread(f.lanes))
            total.set(f.select(f.first_lanes(1, f.lanes), weight, 0))
        with f.loop(0, whole.keys, f.lanes) as first:
            (scores + first).store(
                weights := float_math.quick_exp((scores + first).load(f.lanes) - peak)
            )
            total.set(total.get() + weights)
        averaged = whole.averaging(f, f.across(total.get(), lambda a, b: a + b))
        self._add_values(f, v, scores, averaged, whole.out.at(place).pointer)

    def _score(self, f: Function, q: Ptr, k: Access, mask: Access | None, scores: Ptr) -> Val:
        whole, pieces = self.whole, _pieces(f, 0, self.whole.depth)
        query = [(q + start).load(f.lanes, kept) * whole.scale for start, kept in pieces]
        peak = f.variable(f.constant(-math.inf, F32, f.lanes))
        partial = f.array(f.lanes * f.lanes, F32)
        with f.loop(0, whole.keys, f.lanes) as first:
            with f.loop(0, f.lanes, 4) as lane:
                for offset in range(4):
                    key = k.at([f.min(first + lane + offset, whole.keys - 1)]).pointer
                    total = f.constant(0, F32, f.lanes)
                    for factor, (start, kept) in zip(query, pieces, strict=True):
                        total = f.fma(factor, (key + start).load(f.lanes, kept), total)
                    (partial + (lane + offset) * f.lanes).store(total)
            score = lane_sums([(partial + lane * f.lanes).load(f.lanes) for lane in range(f.lanes)])
            is_key = f.first_lanes(whole.keys - first, f.lanes)
            bias = (mask.pointer + first).load(f.lanes, is_key) if mask else None
            score = whole.biased(f, score, bias)
            (scores + first).store(score := f.select(is_key, score, -math.inf))
            peak.set(f.max(peak.get(), score))
        return f.across(peak.get(), lambda a, b: f.max(a, b))

    def _add_values(
        self, f: Function, v: Access, weights: Ptr, averaged: Callable[[Val], Val], out: Ptr
    ) -> None:
        keys, depth = self.whole.keys, self.whole.value_depth
        for left in range(0, depth, 4 * f.lanes):
            pieces = _pieces(f, left, min(left + 4 * f.lanes, depth))
            sums = [[f.variable(f.constant(0, F32, f.lanes)) for _ in pieces] for _ in range(2)]
            with f.loop(0, keys, 2) as pair:  # the weight after the last key is 0
                for offset, totals in enumerate(sums):
                    weight = (weights + (pair + offset)).load()
                    row = v.at([f.min(pair + offset, keys - 1)]).pointer
                    for total, (start, kept) in zip(totals, pieces, strict=True):
                        total.set(f.fma(weight, (row + start).load(f.lanes, kept), total.get()))
            for even, odd, (start, kept) in zip(*sums, pieces, strict=True):
                (out + start).store(averaged(even.get() + odd.get()), kept)


def _pieces(f: Function, start: int, stop: int) -> list[tuple[int, Val | None]]:
    starts = range(start, stop, f.lanes)
    return [(n, None if n + f.lanes <= stop else f.first_lanes(stop - n, f.lanes)) for n in starts]

"""Attention for a few queries, as in decoding one token. Vectors run along the depth."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ort_core.provider.expr import variable
from ort_core.provider.loops import reduce_sum
from ort_cpu.codegen import float_math
from ort_cpu.codegen.function import Function, Variable, ceil_div, unravel
from ort_cpu.codegen.values import F32, I32, Index, Ptr, Val
from ort_cpu.families.attention.many_queries import Attention
from ort_cpu.families.attention.masking import Masking
from ort_cpu.kernels.accumulator import Accumulator
from ort_cpu.kernels.base import Access, NativeKernel

_KEY_BLOCK = 512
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


@dataclass(frozen=True)
class FewQueryAttention(NativeKernel):
    """An item is one query of `whole`, whose K and V must be dense along the depth."""

    whole: Attention

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        place, scores = unravel(item, [*self.whole.batch, *self.whole.queries]), scratch.cast(F32)
        batch = place[: len(self.whole.batch)]
        whole = replace(self.whole, keys=self.whole.keys_at(batch))
        masking = Masking.at(f, whole.form, whole.numbers, place)
        peak = _score(f, whole, place, masking, scores)
        total = Accumulator(f, _SUM, f.lanes, ceil_div(whole.keys, f.lanes))
        if (sink := masking.operands.get("sink")) is not None:
            peak = f.max(peak, sink)
            total.add(
                float_math.quick_exp((sink - peak).spread(f.lanes)), f.first_lanes(1, f.lanes)
            )
        with f.loop(0, whole.keys, f.lanes) as first:
            weights = float_math.quick_exp((scores + first).load(f.lanes) - peak)
            (scores + first).store(masking.cleaned(weights))
            total.add(weights, None)
        factor = masking.factor(total.across_lanes(), whole.keys)
        out = whole.out.at(place).pointer
        for left in range(0, whole.value_depth, 4 * f.lanes):
            pieces = _pieces(f, left, min(left + 4 * f.lanes, whole.value_depth))
            sums = _weighted_sums(f, whole.v.at(batch), whole.keys, scores, pieces)
            for result, (start, kept) in zip(sums, pieces, strict=True):
                (out + start).store(result * factor, kept)


def _score(f: Function, whole: Attention, place: list[Index], masking: Masking, scores: Ptr) -> Val:
    """Stores the query's scores, and gives the highest."""
    q, k = whole.q.at(place).pointer, whole.k.at(place[: len(whole.batch)])
    pieces = _pieces(f, 0, whole.depth)
    query = [(q + start).load(f.lanes, kept) * whole.form.scale for start, kept in pieces]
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
        bias = (whole.mask.at(place).pointer + first).load(f.lanes, is_key) if whole.mask else None
        score = masking.biased(score, bias, f.vector(range(f.lanes), I32) + f.index(first).to(I32))
        (scores + first).store(score := f.select(is_key, score, -math.inf))
        peak.set(f.max(peak.get(), score))
    return f.across(peak.get(), lambda a, b: f.max(a, b))


def _weighted_sums(f: Function, v: Access, keys: Index, weights: Ptr, pieces: _Pieces) -> list[Val]:
    """Each block of keys is summed apart, so that errors do not pile up over a long sequence."""

    def zeros() -> list[Variable]:
        return [f.variable(f.constant(0, F32, f.lanes)) for _ in pieces]

    def add(key: Index, totals: list[Variable]) -> None:
        weight, row = (weights + key).load(), v.at([key]).pointer
        for total, (start, kept) in zip(totals, pieces, strict=True):
            total.set(f.fma(weight, (row + start).load(f.lanes, kept), total.get()))

    sums = zeros()
    with f.loop(0, keys, _KEY_BLOCK) as first:
        evens, odds, stop = zeros(), zeros(), f.index(f.min(first + _KEY_BLOCK, keys))
        with f.loop(first, stop - 1, 2) as pair:
            add(pair, evens)
            add(pair + 1, odds)
        with f.when(stop % 2 > 0):
            add(stop - 1, evens)
        for total, even, odd in zip(sums, evens, odds, strict=True):
            total.set(total.get() + (even.get() + odd.get()))
    return [total.get() for total in sums]


def _pieces(f: Function, start: int, stop: int) -> _Pieces:
    starts = range(start, stop, f.lanes)
    return [(n, None if n + f.lanes <= stop else f.first_lanes(stop - n, f.lanes)) for n in starts]

"""Products that are too deep for the cache, as sums of shallower ones."""

from __future__ import annotations

import math
from functools import reduce

from ort_core.provider import Value
from ort_core.provider.expr import add
from ort_core.provider.loops import Dense, Rewriter
from ort_cpu.codegen.values import F32

_MAX_DEPTH, _PART_DEPTH = 2048, 1024  # a deeper panel of float32 overflows the second-level cache
_MOST_PARTS = 32  # each is a step of its own, and their sums are added in float32


def split_depth(b: Rewriter, op: Dense, a: Value) -> Value | None:
    if a.dtype != F32 or (depth := len(op.weights)) <= _MAX_DEPTH:
        return None
    count = min(math.ceil(depth / _PART_DEPTH), _MOST_PARTS)
    size = math.ceil(depth / count / 32) * 32

    def part(start: int) -> Value:
        weights = op.weights[start : start + size]
        return b.emit(Dense(weights), [b.slice(a, a.rank - 1, start, len(weights))], F32, b.shape)

    return reduce(lambda so_far, more: b.loop(add, so_far, more), map(part, range(0, depth, size)))

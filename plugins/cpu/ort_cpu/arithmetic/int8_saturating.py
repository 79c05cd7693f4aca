"""uint8 by int8 with `pmaddubsw`, on x64 without VNNI.

That instruction adds two terms in 16 bits, and saturates. It is exact for any A if the positive
weights among them sum to at most 128, and the negative ones likewise. Where that holds for more
weights, several results are added in 16 bits before they are widened. What is too much is taken
out as the weights are packed, and added at the end in a few extra vectors.

After its steps, a panel has the count of each vector's extras, and then all of those. An extra is
a vector of weights, the number of its run, and its place in that run in words.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array
from ort_cpu.arithmetic.int8 import Int8
from ort_cpu.arithmetic.panels import by_panel, panel_vectors
from ort_cpu.codegen.dot_products import byte_pair_sums, widened_pair_sums
from ort_cpu.codegen.function import Function, Variable
from ort_cpu.codegen.values import I16, I32, I64, U8, Ptr, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Operands, Sums
from ort_cpu.kernels.base import CACHE_LINE
from ort_cpu.runtime.memory import WeightStore

_LIMIT = 128  # 255 times this fits 16 bits
_EXTRA_CYCLES = 1.2


def offers(operands: Operands) -> Iterator[Arithmetic]:
    target = operands.target
    applies = "ssse3" in target.features and not target.has_vnni
    if applies and operands.dtype == U8 and not operands.blocks:
        for words in (1, 2, 4):
            yield SaturatingInt8(target, panel_vectors(operands), words)


@dataclass(frozen=True)
class SaturatingInt8(Int8):
    """A step adds the terms of `words` words in 16 bits."""

    words: int

    @property
    def step_words(self) -> int:
        return self.words

    @property
    def rows(self) -> int:
        """Registers hold a word of the panel and the sums, in 16 bits too if a step is deep."""
        free = self.target.registers - self.vectors - 2 - (self.words == 1)
        return min(free // (self.vectors * min(self.words, 2)), super().rows)

    @property
    def cycles(self) -> float:
        return (self.words + 1) / 2

    def cost(self, operands: Operands) -> float:
        """The extras are counted in a few panels of the first matrix."""
        weights = operands.matrices[:1, :, :, : 2 * self.columns]
        steps = self._steps(weights)
        extras = len(self._take_extras(steps)[1]) / max(steps[:, :, :, 0, 0, :, 0].size, 1)
        return super().cost(operands) + _EXTRA_CYCLES * extras

    def pack(self, operands: Operands, store: WeightStore) -> Array:
        steps = self._steps(operands.matrices)
        (matrix, panel, run, word, vector), weights = self._take_extras(steps)
        owner = np.ravel_multi_index((matrix, panel, vector), (*steps.shape[:2], self.vectors))
        counts = np.bincount(owner, minlength=np.prod(steps.shape[:2]) * self.vectors)
        counts = counts.reshape(*steps.shape[:2], self.vectors)
        extras = np.column_stack([weights.view(I32), run, word]).astype(I32)
        totals, body = counts.sum(2), steps[0, 0].size // 4
        size = body + self.vectors + totals.max() * extras.shape[1]
        packed = store.empty((*totals.shape, int(size + -size % (CACHE_LINE // 4))), I32)
        packed[..., :body] = steps.reshape(*totals.shape, -1).view(I32)
        packed[..., body:] = 0
        packed[..., body : body + self.vectors] = counts
        trailers = packed[..., body + self.vectors :]
        is_used = np.arange(trailers.shape[2]) < totals[..., None] * extras.shape[1]
        trailers[is_used] = extras[np.argsort(owner, kind="stable")].ravel()
        return packed.view(U8)

    def _steps(self, matrices: Array) -> Array:
        """A copy, as [matrices, panels, runs, steps, words, vectors, bytes of a vector]."""
        panels = by_panel(self, matrices, 4).copy()
        return panels.reshape(
            *panels.shape[:3], -1, self.words, self.vectors, 4 * self.target.lanes
        )

    def _take_extras(self, steps: Array) -> tuple[Array, Array]:
        """Changes `steps`. Gives the extras' matrix, panel, run, word and vector, and weights."""
        matrix, panel, run, step, vector = np.nonzero(_saturates(steps).any(-1))
        risky = steps[matrix, panel, run, step, :, vector]
        steps[matrix, panel, run, step, :, vector] = kept = _clipped(risky)
        rest = risky - kept
        first = _clipped(rest[:, :, None]).reshape(rest.shape)  # what is then left is one of a pair
        parts = np.stack([first, rest - first])
        _, found, word = used = np.nonzero(parts.any(-1))
        places = matrix[found], panel[found], run[found], step[found] * self.words + word
        return np.stack([*places, vector[found]]), parts[used]

    def multiply_step(self, f: Function, a: Sequence[Ptr], b: Ptr, sums: Sums) -> None:
        halves: dict[Variable, Val] = {}
        for word in range(self.words):
            weights = self.load_step(f, b + word * 4 * self.columns)
            for row, totals in zip(a, sums, strict=True):
                values = (row + word).load().spread(f.lanes)
                for total, weight in zip(totals, weights, strict=True):
                    terms = byte_pair_sums(values, weight)
                    halves[total] = terms = halves[total] + terms if word else terms
                    if word < self.words - 1:
                        f.keep_alive(terms)  # which keeps this order
                    else:
                        total.set(total.get() + widened_pair_sums(terms))

    def finish(self, f: Function, a: Callable[[Val], list[Ptr]], end: Ptr, sums: Sums) -> None:
        counts, size = end.cast(I32), f.lanes + 2
        first = f.index(self.vectors)
        for vector in range(self.vectors):
            last = first + (counts + vector).load().to(I64) * size
            with f.loop(first, last, size) as place:
                weights = (counts + place).load(f.lanes)
                run, word = ((counts + place + (f.lanes + n)).load().to(I64) for n in range(2))
                for row, totals in zip(a(run), sums, strict=True):
                    terms = byte_pair_sums((row + word).load().spread(f.lanes), weights)
                    totals[vector].set(totals[vector].get() + widened_pair_sums(terms))
            first = last


def _saturates(steps: Array) -> Array:
    """For each 16-bit lane of [..., words, vectors, bytes]: whether its sum could overflow."""
    pairs = np.ascontiguousarray(steps).view(I16)
    low, high = pairs << 8 >> 8, pairs >> 8
    total, magnitude = (x.sum(-3, dtype=I16) for x in (low + high, np.abs(low) + np.abs(high)))
    saturates: Array = np.abs(total) + magnitude > 2 * _LIMIT
    return saturates


def _clipped(weights: Array) -> Array:
    """As much of [..., words, bytes] as 16 bits can sum, the earlier weights first."""
    kept, above, below = np.empty_like(weights), np.array(_LIMIT, I16), np.array(-_LIMIT, I16)
    for word, byte in np.ndindex(weights.shape[-2], 2):
        part = np.maximum(np.minimum(weights[..., word, byte::2], above), below)
        kept[..., word, byte::2] = part
        above, below = above - np.maximum(part, 0), below - np.minimum(part, 0)
    return kept

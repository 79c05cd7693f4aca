"""What happens to attention's scores and weights, for one query or for a vector of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ort_core.provider.loops import RULED_OUT, AttentionForm
from ort_cpu.codegen import float_math
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import F32, I32, I64, Index, Val
from ort_cpu.kernels.base import Access


@dataclass(frozen=True)
class Masking:
    """`operands` has a query's number for each role of `FusedAttention` that is given."""

    form: AttentionForm
    operands: Mapping[str, Val]

    @staticmethod
    def at(
        f: Function,
        form: AttentionForm,
        accesses: Sequence[tuple[str, Access]],
        place: Sequence[Index],
    ) -> Masking:
        def narrowed(x: Val) -> Val:
            return f.min(f.max(x, -1), 2**31 - 1).to(I32) if x.dtype == I64 else x

        loaded = {name: access.at(place).load(f, 0, 0, None) for name, access in accesses}
        return Masking(form, {name: narrowed(x) for name, x in loaded.items()})

    @property
    def has_range(self) -> bool:
        return "first" in self.operands or "last" in self.operands

    def biased(self, score: Val, bias: Val | None, key: Val) -> Val:
        f, form = score.f, self.form
        if form.cap:
            score = float_math.tanh(score) * form.cap
        if form.replaces and bias is not None:
            return f.select(bias <= RULED_OUT, bias, score)
        if self.has_range and form.hidden is None:
            return f.select(self._hides(key), -math.inf, score if bias is None else score + bias)
        return score + self.bias(bias, key) if self.has_range or bias is not None else score

    def bias(self, given: Val | None, key: Val) -> Val:
        """That of the mask and the range together."""
        given = key.f.constant(0, F32) if given is None else given
        if not self.has_range:
            return given
        most = -math.inf if self.form.hidden is None else self.form.hidden
        return key.f.select(self._hides(key), key.f.min(given, most), given)

    def _hides(self, key: Val) -> Val:
        first, last = self.operands.get("first"), self.operands.get("last")
        key = key.to(I32)
        if first is None or last is None:
            return key > self.operands["last"] if first is None else key < first
        return (key < first) | (key > last)

    def cleaned(self, weight: Val) -> Val:
        """A row of weights that becomes zeros must leave no NaN of its own in the sums."""
        may_vanish = self.form.zero_for_nan or "blind" in self.operands
        return weight.f.max(weight.like(0), weight) if may_vanish else weight

    def factor(self, total: Val, keys: Index) -> Val:
        """What turns weighted sums into results, given the sum of the weights."""
        counts = total > 0 if self.form.zero_for_nan else total.f.index(keys) > 0
        if "blind" in self.operands:
            counts = counts & ~self.operands["blind"]
        return total.f.select(counts, 1 / total, 0)

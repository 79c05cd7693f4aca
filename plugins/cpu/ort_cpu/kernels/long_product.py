"""A running product of floats whose exponent is kept apart, so that it stays in range."""

from __future__ import annotations

import operator

import numpy as np

from ort_core.provider import DType
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import F64, I64, Index, Val

_FRACTION_BITS, _BIAS, _ALL_ONES = 52, 1023, 2047  # of float64
_NARROW_TERMS = 4  # so many float32 values multiply within the range of float64
_MOST_PLAIN = 8  # a product of so many leaves that range only if it leaves float32's for good


class LongProduct:
    """Each lane's product is a float64 times a power of two."""

    def __init__(self, f: Function, dtype: DType, lanes: int, terms: Index) -> None:
        self._f, self._dtype = f, dtype
        self._is_short = dtype != F64 and isinstance(terms, int) and terms <= _NARROW_TERMS
        self._are_all_short = self._is_short and terms * lanes <= _MOST_PLAIN
        self._fraction = f.variable(f.constant(1, F64, lanes))
        self._power, self._count = f.variable(f.constant(0, I64, lanes)), f.variable(0)

    def add(self, value: Val, mask: Val | None) -> None:
        f = self._f
        term = (value if mask is None else f.select(mask, value, 1)).to(F64)
        if self._dtype == F64:
            is_subnormal = f.apply("fabs", term) < np.finfo(F64).tiny
            self._power.set(self._power.get() - (is_subnormal.to(I64) << 6))
            term = self._split(f.select(is_subnormal, term * 2.0**64, term))
        self._fraction.set(self._fraction.get() * term)
        if self._is_short:
            return
        self._count.set(count := self._count.get() + 1)
        with f.when((count % _NARROW_TERMS).equals(0)):
            self._fraction.set(self._split(self._fraction.get()))

    def by_lane(self) -> Val:
        if self._is_short:
            return self._fraction.get().to(self._dtype)
        fraction = self._split(self._fraction.get())
        return self._joined(fraction, self._power.get())

    def across_lanes(self) -> Val:
        if self._are_all_short:
            return self._f.across(self._fraction.get(), operator.mul).to(self._dtype)
        fraction = self._f.across(self._split(self._fraction.get()), operator.mul)
        return self._joined(fraction, self._f.across(self._power.get(), operator.add))

    def _split(self, x: Val) -> Val:
        """Moves the exponent of `x` to the power. Zero, infinity and NaN stay as they are."""
        bits = x.bits_as(I64)
        field = bits >> _FRACTION_BITS & _ALL_ONES
        exponent = self._f.select((field > 0) & (field < _ALL_ONES), field - _BIAS, 0)
        self._power.set(self._power.get() + exponent)
        return (bits - (exponent << _FRACTION_BITS)).bits_as(F64)

    def _joined(self, fraction: Val, power: Val) -> Val:
        power = self._f.max(self._f.min(power, 2000), -2000)
        for part in (power >> 1, power - (power >> 1)):
            fraction = fraction * (part + _BIAS << _FRACTION_BITS).bits_as(F64)
        return fraction.to(self._dtype)

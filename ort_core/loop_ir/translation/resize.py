"""Resize, one axis at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ort_core.errors import Unsupported
from ort_core.expressions import expr as e
from ort_core.expressions.expr import Expr
from ort_core.graph.dims import Dim, exact_quotient
from ort_core.graph.nodes import Value
from ort_core.loop_ir.dtypes import F32, I8, I32, I64, U8
from ort_core.loop_ir.primitives import lookup, reduce_sum
from ort_core.loop_ir.translation.movement import require_known
from ort_core.loop_ir.translation.quantization import saturated
from ort_core.loop_ir.translation.translator import Translator, translations
from ort_core.shapes.inference import normal_axes, with_dim
from ort_core.shapes.nearest import Positions
from ort_core.shapes.resizing import filter_radius, filter_weight, source_coordinates

_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_MAX_TAPS = 256


@translations.register("Resize", since=11)
def resize(t: Translator, x: Value, *_: Value | None, **attributes: Any) -> Value:
    mode, coordinates = attributes["mode"], attributes["coordinate_transformation_mode"]
    if attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unsupported("it keeps the aspect ratio")
    if coordinates not in (*_CENTRED, "align_corners", "asymmetric"):
        raise Unsupported(f"its coordinates are {coordinates}")
    factors: list[float | None]
    if _has_sizes(t):
        require_known(t.source.input(3))
        factors = list(map(_ratio, t.shape, x.shape))
    else:
        chosen = normal_axes(attributes.get("axes") or range(x.rank), x.rank)
        given = dict(zip(chosen, t.source.input(2).array.tolist(), strict=True))
        factors = [given.get(axis, 1) for axis in range(x.rank)]
    rounding = attributes["nearest_mode"]
    is_repeat = (coordinates == "asymmetric" and rounding in ("floor", "simple")) or (
        coordinates in _CENTRED and rounding.startswith("round")
    )
    if mode == "nearest" and is_repeat and all(f and f % 1 == 0 for f in factors):
        return t.fitted(_repeated(t, x, [int(factor or 1) for factor in factors]), t.shape)
    if mode != "nearest" and (mode not in ("linear", "cubic") or x.dtype not in (F32, U8, I8)):
        raise Unsupported(f"it filters {x.dtype} in the mode {mode}")
    axes = [_Axis(t, axis, factor) for axis, factor in enumerate(factors) if factor != 1]
    is_plain = mode == "linear" and not attributes.get("antialias")
    resized = _Axis.nearest if mode == "nearest" else _Axis.linear if is_plain else _Axis.filtered
    y = x
    # Vectors gather along the last axis, so that one is resized while there are the fewest rows.
    axes.sort(key=lambda axis: axis.index if axis.shrinks else 2 * x.rank - axis.index)
    for axis in axes:
        y = resized(axis, y)
    if y.dtype != x.dtype:
        y = t.loop(lambda y: saturated(y, None, x.dtype), y)
    return t.fitted(y, t.shape)


def _has_sizes(t: Translator) -> bool:
    sizes = t.source.optional_input(3)
    return sizes is not None and sizes.shape != (0,)


def _ratio(new: Dim, old: Dim) -> float | None:
    if isinstance(new, int) and isinstance(old, int) and old:
        return new / old
    quotient = exact_quotient(new, old)
    return quotient if isinstance(quotient, int) else None


def _repeated(t: Translator, x: Value, factors: list[int]) -> Value:
    pairs = list(zip(x.shape, factors, strict=True))
    spaced = t.reshape(x, tuple(dim for size in x.shape for dim in (size, 1)))
    repeated = t.expand(spaced, tuple(dim for pair in pairs for dim in pair))
    return t.reshape(repeated, tuple(size * factor for size, factor in pairs))


@dataclass(frozen=True)
class _Axis:
    """An axis that a Resize changes. With no `factor`, the run's sizes give it."""

    t: Translator
    index: int
    factor: float | None

    @property
    def shrinks(self) -> bool:
        return self.factor is not None and self.factor < 1

    def nearest(self, x: Value) -> Value:
        t, attributes = self.t, self.t.source.attributes
        old, new = x.shape[self.index], t.shape[self.index]
        scale = None if _has_sizes(t) else self.factor
        exact = Positions.of(attributes["coordinate_transformation_mode"], old, new, scale)
        exact = exact.rounded(attributes["nearest_mode"], self.shrinks)
        operands = t.counter(exact.first, new, exact.step), t.counter(exact.divisor), self._size(x)
        sources = t.loop(lambda place, divisor, old: _clamped(place / divisor, old), *operands)
        return self._looked_up(x, lookup, sources)

    def linear(self, x: Value) -> Value:
        def blend(table: Expr, place: Expr, old: Expr) -> Expr:
            below = place.astype(I32).astype(I64)
            share, above = place - below.astype(F32), e.minimum(below + 1, old - 1)
            first, second = (lookup(table, index).astype(F32) for index in (below, above))
            return first * (1 - share) + second * share

        places = self.t.loop(
            lambda x, old: _clamped(x, old.astype(F32)), self._places(x), self._size(x)
        )
        return self._looked_up(x, blend, places, self._size(x))

    def filtered(self, x: Value) -> Value:
        """A sum over an axis of taps, with tables of their indices and weights."""
        t, attributes = self.t, self.t.source.attributes
        mode, antialias = attributes["mode"], attributes.get("antialias")
        shrink = min(self.factor or 0, 1) if antialias else 1
        if shrink * _MAX_TAPS < 2 * filter_radius(mode):
            raise Unsupported("its filter is wide, or depends on the sizes")
        radius, new = filter_radius(mode, shrink), t.shape[self.index]

        def source(place: Expr, offset: Expr, old: Expr) -> Expr:
            return _clamped(e.floor(place).astype(I64) + offset, old)

        def weight(place: Expr, offset: Expr, old: Expr) -> Expr:
            distance = abs(offset.astype(F32) - (place - e.floor(place))) * shrink
            y = filter_weight(distance, mode, attributes["cubic_coeff_a"])
            if attributes["exclude_outside"]:
                index = e.floor(place).astype(I64) + offset
                y = e.where((index >= 0) & (index < old), y, 0)
            return y / reduce_sum(y) if attributes["exclude_outside"] or antialias else y

        offsets = t.along(t.counter(1 - radius, 2 * radius), 0, 2)
        operands, inner = (self._places(x), offsets, self._size(x)), [1] * (x.rank - self.index - 1)
        indices, weights = (
            t.reshape(
                t.loop(table, *operands, shape=(2 * radius, new), axes=axes),
                (2 * radius, new, *inner),
            )
            for table, axes in ((source, ()), (weight, (0,)))
        )
        before, after = x.shape[: self.index], x.shape[self.index + 1 :]
        y = t.loop(
            lambda table, index, weight: reduce_sum(lookup(table, index).astype(F32) * weight),
            t.table(x, self.index, (*before, 1, 1, *after)),
            indices,
            weights,
            shape=(*before, 2 * radius, new, *after),
            axes=[self.index],
            reduces=True,
        )
        return t.reshape(y, (*before, new, *after))

    def _size(self, x: Value) -> Value:
        return self.t.counter(x.shape[self.index])

    def _places(self, x: Value) -> Value:
        """Where each output lies in the input."""
        t, mode = self.t, self.t.source.attributes["coordinate_transformation_mode"]

        def source(position: Expr, old: Expr, new: Expr) -> Expr:
            position, old, new = (count.astype(F32) for count in (position, old, new))
            scale = new / old if self.factor is None else e.constant(self.factor, F32)
            return source_coordinates(mode, position, old, new, scale)

        new = t.shape[self.index]
        return t.loop(source, t.counter(0, new), self._size(x), t.counter(new))

    def _looked_up(
        self, x: Value, function: Callable[..., Expr], line: Value, *others: Value
    ) -> Value:
        t, shape = self.t, with_dim(x.shape, self.index, self.t.shape[self.index])
        table = t.table(x, self.index, with_dim(x.shape, self.index, 1))
        return t.loop(function, table, t.along(line, self.index, x.rank), *others, shape=shape)


def _clamped(place: Expr, size: Expr) -> Expr:
    return e.minimum(e.maximum(place, 0), size - 1)

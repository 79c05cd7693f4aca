"""The loop nest for element-wise work and reductions: copies, activations, softmax, norms."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from ort_core.provider import Expr
from ort_core.provider.expr import INPUT, walk
from ort_core.provider.loops import COUNT, LOOKUP, REDUCTIONS
from ort_cpu.codegen import primitives
from ort_cpu.codegen.function import Function, ceil_div, dot, is_zero, unravel
from ort_cpu.codegen.primitives import emit_expr
from ort_cpu.codegen.values import Index, Ptr, Val
from ort_cpu.kernels.accumulator import accumulator
from ort_cpu.kernels.base import CACHE_LINE, Access, NativeKernel, Size
from ort_cpu.kernels.counting import Cursor
from ort_cpu.kernels.split_reduction import Part, Split

_WORTH_KEEPING = 16  # instructions
_ROWS_AHEAD = 24


def kept_between_sweeps(root: Expr) -> Expr | None:
    """A costly argument of a reduction that is needed again, such as softmax's exponentials."""
    order = walk([root])
    uses = [part for expr in order for part in expr.arguments]
    arguments = (expr.arguments[0] for expr in order if expr.primitive in REDUCTIONS)
    costly = (a for a in arguments if uses.count(a) > 1 and primitives.cost(a) >= _WORTH_KEEPING)
    return next(costly, None)


@dataclass(frozen=True)
class Loop(NativeKernel):
    """The axes are `rows`, `reduced` and `columns`, along which vectors run.

    If `reduces_columns`, the columns are reduced too. Otherwise each lane reduces on its own.
    An item takes `row_block` rows and `column_block` columns. Where `streams` is 1, aligned vectors
    are stored past the caches, which spares reading the lines that they overwrite.

    With a `split`, it takes one part of the first reduced axis.
    """

    expr: Expr
    operands: tuple[Access, ...]
    out: Access
    rows: tuple[Size, ...]
    reduced: tuple[Size, ...]
    columns: Size
    reduces_columns: bool
    row_block: Size
    column_block: Size | None
    lanes: int
    streams: Size = 0
    split: Split | None = None

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        number, own = unravel(item, [0, self.split.items]) if self.split else (0, item)
        column_blocks = (
            1 if self.column_block is None else ceil_div(self.columns, self.column_block)
        )
        row_block, column_block = unravel(own, [0, column_blocks])
        start: Index = 0
        first, stop = row_block * self.row_block, self.columns
        if self.column_block is not None:
            start = column_block * self.column_block
            stop = f.min(start + self.column_block, self.columns)
        count = f.min(math.prod(self.rows) - first, self.row_block)
        with Cursor(f, first, self.rows).take(count) as (_, row):
            line = _Line(self, f, [a.at(row) for a in self.operands], self.out.at(row), scratch)
            if self.reduced and not self.reduces_columns:
                for column, mask in self.vectors(f, start, stop):
                    part = Part(f, self.split, number, own, self.lanes) if self.split else None
                    line.compute(_Sweep(self, f, column, mask, part=part))
            else:
                line.compute(_Sweep(self, f, start, stop=stop))
        if not is_zero(self.streams) and f.target.architecture == "x86_64":
            with f.when(f.index(self.streams) > 0):  # nothing else orders such stores
                f.call("llvm.x86.sse.sfence", None)

    def vectors(self, f: Function, start: Index, stop: Index) -> Iterator[tuple[Index, Val | None]]:
        is_whole = isinstance(self.columns, int) and self.columns % self.lanes == 0
        return f.vectors(start, stop, self.lanes, tail=not is_whole)


@dataclass(frozen=True)
class _Place:
    coordinates: Sequence[Index]  # along the reduced axes
    column: Index
    mask: Val | None
    offset: Index = 0  # in the scratch memory


@dataclass(frozen=True)
class _Sweep:
    """The places of one line: along the reduced axes and, given a `stop`, along the columns."""

    loop: Loop
    f: Function
    start: Index
    mask: Val | None = None
    stop: Index | None = None
    part: Part | None = None

    @property
    def has_columns(self) -> bool:
        return self.stop is not None

    @property
    def length(self) -> Size:
        """How many places there are."""
        vectors = ceil_div(self.loop.columns, self.loop.lanes) if self.has_columns else 1
        return math.prod(self.loop.reduced) * vectors

    @property
    def origin(self) -> _Place:
        return _Place([0] * len(self.loop.reduced), self.start, self.mask)

    def __iter__(self) -> Iterator[_Place]:
        loop = self.loop
        width = ceil_div(loop.columns, loop.lanes) * loop.lanes if self.has_columns else loop.lanes
        strides = [math.prod(loop.reduced[axis + 1 :]) * width for axis in range(len(loop.reduced))]
        with (self.part or self.f).loops(loop.reduced) as coordinates:
            offset = dot(coordinates, strides)
            if self.stop is None:
                yield _Place(coordinates, self.start, self.mask, offset)
            else:
                for column, mask in loop.vectors(self.f, self.start, self.stop):
                    yield _Place(coordinates, column, mask, offset + column)

    def is_fixed(self, access: Access) -> bool:
        return all(map(is_zero, access.strides[: None if self.has_columns else -1]))


@dataclass(frozen=True)
class _Line:
    """All that one set of reductions covers. It is swept once for each stage of them."""

    loop: Loop
    f: Function
    operands: Sequence[Access]
    out: Access
    scratch: Ptr

    def compute(self, sweep: _Sweep) -> None:
        f, loop, root = self.f, self.loop, self.loop.expr
        sizes = [*loop.reduced, *[loop.columns] * loop.reduces_columns]
        known = {COUNT: f.index(math.prod(sizes))}
        fixed, kept, is_kept = self._fixed(sweep), kept_between_sweeps(root), False

        def evaluate(exprs: Sequence[Expr], place: _Place) -> list[Val]:
            values = dict(known)
            if not sweep.has_columns and loop.reduced:
                self._prefetch(place)
            if kept is not None and is_kept:
                values[kept] = (self.scratch.cast(kept.dtype) + place.offset).load(loop.lanes)
            results = [self._emit(expr, values, place) for expr in exprs]
            if kept in values and kept not in known and kept is not None and not is_kept:
                (self.scratch.cast(kept.dtype) + place.offset).store(
                    values[kept].spread(loop.lanes)
                )
            return results

        def reduced(stage: Sequence[Expr]) -> list[Val]:
            partials = [accumulator(f, reduction, loop.lanes, sweep.length) for reduction in stage]
            for place in sweep:
                terms = evaluate([reduction.arguments[0] for reduction in stage], place)
                for partial, value in zip(partials, terms, strict=True):
                    partial.add(value, place.mask)
            return [p.across_lanes() if loop.reduces_columns else p.by_lane() for p in partials]

        while True:
            pending = walk([root], known)
            waiting = {e for e in pending if e.primitive in REDUCTIONS}
            ready = [e for e in pending if waiting.isdisjoint(walk(e.arguments, known))]
            for expr in ready:
                if expr in fixed and expr not in waiting:
                    self._emit(expr, known, sweep.origin)
            if not (stage := [expr for expr in ready if expr in waiting]):
                break
            results = sweep.part.reduced(stage, reduced) if sweep.part else reduced(stage)
            is_kept = is_kept or kept in walk([r.arguments[0] for r in stage], known)
            known.update(zip(stage, results, strict=True))

        with f.when(sweep.part.has_results) if sweep.part else nullcontext():
            if not (sizes and sweep.is_fixed(self.out)):
                for place in sweep:
                    self._store(evaluate([root], place)[0], place)
            elif loop.reduces_columns:
                self.out.pointer.store(known[root])
            else:
                self._store(known[root], sweep.origin)

    def _prefetch(self, place: _Place) -> None:
        """The hardware does not follow a walk down the columns of long rows."""
        *outer, row = place.coordinates
        for access in (*self.operands, self.out):
            *_, down, across = access.strides
            if access.pointer and not is_zero(down) and isinstance(across, int) and across == 1:
                start = access.at([*outer, row + _ROWS_AHEAD, place.column]).pointer
                for offset in range(0, self.loop.lanes, CACHE_LINE // start.dtype.itemsize):
                    (start + offset).prefetch()

    def _fixed(self, sweep: _Sweep) -> set[Expr]:
        """What stays the same along the sweep, and is computed before it."""
        fixed: set[Expr] = set()
        for expr in walk([self.loop.expr]):
            is_loaded = expr.primitive in (INPUT, LOOKUP)
            if expr.primitive in REDUCTIONS or (
                fixed.issuperset(expr.arguments)
                and (not is_loaded or sweep.is_fixed(self.operands[expr.payload]))
            ):
                fixed.add(expr)
        return fixed

    def _emit(self, expr: Expr, known: dict[Expr, Val], place: _Place) -> Val:
        def load(number: int, index: Val | None) -> Val:
            operand = self.operands[number].at(place.coordinates)
            return operand.load(self.f, place.column, self.loop.lanes, place.mask, index)

        return emit_expr(self.f, expr, known, load)

    def _store(self, value: Val, place: _Place) -> None:
        f, out, lanes = self.f, self.out.at(place.coordinates), self.loop.lanes
        if is_zero(self.loop.streams) or place.mask is not None:
            out.store(f, place.column, value, lanes, place.mask)
            return
        target, vector = out.pointer + place.column, value.spread(lanes)
        alignment = min(lanes * vector.dtype.itemsize, CACHE_LINE)
        is_streamed = (target.address() & (alignment - 1)) < f.index(self.loop.streams)
        with f.when(is_streamed):
            f.line(f"store {vector}, {target}, align {alignment}, !nontemporal !{{i32 1}}")
        with f.when(~is_streamed):
            target.store(vector)

"""Windows that slide over each channel on its own: pooling and depthwise convolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ort_core.provider import Expr
from ort_core.provider.loops import identity
from ort_cpu.codegen import primitives
from ort_cpu.codegen.function import Function, ceil_div, dot, unravel
from ort_cpu.codegen.values import Index, Ptr, Val
from ort_cpu.kernels.base import Access, Epilogue, NativeKernel, Pointer, Size

_UNROLLED_COST = 16


@dataclass(frozen=True)
class Stencil(NativeKernel):
    """The input is padded and dense along channels. An item is `column_block` outputs of a row.

    `x` has strides for the `outer` axes of the output, then for one input column. `taps` and
    `tap_strides` describe the window without its last axis, which is `span` taps long.
    `weights`, if any, are laid out by vector of channels, tap and lane.
    """

    reduction: Expr
    x: Access
    weights: Pointer
    epilogue: Epilogue
    outer: tuple[Size, ...]
    columns: Size
    channels: Size
    taps: tuple[int, ...]
    tap_strides: tuple[Size, ...]
    span: int
    stride: int
    dilation: int
    column_block: Size
    together: int  # outputs that share their loads
    prefetches: Size

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        *outer, block = unravel(item, [*self.outer, ceil_div(self.columns, self.column_block)])
        x, epilogue = self.x.at(outer), self.epilogue.at(outer)
        first = block * self.column_block
        last = f.min(first + self.column_block, self.columns)
        results = f.array(self.together * f.lanes, self.reduction.dtype)
        has_tail = not isinstance(self.channels, int) or self.channels % f.lanes
        is_wide = f.index(self.columns) >= self.together
        is_light = primitives.cost(self.epilogue.expr) <= _UNROLLED_COST
        with (
            f.loop(first, last, self.together) as left,
            f.loop(0, self.channels, f.lanes) as channel,
        ):
            mask = f.first_lanes(self.channels - channel, f.lanes) if has_tail else None
            # The last outputs of a row overlap those before, and only the new ones are stored.
            start = f.min(left, self.columns - self.together)
            count = f.min(last - left, self.together)
            with f.when(self.prefetches > 0):
                self._prefetch(f, x, epilogue, left + 2 * self.together, channel)
            with f.when(is_wide):
                self._slide(f, x, start, self.together, channel, mask, results)
            with f.when(~is_wide), f.loop(count) as column:
                self._slide(f, x, left + column, 1, channel, mask, results + column * f.lanes)
            fresh = results + f.select(is_wide, f.index(left - start), 0) * f.lanes
            with f.when(is_whole := f.index(count).equals(self.together) & is_light):
                for column in range(self.together if is_light else 0):
                    result = (results + column * f.lanes).load(f.lanes)
                    epilogue.at([left + column]).store(f, channel, result, mask)
            with f.when(~is_whole), f.loop(count) as column:
                result = (fresh + column * f.lanes).load(f.lanes)
                epilogue.at([left + column]).store(f, channel, result, mask)

    def _prefetch(
        self, f: Function, x: Access, epilogue: Epilogue, left: Index, channel: Index
    ) -> None:
        """Of the window's rows only the last is new, and the hardware does not fetch it in time."""
        bottom = dot([size - 1 for size in self.taps], self.tap_strides) + channel
        start = x.at([left * self.stride]).pointer + bottom
        for column in range(self.together * self.stride):
            (start + column * x.strides[0]).prefetch()
        for column in range(self.together):
            epilogue.at([left + column]).prefetch(channel, f.lanes, epilogue.streams())

    def _slide(
        self,
        f: Function,
        x: Access,
        left: Index,
        count: int,
        channel: Index,
        mask: Val | None,
        results: Ptr,
    ) -> None:
        dtype = self.reduction.dtype
        start = f.constant(identity(self.reduction), dtype, f.lanes)
        totals = [f.variable(start) for _ in range(count)]
        corner = x.at([left * self.stride]).pointer + channel
        unrolled = self.span if self.span <= 9 else 1
        with f.loops(self.taps) as tap, f.loop(0, self.span, unrolled) as along:
            row = corner + (dot(tap, self.tap_strides) + along * self.dilation * x.strides[0])
            weights = self._weights(f, channel, tap, along, unrolled)
            uses: dict[int, list[tuple[int, int]]] = {}
            for output in range(count):
                for step in range(unrolled):
                    column = output * self.stride + step * self.dilation
                    uses.setdefault(column, []).append((output, step))
            for column, users in sorted(uses.items()):
                value = (row + column * x.strides[0]).load(f.lanes, mask).to(dtype)
                for output, step in users:
                    so_far = totals[output].get()
                    if weights:
                        totals[output].set(f.fma(value, weights[step], so_far))
                    else:
                        totals[output].set(primitives.combine(self.reduction, so_far, value))
        for output, total in enumerate(totals):
            (results + output * f.lanes).store(total.get())

    def _weights(
        self, f: Function, channel: Index, tap: Sequence[Index], along: Index, count: int
    ) -> list[Val]:
        if self.weights is None:
            return []
        sizes = (*self.taps, self.span)
        number = dot([*tap, along], [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))])
        start = self.weights + (channel * math.prod(sizes) + number * f.lanes)
        return [(start + step * f.lanes).load(f.lanes) for step in range(count)]

"""Ops that write elements to the places that indices give."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ort_core.provider import Expr, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.elementwise import remainder
from ort_core.provider.loops import LoopOp, Translator, flat_indices, index_length, require_known
from ort_core.provider.shapes import Dim, min_dim, normal_axis, product, with_dim
from ort_cpu.codegen.function import Function, ceil_div, unravel
from ort_cpu.codegen.primitives import emit_expr
from ort_cpu.codegen.values import U8, Index, Ptr, Val
from ort_cpu.families.table import translations
from ort_cpu.kernels.base import Access, NativeKernel, Pointer, RuntimeArg, Size, Work
from ort_cpu.lowering.builder import RegionBuilder, lowering
from ort_cpu.lowering.loops import add_copy, in_memory
from ort_cpu.lowering.views import View
from ort_cpu.runtime.layout import BAD_INDEX

_MERGES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "none": lambda _, update: update,
    "add": e.add,
    "mul": e.multiply,
    "max": e.maximum,
    "min": e.minimum,
}
_SCATTERED_COLUMNS = 128
_COPIED_BYTES = 1 << 15


@dataclass(frozen=True)
class ScatterOp(LoopOp):
    """`data`, merged with the `updates` at the `indices` along `axis`."""

    axis: int
    merge: Expr
    wraps: bool


def _scattered(
    t: Translator,
    data: Value,
    indices: Value,
    updates: Value,
    axis: int,
    reduction: str = "none",
    wraps: bool = True,
) -> Value:
    if reduction not in _MERGES or indices.dtype.kind != "i" or updates.dtype != data.dtype:
        raise Unsupported(f"its reduction is {reduction}, or its types do not fit")
    merge = _MERGES[reduction](e.variable(0, data.dtype), e.variable(1, data.dtype))
    if not t.capabilities.takes(merge) or not data.rank == indices.rank == updates.rank:
        raise Unsupported(f"it merges {data.dtype}, or its ranks differ")
    for other, size in enumerate(updates.shape):
        if other != axis:
            t.require(data.shape[other], size, "the updates are larger than the data")
    inputs = [data, indices, updates]
    return t.emit(ScatterOp(axis=axis, merge=merge, wraps=wraps), inputs, data.dtype, data.shape)


@translations.register("ScatterElements")
def scatter_elements(
    t: Translator,
    data: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int,
    reduction: str = "none",
) -> Value:
    return _scattered(t, data, indices, updates, normal_axis(axis, data.rank), reduction)


@translations.register("ScatterND")
def scatter_nd(
    t: Translator, data: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    parts, count = index_length(indices), product(indices.shape[:-1])
    sizes, row = data.shape[:parts], product(data.shape[parts:])
    flat = t.reshape(flat_indices(t, indices, sizes), (count, 1))
    rows, new = t.reshape(data, (product(sizes), row)), t.reshape(updates, (count, row))
    return t.reshape(_scattered(t, rows, flat, new, 0, reduction), t.shape)


@translations.register("TensorScatter")
def tensor_scatter(
    t: Translator, cache: Value, update: Value, starts: Value | None = None, *, mode: str, axis: int
) -> Value:
    if not (axis := normal_axis(axis, cache.rank)) or update.rank != cache.rank:
        raise Unsupported("it writes along the batch, or its ranks differ")
    t.require_shape(update, with_dim(cache.shape, axis, update.shape[axis]))
    if starts is not None:
        t.require_shape(starts, cache.shape[:1])

    def place(step: Expr, size: Expr, start: Expr | None) -> Expr:
        index = step if start is None else start + step
        return remainder(index, size) if mode == "circular" else index

    steps = t.along(t.counter(0, update.shape[axis]), axis, cache.rank)
    shape = (update.shape[0], *[1] * (axis - 1), update.shape[axis], *[1] * (cache.rank - axis - 1))
    first = starts and t.along(starts, 0, cache.rank)
    indices = t.loop(place, steps, t.counter(cache.shape[axis]), first, shape=shape)
    return _scattered(t, cache, indices, update, axis, wraps=False)


@translations.register("MaxUnpool")
def max_unpool(t: Translator, x: Value, indices: Value, *shape: Value) -> Value:
    require_known(*shape)
    t.require_shape(indices, x.shape)
    zeros, line = t.expand(t.constant(0, x.dtype), (product(t.shape),)), (product(x.shape),)
    y = _scattered(t, zeros, t.reshape(indices, line), t.reshape(x, line), 0, wraps=False)
    return t.reshape(y, t.shape)


@lowering(ScatterOp)
def scatter(
    region: RegionBuilder, op: ScatterOp, data: Value, indices: Value, updates: Value
) -> View:
    """As ScatterElements, but that the indices broadcast to the updates."""
    out, shape = region.output(), updates.shape
    if region.may_overwrite(data):
        size = product(data.shape) * data.dtype.itemsize
        shares = min_dim(ceil_div(size, _COPIED_BYTES), 4 * region.threads)
        copy = CopyUnlessSame(
            region.view(data).address, out.address, RuntimeArg(size), RuntimeArg(shares)
        )
        region.add(Work(copy, shares, size // 16))
    else:
        add_copy(region, region.view(data), out)
    views = [in_memory(region, indices).broadcast(shape), in_memory(region, updates), out]
    outer = [number for number in range(len(shape)) if number != op.axis]
    columns: Dim = 1
    steps: list[Dim] = [0] * len(views)
    if op.axis != len(shape) - 1:
        columns, steps = shape[outer.pop()], [view.strides[-1] for view in views]
    lanes = region.target.lanes if steps == [0, 1, 1] and columns != 1 else 0
    index_access, update_access, out_access = (
        view.access([*(RuntimeArg(view.strides[number]) for number in (*outer, op.axis)), step])
        for view, step in zip(views, steps, strict=True)
    )
    kernel = Scatter(
        op.merge,
        index_access,
        update_access,
        out_access,
        outer=tuple(RuntimeArg(shape[number]) for number in outer),
        count=RuntimeArg(shape[op.axis]),
        size=RuntimeArg(data.shape[op.axis]),
        columns=columns,
        column_block=_SCATTERED_COLUMNS,
        lanes=lanes,
        wraps=op.wraps,
    )
    items = product(shape[number] for number in outer) * ceil_div(columns, _SCATTERED_COLUMNS)
    failure = "an index is out of range for an axis of size {}"
    region.add(
        Work(kernel, items, 3 * product(shape) // max(lanes, 1)), failure, data.shape[op.axis]
    )
    return out


@dataclass(frozen=True)
class CopyUnlessSame(NativeKernel):
    """An item is a share of `size` bytes."""

    source: Pointer
    target: Pointer
    size: Size
    shares: Size

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        source, target, lanes = self.source.cast(U8), self.target.cast(U8), 4 * f.lanes
        share = ceil_div(self.size, self.shares * lanes) * lanes
        with f.when(~source.address().equals(target.address()) & (item * share < self.size)):
            for start, mask in f.vectors(item * share, f.min((item + 1) * share, self.size), lanes):
                (target + start).store((source + start).load(lanes, mask), mask)


@dataclass(frozen=True)
class Scatter(NativeKernel):
    """The accesses have strides for the `outer` axes, the indexed axis and the columns.

    An item takes a block of columns through all `count` updates in order, so repeated indices give
    the same result on any number of threads. `merge` takes the old element and the update.
    With `lanes`, all columns have the same index and are adjacent in memory.
    """

    merge: Expr
    indices: Access
    updates: Access
    out: Access
    outer: tuple[Size, ...]
    count: Size
    size: Size
    columns: Size
    column_block: int
    lanes: int
    wraps: bool  # whether a negative index counts from the end

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        *outer, block = unravel(item, [*self.outer, ceil_div(self.columns, self.column_block)])
        indices, updates, out = (a.at(outer) for a in (self.indices, self.updates, self.out))
        start = block * self.column_block
        stop = f.min(start + self.column_block, self.columns)

        def write(position: Index, column: Index, mask: Val | None) -> None:
            index = f.index(indices.at([position, column]).pointer.load())
            index = f.select(index < 0, index + self.size, index) if self.wraps else index
            with f.when((index < 0) | (index >= self.size)):
                f.leave(BAD_INDEX)
            places = out.at([index, column]).pointer, updates.at([position, column]).pointer
            merged = emit_expr(f, self.merge, {}, lambda n, _: places[n].load(self.lanes, mask))
            places[0].store(merged, mask)

        with f.loop(self.count) as position:
            if self.lanes:
                for column, mask in f.vectors(start, stop, self.lanes):
                    write(position, column, mask)
            else:
                with f.loop(start, stop) as column:
                    write(position, column, None)

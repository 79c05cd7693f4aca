"""TopK."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ort_core.provider import Unsupported, Value
from ort_core.provider.loops import LoopOp, Translator, gather_elements, require_known
from ort_core.provider.shapes import min_dim, normal_axis, product
from ort_cpu.codegen.function import Function, unravel
from ort_cpu.codegen.values import I32, I64, Ptr, Val
from ort_cpu.families.ranking.heaps import (
    MAX_LENGTH,
    Sink,
    each_above,
    heap_entry,
    heapify,
    pop,
    position_of,
    ranking_key,
)
from ort_cpu.families.table import translations
from ort_cpu.kernels.base import Access, NativeKernel, RuntimeArg, Size, Work
from ort_cpu.lowering.builder import RegionBuilder, lowering
from ort_cpu.lowering.loops import dense_along
from ort_cpu.lowering.views import View


@dataclass(frozen=True)
class TopPositionsOp(LoopOp):
    """The positions of the largest of `keys` along `axis`, the largest first."""

    axis: int


@translations.register("TopK", since=10)
def top_k(t: Translator, x: Value, k: Value, *, axis: int, largest: int = 1) -> list[Value]:
    require_known(k)
    if x.dtype.itemsize > 4 or x.dtype == np.uint32:
        raise Unsupported(f"it ranks {x.dtype}")
    axis = normal_axis(axis, x.rank)
    t.require(MAX_LENGTH, x.shape[axis], "the axis is too long")
    t.require(t.shape[axis], 0, "k is negative")
    keys = t.loop(lambda x: ranking_key(x, bool(largest)), x)
    positions = t.emit(TopPositionsOp(axis), [keys], I64, t.shape)
    return [gather_elements(t, x, positions, axis=axis), positions]


@lowering(TopPositionsOp)
def top_positions(region: RegionBuilder, op: TopPositionsOp, keys: Value) -> View:
    source, out = dense_along(region, region.view(keys), op.axis), region.output()
    outer = [number for number in range(keys.rank) if number != op.axis]
    length, count = keys.shape[op.axis], out.shape[op.axis]
    reads, writes = (
        view.access([RuntimeArg(view.strides[number]) for number in (*outer, op.axis)])
        for view in (source, out)
    )
    sizes = [keys.shape[number] for number in outer]
    kernel = TopPositions(
        reads, writes, tuple(map(RuntimeArg, sizes)), RuntimeArg(length), RuntimeArg(count)
    )
    lines = product(sizes) * min_dim(count, 1)
    region.add(Work(kernel, lines, lines * (length // 4 + 50 * count), 8 * count))
    return out


@dataclass(frozen=True)
class TopPositions(NativeKernel):
    """The positions of a line's `count` greatest keys, in order. An item is a line."""

    keys: Access
    out: Access
    outer: tuple[Size, ...]
    length: Size
    count: Size

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        outer, heap, count = unravel(item, self.outer), scratch.cast(I64), f.index(self.count)
        keys, out = self.keys.at(outer).pointer, self.out.at(outer)
        with f.loop(count) as position:
            (heap + position).store(heap_entry((keys + position).load(), position))
        heapify(f, heap, count)

        def offer(position: Val) -> None:
            with f.when((entry := heap_entry((keys + position).load(), position)) > heap.load()):
                f.run(Sink(), heap, count, 0, entry)

        each_above(f, keys, count, self.length, lambda: (heap.load() >> 32).to(I32), offer)
        with f.loop(count) as taken:
            least = pop(f, heap, count - taken)
            out.at([count - 1 - taken]).pointer.store(position_of(least))

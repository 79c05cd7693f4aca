"""Planning what runs along a sequence: caches, running sums and recurrent cells."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Array, Value
from ort_core.provider.shapes import ceil_div, max_dim, min_dim, product
from ort_cpu.kernels.base import Late, Work
from ort_cpu.kernels.cache import ITEM_TOKENS, ExtendCache
from ort_cpu.kernels.recurrent import Recurrence, Stage
from ort_cpu.kernels.scan import RunningSum
from ort_cpu.kernels.tile import Tile, most_rows
from ort_cpu.lowering.builder import RegionBuilder, lowerings
from ort_cpu.lowering.loops import dense_along
from ort_cpu.lowering.packing import pack_panels
from ort_cpu.lowering.views import View
from ort_cpu.translation.translator import NATIVE


@lowerings.register("ExtendCache", domain=NATIVE)
def extend_cache(region: RegionBuilder, past: Value, new: Value, ends: Value) -> View:
    old, added, lengths = (
        dense_along(region, region.view(value), -1) for value in (past, new, ends)
    )
    out = region.output()
    batch, heads, capacity, depth = out.shape
    assert isinstance(depth, int)
    kernel = ExtendCache(
        old.access(old.strides),
        added.access(added.strides),
        lengths.access(lengths.strides),
        out.access(out.strides),
        heads,
        past.shape[2],
        new.shape[2],
        capacity,
        depth,
    )
    work = Work(kernel, batch * heads * ceil_div(capacity, ITEM_TOKENS), product(out.shape) // 3)
    failure = "seqlens_k is out of range for {} past tokens, {} new ones and a total length of {}"
    region.add(work, failure, past.shape[2], new.shape[2], capacity)
    return out


@lowerings.register("RunningSum", domain=NATIVE)
def running_sum(
    region: RegionBuilder, x: Value, *, axis: int, exclusive: bool, multiplies: bool = False
) -> View:
    source = region.view(x)
    out = region.output(source.order)
    *outer, last = [n for n in source.order if n != axis and x.shape[n] != 1] or [axis]
    is_across = last != axis and out.strides[last] == 1
    outer += [last] * (last != axis and not is_across)
    columns, lanes = (x.shape[last], region.target.lanes) if is_across else (1, 1)
    reads, writes = (
        view.access(
            [
                *(Late(view.strides[n]) for n in (*outer, axis)),
                view.strides[last] if is_across else 1,
            ]
        )
        for view in (source, out)
    )
    sizes = [x.shape[number] for number in outer]
    kernel = RunningSum(
        reads,
        writes,
        tuple(map(Late, sizes)),
        Late(x.shape[axis]),
        columns,
        lanes,
        exclusive,
        multiplies,
    )
    items = product(sizes) * ceil_div(columns, lanes)
    region.add(Work(kernel, items, 3 * items * x.shape[axis]))
    return out


@lowerings.register("Recurrence", domain=NATIVE)
def recurrence(
    region: RegionBuilder,
    gates: Value,
    hidden: Value,
    memory: Value,
    *,
    stages: tuple[Stage, ...],
    weights: Array,
    first_reversed: int,
) -> View:
    (times, batch, *_), (directions, _, units), lanes = (
        gates.shape,
        weights.shape,
        region.target.lanes,
    )
    by_gate, packed = weights.reshape(directions, -1, units, units), []
    for stage in stages:
        own, by_gate = np.split(by_gate, [stage.gates], axis=1)
        padded = np.pad(own, [(0, 0), (0, 0), (0, -units % lanes), (0, 0)])
        by_vector = padded.reshape(directions, stage.gates, -1, lanes, units).transpose(
            0, 4, 2, 1, 3
        )
        matrices = by_vector.reshape(directions, units, -1)
        packed.append(
            region.weights(pack_panels(region.store, Tile(1, stage.gates), lanes, matrices))
        )
    x = dense_along(region, region.view(gates), -1).transposed((2, 0, 1, 3, 4))
    first_hidden, first_memory = (
        dense_along(region, region.view(state), -1).broadcast((directions, batch, units))
        for state in (hidden, memory)
    )
    out = region.output((0, 2, 1, 3))
    row_block = max_dim(
        min_dim(
            ceil_div(batch * directions, region.threads), most_rows(region.target, stages[0].gates)
        ),
        1,
    )
    kernel = Recurrence(
        stages,
        tuple(panels.access(panels.strides) for panels in packed),
        x.access(x.strides),
        first_hidden.access(first_hidden.strides),
        first_memory.access(first_memory.strides),
        out.access(out.transposed((1, 0, 2, 3)).strides),
        times,
        batch,
        units,
        row_block,
        first_reversed,
    )
    cycles = times * (batch + 2) * (weights.size // (2 * lanes))
    region.add(Work(kernel, directions * ceil_div(batch, row_block), cycles))
    return out

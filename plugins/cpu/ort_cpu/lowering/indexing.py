"""Planning the kernels in which data decides where to read or write."""

from __future__ import annotations

from collections.abc import Callable

from ort_core.provider import Expr, Value
from ort_core.provider.shapes import Dim, ceil_div, min_dim, product
from ort_cpu.kernels.base import Access, Late, Work
from ort_cpu.kernels.regions import MAX_BIN, RegionPool
from ort_cpu.kernels.scatter import Scatter
from ort_cpu.kernels.selection import BOX_FIELDS, Suppression, TopPositions
from ort_cpu.lowering.builder import RegionBuilder, lowerings
from ort_cpu.lowering.loops import add_copy, contiguous, copied, dense_along
from ort_cpu.lowering.views import View
from ort_cpu.translation.translator import NATIVE

_SCATTERED_COLUMNS = 128


def _stored(region: RegionBuilder, value: Value) -> View:
    view = region.view(value)
    return view if view.buffer else copied(region, view)


def _access(view: View) -> Access:
    return view.access(view.strides)


@lowerings.register("Scatter", domain=NATIVE)
def scatter(
    region: RegionBuilder,
    data: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int,
    merge: Expr,
    wraps: bool,
) -> View:
    """As ScatterElements, but that the indices broadcast to the updates."""
    out, shape = region.output(), updates.shape
    add_copy(region, region.view(data), out)
    views = [_stored(region, indices).broadcast(shape), _stored(region, updates), out]
    outer = [number for number in range(len(shape)) if number != axis]
    columns: Dim = 1
    steps: list[Dim] = [0] * len(views)
    if axis != len(shape) - 1:
        columns, steps = shape[outer.pop()], [view.strides[-1] for view in views]
    lanes = region.target.lanes if steps == [0, 1, 1] and columns != 1 else 0
    index_access, update_access, out_access = (
        view.access([*(Late(view.strides[number]) for number in (*outer, axis)), step])
        for view, step in zip(views, steps, strict=True)
    )
    kernel = Scatter(
        merge,
        index_access,
        update_access,
        out_access,
        outer=tuple(Late(shape[number]) for number in outer),
        count=Late(shape[axis]),
        size=Late(data.shape[axis]),
        columns=columns,
        column_block=_SCATTERED_COLUMNS,
        lanes=lanes,
        wraps=wraps,
    )
    items = product(shape[number] for number in outer) * ceil_div(columns, _SCATTERED_COLUMNS)
    failure = "an index is out of range for an axis of size {}"
    region.add(Work(kernel, items, 3 * product(shape) // max(lanes, 1)), failure, data.shape[axis])
    return out


@lowerings.register("TopPositions", domain=NATIVE)
def top_positions(region: RegionBuilder, keys: Value, *, axis: int) -> View:
    source, out = dense_along(region, region.view(keys), axis), region.output()
    outer = [number for number in range(keys.rank) if number != axis]
    length, count = keys.shape[axis], out.shape[axis]
    reads, writes = (
        view.access([Late(view.strides[number]) for number in (*outer, axis)])
        for view in (source, out)
    )
    sizes = [keys.shape[number] for number in outer]
    kernel = TopPositions(reads, writes, tuple(map(Late, sizes)), Late(length), Late(count))
    lines = product(sizes) * min_dim(count, 1)
    region.add(Work(kernel, lines, lines * (length // 4 + 50 * count), 8 * count))
    return out


@lowerings.register("Suppression", domain=NATIVE)
def suppression(
    region: RegionBuilder, boxes: Value, keys: Value, *thresholds: Value, is_centred: bool
) -> View:
    out, (images, classes, length) = region.output(), keys.shape
    limit, overlap = (_access(contiguous(region, region.view(value))) for value in thresholds)
    kernel = Suppression(
        _access(_stored(region, boxes)),
        _access(dense_along(region, region.view(keys), -1)),
        limit,
        overlap,
        _access(out),
        classes,
        length,
        out.shape[2],
        is_centred,
    )
    scratch = 8 * length + 4 * BOX_FIELDS * out.shape[2]
    region.add(Work(kernel, images * classes, 10 * product(keys.shape), scratch))
    return out


@lowerings.register("RegionPool", domain=NATIVE)
def region_pool(
    region: RegionBuilder,
    x: Value,
    corners: Value,
    images: Value,
    *,
    kind: Callable[..., RegionPool],
) -> View:
    order, lanes = (0, 2, 3, 1), region.target.lanes
    pixels = dense_along(region, region.view(x).transposed(order), -1)
    out = region.output(order).transposed(order)
    kernel = kind(
        _access(pixels),
        _access(_stored(region, corners)),
        _access(_stored(region, images)),
        _access(out),
        pixels.shape,
        out.shape[1:3],
        lanes * 4 if x.shape[1] % (lanes * 4) == 0 else lanes,
    )
    cycles = 40 * product(out.shape[:3]) * ceil_div(x.shape[1], lanes)
    failure = f"a region is in none of the {{}} images, or its bins are over {MAX_BIN} pixels wide"
    region.add(Work(kernel, product(out.shape[:2]), cycles), failure, x.shape[0])
    return region.output()

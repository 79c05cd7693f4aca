"""Views, and the two ops that copy: Concat and Pad."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ort_core.provider import Node, Value
from ort_core.provider.shapes import Dim, Shape, ceil_div, max_dim, product
from ort_cpu.kernels.base import Late, Work
from ort_cpu.kernels.border import Border
from ort_cpu.lowering.builder import RegionBuilder, lowering, placers
from ort_cpu.lowering.loops import add_copy, contiguous, copied, dense_along
from ort_cpu.lowering.views import Buffer, View, typical


@lowering("Reshape")
def reshape(region: RegionBuilder, x: Value) -> View:
    source, shape = region.view(x), region.node.output.shape
    if view := source.reshaped(shape):
        return view
    keeps_order = View.dense(Buffer(0), x.dtype, x.shape, source.order).reshaped(shape)
    view = copied(region, source, source.order if keeps_order else None).reshaped(shape)
    assert view is not None
    return view


@lowering("Transpose")
def transpose(region: RegionBuilder, x: Value, *, perm: tuple[int, ...]) -> View:
    return region.view(x).transposed(perm)


@lowering("Slice")
def slice_(region: RegionBuilder, x: Value, *, axis: int, start: Dim, step: int) -> View:
    return region.view(x).sliced(axis, start, region.node.output.shape[axis], step)


@lowering("Expand")
def expand(region: RegionBuilder, x: Value) -> View:
    return region.view(x).broadcast(region.node.output.shape)


@lowering("DenseAlong")
def adjacent(region: RegionBuilder, x: Value, *, axis: int) -> View:
    """Chooses the axis along which the loops that read `x` will run their vectors."""
    return dense_along(region, region.view(x), axis)


@lowering("Bytes")
def bytes_(region: RegionBuilder, x: Value) -> View:
    """The same memory, as elements of a narrower type."""
    view, output = contiguous(region, region.view(x)), region.node.output
    assert view.buffer is not None
    offset = view.offset * (x.dtype.itemsize // output.dtype.itemsize)
    return replace(View.dense(view.buffer, output.dtype, output.shape), offset=offset)


@lowering("Counter")
def counter(region: RegionBuilder, *, origin: Dim, strides: Shape) -> View:
    output = region.node.output
    return View(None, output.dtype, output.shape, strides, origin)


@lowering("Table")
def table(region: RegionBuilder, x: Value, *, axis: int) -> View:
    view, shape = region.view(x), region.node.output.shape
    strides = (
        *view.strides[:axis],
        *[view.strides[axis]] * (len(shape) - x.rank + 1),
        *view.strides[axis + 1 :],
    )
    return replace(view, shape=shape, strides=strides, lookup=(view.strides[axis], x.shape[axis]))


def _joined(region: RegionBuilder, node: Node, order: Sequence[int]) -> View:
    wanted = None if region.graph.is_output(node.output) else order
    return region.output(node.attributes.get("order") or wanted, node.output)


def _concat_slice(region: RegionBuilder, node: Node, number: int, order: Sequence[int]) -> View:
    axis, start = node.attributes["axis"], node.attributes["starts"][number]
    return _joined(region, node, order).sliced(axis, start, node.input(number).shape[axis])


def _interior(region: RegionBuilder, node: Node, value: Value, order: Sequence[int]) -> View:
    view = _joined(region, node, order)
    for axis, (before, _) in enumerate(node.attributes["amounts"]):
        view = view.sliced(axis, before, value.shape[axis])
    return view


def _concat_part(region: RegionBuilder, node: Node, value: Value, order: Sequence[int]) -> View:
    return _concat_slice(region, node, node.inputs.index(value), order)


placers.update(Concat=_concat_part, Pad=_interior)


def _fill(region: RegionBuilder, source: View, part: View) -> None:
    if source != part:  # else its producer wrote it there
        add_copy(region, replace(source, shape=part.shape), part)


@lowering("Concat")
def concat(region: RegionBuilder, *inputs: Value) -> View:
    views = list(map(region.view, inputs))
    order = max(views, key=lambda view: typical(product(view.shape))).order
    for number, source in enumerate(views):
        _fill(region, source, _concat_slice(region, region.node, number, order))
    return _joined(region, region.node, order)


@lowering("Pad")
def pad(
    region: RegionBuilder, x: Value, fill: Value, *, amounts: Sequence[tuple[Dim, Dim]]
) -> View:
    source = region.view(x)
    _fill(region, source, _interior(region, region.node, x, source.order))
    out, filler = _joined(region, region.node, source.order), region.view(fill)
    inside = [(before, before + size) for (before, _), size in zip(amounts, x.shape, strict=True)]
    if any(amount != (0, 0) for amount in amounts):
        _add_border(region, contiguous(region, filler), out, inside)
    return out


def _add_border(
    region: RegionBuilder, fill: View, out: View, inside: Sequence[tuple[Dim, Dim]]
) -> None:
    axes = list(out.order)
    length: Dim = 1
    span: tuple[Dim, Dim] = (0, 1)
    while (
        axes
        and span == (0, length)
        and (out.shape[axes[-1]] == 1 or out.strides[axes[-1]] == length)
    ):
        start, stop = inside[axis := axes.pop()]
        span, length = (start * length, stop * length), out.shape[axis] * length
    rows = [out.shape[axis] for axis in axes] or [1]
    ranges = [inside[axis] for axis in axes] or [(0, 1)]
    row_block = max_dim(ceil_div(product(rows), 2 * region.threads), 1)
    kernel = Border(
        fill.address,
        out.access([Late(out.strides[axis]) for axis in axes]),
        tuple(map(Late, rows)),
        Late(length),
        tuple((Late(start), Late(stop)) for start, stop in (*ranges, span)),
        Late(row_block),
    )
    filled = product(out.shape) - product(stop - start for start, stop in inside)
    region.add(Work(kernel, ceil_div(product(rows), row_block), filled + 50 * product(rows)))

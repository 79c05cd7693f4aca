"""Views, and the two ops that copy: Concatenate and PadConstant."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ort_core.provider import Node, Value
from ort_core.provider.loops import (
    BroadcastView,
    Concatenate,
    DenseAlong,
    Instruction,
    Iota,
    PadConstant,
    PermuteView,
    ReshapeView,
    SliceView,
    SplitElements,
    TableView,
    ViewOp,
    is_a,
    typical,
)
from ort_core.provider.shapes import Dim, ceil_div, max_dim, min_dim, product
from ort_cpu.kernels.base import RuntimeArg, Work
from ort_cpu.kernels.border import Border
from ort_cpu.lowering.builder import RegionBuilder, lowering, placers
from ort_cpu.lowering.loops import add_copy, contiguous, copied, dense_along
from ort_cpu.lowering.views import Buffer, View
from ort_cpu.runtime.layout import THREAD_CYCLES


@lowering(ReshapeView)
def reshape(region: RegionBuilder, op: ReshapeView, x: Value) -> View:
    source, shape = region.view(x), region.node.output.shape
    if view := source.reshaped(shape):
        return view
    keeps_order = View.dense(Buffer(0), x.dtype, x.shape, source.order).reshaped(shape)
    view = copied(region, source, source.order if keeps_order else None).reshaped(shape)
    assert view is not None
    return view


@lowering(PermuteView, SliceView, BroadcastView, TableView)
def restride(region: RegionBuilder, op: ViewOp, x: Value) -> View:
    view = region.view(x).through(op, region.node.output.shape)
    assert view is not None
    return view


@lowering(DenseAlong)
def adjacent(region: RegionBuilder, op: DenseAlong, x: Value) -> View:
    return dense_along(region, region.view(x), op.axis)


@lowering(SplitElements)
def split_elements(region: RegionBuilder, op: SplitElements, x: Value) -> View:
    view, output = contiguous(region, region.view(x)), region.node.output
    assert view.buffer is not None
    offset = view.offset * (x.dtype.itemsize // output.dtype.itemsize)
    return replace(View.dense(view.buffer, output.dtype, output.shape), offset=offset)


@lowering(Iota)
def iota(region: RegionBuilder, op: Iota) -> View:
    output = region.node.output
    return View(None, output.dtype, output.shape, op.strides, op.origin)


def _joined(region: RegionBuilder, node: Node, order: Sequence[int]) -> View:
    wanted = None if region.graph.is_output(node.output) else order
    hint = node.op.order if is_a(node, PadConstant) else None
    return region.output(hint or wanted, node.output)


def _concat_slice(
    region: RegionBuilder, node: Instruction[Concatenate], number: int, order: Sequence[int]
) -> View:
    axis, start = node.op.axis, node.op.starts[number]
    return _joined(region, node, order).sliced(axis, start, node.input(number).shape[axis])


def _interior(
    region: RegionBuilder, node: Instruction[PadConstant], value: Value, order: Sequence[int]
) -> View:
    view = _joined(region, node, order)
    for axis, (before, _) in enumerate(node.op.amounts):
        view = view.sliced(axis, before, value.shape[axis])
    return view


def _concat_part(
    region: RegionBuilder, node: Instruction[Concatenate], value: Value, order: Sequence[int]
) -> View:
    return _concat_slice(region, node, node.inputs.index(value), order)


placers.update({Concatenate: _concat_part, PadConstant: _interior})


def _fill(region: RegionBuilder, source: View, part: View) -> None:
    if source != part:  # else its producer wrote it there
        add_copy(region, replace(source, shape=part.shape), part)


@lowering(Concatenate)
def concat(region: RegionBuilder, op: Concatenate, *inputs: Value) -> View:
    assert is_a(region.node, Concatenate)
    views = list(map(region.view, inputs))
    order = max(views, key=lambda view: typical(product(view.shape))).order
    for number, source in enumerate(views):
        _fill(region, source, _concat_slice(region, region.node, number, order))
    return _joined(region, region.node, order)


@lowering(PadConstant)
def pad(region: RegionBuilder, op: PadConstant, x: Value, fill: Value) -> View:
    assert is_a(region.node, PadConstant)
    source = region.view(x)
    _fill(region, source, _interior(region, region.node, x, source.order))
    out, filler = _joined(region, region.node, source.order), region.view(fill)
    inside = [
        (before, before + size) for (before, _), size in zip(op.amounts, x.shape, strict=True)
    ]
    if any(amount != (0, 0) for amount in op.amounts):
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
    filled = product(out.shape) - product(stop - start for start, stop in inside)
    cycles = filled * out.dtype.itemsize // 16 + 8 * product(rows)
    shares = max_dim(min_dim(cycles // THREAD_CYCLES, 2 * region.threads), 1)
    row_block = max_dim(ceil_div(product(rows), shares), 1)
    kernel = Border(
        fill.address,
        out.access([RuntimeArg(out.strides[axis]) for axis in axes]),
        tuple(map(RuntimeArg, rows)),
        RuntimeArg(length),
        tuple((RuntimeArg(start), RuntimeArg(stop)) for start, stop in (*ranges, span)),
        RuntimeArg(row_block),
    )
    region.add(Work(kernel, ceil_div(product(rows), row_block), cycles))

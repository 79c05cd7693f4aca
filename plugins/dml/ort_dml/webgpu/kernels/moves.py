"""Views, and the ops that only move elements."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ort_core.provider import Value
from ort_core.provider.loops import (
    BroadcastView,
    Concatenate,
    DenseAlong,
    Iota,
    LoopOp,
    PadConstant,
    PermuteView,
    ReshapeView,
    SliceView,
    SplitElements,
    TableView,
    ViewOp,
    typical,
)
from ort_core.provider.shapes import ceil_div, product
from ort_dml.webgpu.expressions import wrapped
from ort_dml.webgpu.kernels.loops import add_copy, copied
from ort_dml.webgpu.lowering import RegionBuilder, lowering
from ort_dml.webgpu.plan import Failure
from ort_dml.webgpu.shader import collapsed
from ort_dml.webgpu.storage import F16, I64, Buffer, View, wgsl_type


@dataclass(frozen=True)
class Scatter(LoopOp):
    """A vector, and the int64 places of its elements in another. That is 0 elsewhere."""


@lowering(ReshapeView)
def reshape(region: RegionBuilder, op: ReshapeView, x: Value) -> View:
    source, shape = region.view(x), region.node.output.shape
    if view := source.reshaped(shape):
        return view
    keeps_order = region.temporary(x.dtype, x.shape, source.order).reshaped(shape)
    view = copied(region, source, source.order if keeps_order else None).reshaped(shape)
    assert view is not None
    return view


@lowering(PermuteView, SliceView, BroadcastView, TableView)
def restride(region: RegionBuilder, op: ViewOp, x: Value) -> View:
    view = region.view(x).through(op, region.node.output.shape)
    assert view is not None
    return view


@lowering(DenseAlong)
def unchanged(region: RegionBuilder, op: DenseAlong, x: Value) -> View:
    return region.view(x)


@lowering(Iota)
def iota(region: RegionBuilder, op: Iota) -> View:
    output = region.node.output
    return View(None, output.dtype, output.shape, op.strides, op.origin)


@lowering(SplitElements)
def split_elements(region: RegionBuilder, op: SplitElements, x: Value) -> View:
    s, out = region.shader(), region.output()
    (sizes,), (source,) = collapsed([region.view(x)], range(x.rank))
    parts, bits = x.dtype.itemsize // out.dtype.itemsize, 8 * out.dtype.itemsize
    code, at = s.unravel("index", (*sizes, parts), "c")
    whole, shift = s.load(source, at[:-1]), f"({at[-1]} * {bits}u)"
    word = f"{whole}[{shift} / 32u]" if x.dtype == I64 else f"bitcast<u32>({whole})"
    part = wrapped(f"bitcast<{wgsl_type(out.dtype)}>({word} >> ({shift} % 32u))", out.dtype)
    flat = replace(out, shape=(product(out.shape),), strides=(1,))
    region.add(s.each(flat.shape[0], f"{code}\n{s.store(flat, ['index'], part)}"))
    return out


@lowering(Concatenate)
def concatenate(region: RegionBuilder, op: Concatenate, *inputs: Value) -> View:
    views = list(map(region.view, inputs))
    out = region.output(max(views, key=lambda view: typical(product(view.shape))).order)
    for start, source in zip(op.starts, views, strict=True):
        part = out.sliced(op.axis, start, source.shape[op.axis])
        add_copy(region, replace(source, shape=part.shape), part)
    return out


@lowering(PadConstant)
def pad(region: RegionBuilder, op: PadConstant, x: Value, fill: Value) -> View:
    s, source = region.shader(), region.view(x)
    out = region.output(op.order or source.order)
    code, at = s.coordinates("index", out)
    inner = [f"({c} - {s.size(before)})" for c, (before, _) in zip(at, op.amounts, strict=True)]
    inside = [f"({c} < {s.size(size)})" for c, size in zip(inner, x.shape, strict=True)]
    body = f"""{code}
var value = {s.load(region.view(fill), [None] * fill.rank)};
if ({" && ".join(inside) or "true"}) {{ value = {s.load(source, inner)}; }}
{s.store(out, at, "value")}"""
    region.add(s.each(product(out.shape), body))
    return out


@lowering(Scatter)
def scatter(region: RegionBuilder, op: Scatter, x: Value, places: Value, zero: Value) -> View:
    s, out = region.shader(), region.output()
    add_copy(region, region.view(zero), out)
    size = s.size(out.shape[0])
    body = f"""let place = {s.load(region.view(places), ["index"])};
if (place.y != 0u || place.x >= {size}) {{ {s.fail(Failure.INDEX, "place", size)} return; }}
{s.store(out, ["place.x"], s.load(region.view(x), ["index"]))}"""
    assert out.buffer is not None
    region.add(replace(s.each(x.shape[0], body), follows=(out.buffer,)))
    return out


def packed(region: RegionBuilder, view: View) -> Buffer:
    """A row-major copy of elements that are narrower than a word, in their own width."""
    s, count, width = region.shader(), product(view.shape), view.dtype.itemsize
    (sizes,), (source,) = collapsed([view], range(len(view.shape)))
    code, at = s.unravel("j", sizes, "c")
    bits = f"{'half_bits' if view.dtype == F16 else 'u32'}({s.load(source, at)})"
    out = Buffer(view.dtype, count)
    body = f"""var word = 0u;
for (var j = index * {4 // width}u; j < min((index + 1u) * {4 // width}u, {s.size(count)}); j++) {{
{code}
word |= ({bits} & {256**width - 1}u) << (j * {8 * width}u % 32u);
}}
{s.bind(out, "u32", True)}[index] = word;"""
    region.add(s.each(ceil_div(count * width, 4), body, 4))
    return out

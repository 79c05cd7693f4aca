"""Element-wise loops and copies."""

from __future__ import annotations

from collections.abc import Sequence

from ort_core.provider import Expr, Value
from ort_core.provider import expr as e
from ort_core.provider.loops import COUNT, LOOKUP, REDUCTIONS, LoopNest, with_inputs
from ort_core.provider.shapes import product
from ort_dml.webgpu.kernels.reductions import Rows
from ort_dml.webgpu.kernels.vectors import store_four
from ort_dml.webgpu.lowering import Elementwise, RegionBuilder, lowering
from ort_dml.webgpu.shader import Coordinates, Shader, collapsed
from ort_dml.webgpu.storage import View, wgsl_type

_OWN_BINDINGS = 4  # of a kernel that recomputes its input
_MOST_RECOMPUTED = 64  # operations of a scalar


@lowering(LoopNest)
def loop(region: RegionBuilder, op: LoopNest, *inputs: Value) -> View:
    expr, operands = _with_scalars(region, op.expr, [*map(region.view, inputs)])
    views = [view.broadcast(op.shape) for view in operands]
    natural = tuple(range(len(op.shape)))
    computed = (v for v in views if v.buffer and not v.buffer.weights and not v.is_broadcast)
    out = region.output(next((v.order for v in computed if v.order != natural), natural))
    if not op.axes and _is_elementwise(expr):
        out = out.narrowed(out.order[-1]) if out.shape else out
        region.elementwise[out.buffer] = Elementwise(expr, views, out)
    add_loop(region, expr, views, out.broadcast(op.shape), op.axes)
    return out


def _with_scalars(
    region: RegionBuilder, expr: Expr, operands: list[View]
) -> tuple[Expr, list[View]]:
    """A loop computes its scalar operands itself, since waiting for each would take a dispatch."""
    if any(part.primitive == LOOKUP for part in e.walk([expr])):
        return expr, operands
    views: list[View] = []

    def read(view: View) -> Expr:
        if view not in views:
            views.append(view)
        return e.variable(views.index(view), view.dtype)

    def computed(view: View) -> Expr:
        source = region.elementwise.get(view.buffer)
        if source is None or product(source.out.shape) != 1 or source.out.dtype != view.dtype:
            return read(view)
        parts = e.walk([source.expr])
        if len(parts) > _MOST_RECOMPUTED or any(part.primitive == LOOKUP for part in parts):
            return read(view)
        scalars = (View(v.buffer, v.dtype, (), (), v.offset) for v in source.operands)
        return with_inputs(source.expr, dict(enumerate(map(read, scalars))))

    whole = with_inputs(expr, dict(enumerate(map(computed, operands))))
    fits = len(views) + _OWN_BINDINGS <= region.target.binding_count
    return (whole, views) if fits else (expr, operands)


def _is_elementwise(expr: Expr) -> bool:
    return not any(part is COUNT or part.primitive in REDUCTIONS for part in e.walk([expr]))


def recomputed(region: RegionBuilder, s: Shader, view: View, at: Coordinates) -> str:
    """An element of `view`. If an element-wise loop makes it, that loop is not waited for."""
    source = region.elementwise.get(view.buffer)
    if source is None or len(source.operands) + _OWN_BINDINGS > region.target.binding_count:
        return s.load(view, at)
    code, place = s.coordinates("offset", source.out)
    known: dict[Expr, str] = {}
    body = f"{code}\n{s.evaluate(source.expr, known, source.operands, place)}"
    signature = f"(offset: u32) -> {wgsl_type(view.dtype)}"
    name = s.function(signature, f"{body}\nreturn {known[source.expr]};")
    return f"{name}({s.offset(view, at)})"


def add_loop(
    region: RegionBuilder, expr: Expr, operands: Sequence[View], out: View, axes: Sequence[int] = ()
) -> None:
    """All views have the loop's shape."""
    source = next((view for view in operands if view.buffer and not view.is_broadcast), out)
    kept = [axis for axis in out.order if axis not in axes]
    reduced = [axis for axis in source.order if axis in axes]
    (rows, columns), (*views, out) = collapsed([*operands, out], kept, reduced)
    if rows and not columns and out.has_vectors(len(rows) - 1) and _is_elementwise(expr):
        s, grid = region.shader(), (*rows[:-1], rows[-1] // 4)
        code, (*outer, inner) = s.unravel("index", grid, "r")
        store = store_four(s, expr, views, out, [*outer, f"({inner} * 4u)"], len(outer), {})
        region.add(s.each(product(grid), f"{code}\n{store}"))
    else:
        is_dense = not any(source.strides[axis] == 1 and source.shape[axis] != 1 for axis in kept)
        Rows(expr, views, out, rows, columns).add_to(region, is_dense)


def add_copy(region: RegionBuilder, source: View, out: View) -> None:
    add_loop(region, e.variable(0, source.dtype), [source.broadcast(out.shape)], out)


def copied(region: RegionBuilder, view: View, order: Sequence[int] | None = None) -> View:
    out = region.temporary(view.dtype, view.shape, order)
    add_copy(region, view, out)
    return out


def in_memory(region: RegionBuilder, value: Value) -> View:
    """A counter has no memory, so it is written out."""
    view = region.view(value)
    return view if view.buffer else copied(region, view)

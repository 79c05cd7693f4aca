"""Element-wise loops, reductions and copies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ort_core.provider import Expr, Value
from ort_core.provider import expr as e
from ort_core.provider.loops import (
    COUNT,
    LOOKUP,
    REDUCTIONS,
    LoopNest,
    identity,
    reduce_sum,
    typical,
)
from ort_core.provider.shapes import Dim, Shape, ceil_div, product, provably_at_least
from ort_dml.webgpu.expressions import applied, literal
from ort_dml.webgpu.lowering import Elementwise, RegionBuilder, lowering
from ort_dml.webgpu.shader import WORKGROUP_SIZE, Coordinates, Kernel, Shader, collapsed
from ort_dml.webgpu.storage import F32, View, wgsl_type

BLOCK = 128  # terms that are added one after another
_OWN_BINDINGS = 4  # of a kernel that recomputes its input
_LONG_ROW, _LONG_ROW_LANES = 8192, 256


@lowering(LoopNest)
def loop(region: RegionBuilder, op: LoopNest, *inputs: Value) -> View:
    views = [region.view(value).broadcast(op.shape) for value in inputs]
    natural = tuple(range(len(op.shape)))
    computed = (v for v in views if v.buffer and not v.buffer.weights and not v.is_broadcast)
    out = region.output(next((v.order for v in computed if v.order != natural), natural))
    add_loop(region, op.expr, views, out.broadcast(op.shape), op.axes)
    if not op.axes and not any(
        part is COUNT or part.primitive in REDUCTIONS for part in e.walk([op.expr])
    ):
        region.elementwise[out.buffer] = Elementwise(op.expr, views, out)
    return out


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
    nest = _Nest(_with_exact_means(expr), views, out, rows, columns)
    lanes = _LONG_ROW_LANES if typical(product(columns)) > _LONG_ROW else WORKGROUP_SIZE
    region.add_either(
        product(columns),
        region.target.tuning.serial_row,
        lambda: nest.kernel(region.shader(), 1, False),
        lambda: nest.kernel(region.shader(), lanes, region.target.has_subgroups),
    )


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


def _with_exact_means(root: Expr) -> Expr:
    """A second pass adds what rounding took from a mean, so that of equal values is that value."""
    done: dict[Expr, Expr] = {}
    count = COUNT.astype(F32)
    for expr in e.walk([root]):
        arguments = tuple(done[part] for part in expr.arguments)
        done[expr] = mean = e.make_expr(expr.primitive, arguments, expr.dtype, expr.payload)
        if expr.primitive == e.divide and arguments[1] is count:
            match arguments[0]:
                case Expr(kind, (Expr(e.multiply, (a, b)),)) if a is b:
                    pass  # nothing cancels against a mean of squares
                case Expr(kind, (x,)) if kind == reduce_sum:
                    rest = reduce_sum(x - mean) / count
                    done[expr] = e.where(abs(rest) <= float(np.finfo(F32).max), mean + rest, mean)
    return done[root]


@dataclass(frozen=True)
class _Nest:
    """The views have the axes `rows`, and then the `columns`, over which reductions run."""

    expr: Expr
    views: Sequence[View]
    out: View
    rows: Shape
    columns: Shape

    def kernel(self, s: Shader, lanes: int, has_subgroups: bool) -> Kernel:
        """`lanes` invocations share a row. Each sweep takes the reductions that are ready."""
        parts, varying, length = e.walk([self.expr]), self._varying(), product(self.columns)
        row_code, row = s.unravel("index" if lanes == 1 else "group", self.rows, "r")
        column_code, column = s.unravel("j", self.columns, "c")
        at, start = [*row, *column], [*row, *[None] * len(column)]
        known = {COUNT: "count"}
        lines, sweeps = [row_code, f"let count = vec2u({s.size(length)}, 0u);"], 0
        first, end = "0u" if lanes == 1 else "lane", s.size(length)
        while True:
            for part in parts:
                is_ready = all(argument in known for argument in part.arguments)
                if is_ready and part not in varying and part.primitive not in REDUCTIONS:
                    lines.append(s.evaluate(part, known, self.views, start))
            if not (ready := [part for part in parts if _is_next(part, known)]):
                break
            known |= {part: f"total{len(known) + n}" for n, part in enumerate(ready)}
            inner = dict(known)
            terms = [s.evaluate(part.arguments[0], inner, self.views, at) for part in ready]
            totals = [(part, known[part], inner[part.arguments[0]]) for part in ready]
            lines.append(sweep(s, totals, "\n".join([column_code, *terms]), first, length, lanes))
            if lanes > 1:
                lines += (_across(s, part, known[part], lanes, has_subgroups) for part in ready)
            sweeps += 1
        body = s.evaluate(self.expr, known, self.views, at)
        if any(step != 0 for step in self.out.strides[len(row) :]):
            store, sweeps = s.store(self.out, at, known[self.expr]), sweeps + 1
            header = f"for (var j = {first}; j < {end}; j += {lanes}u)"
            lines.append(f"{header} {{\n{column_code}\n{body}\n{store}\n}}")
        else:
            store = s.store(self.out, start, known[self.expr])
            guard = "" if lanes == 1 else "if (lane == 0u) "
            lines.append(
                f"{guard}{{\n{column_code and 'let j = 0u;'}{column_code}{body}\n{store}\n}}"
            )
        code, turns = "\n".join(filter(None, lines)), sweeps * (ceil_div(length, lanes) * 65 // 64)
        if lanes == 1:
            return s.each(product(self.rows), code, turns)
        return s.each_group(product(self.rows), lanes, code, turns)

    def _varying(self) -> set[Expr]:
        """The parts that differ along a row."""
        varying: set[Expr] = set()
        for part in e.walk([self.expr]):
            is_read = part.primitive in (e.INPUT, LOOKUP)
            steps = self.views[part.payload].strides[len(self.rows) :] if is_read else ()
            differs = any(step != 0 for step in steps) or not varying.isdisjoint(part.arguments)
            if differs and part.primitive not in REDUCTIONS:
                varying.add(part)
        return varying


def _is_next(part: Expr, known: dict[Expr, str]) -> bool:
    if part.primitive not in REDUCTIONS or part in known:
        return False
    return not any(inner.primitive in REDUCTIONS for inner in e.walk(part.arguments, known))


def sweep(
    s: Shader,
    totals: Sequence[tuple[Expr, str, str]],
    body: str,
    first: str,
    length: Dim,
    step: int = 1,
) -> str:
    """A loop of `j` around `body`. Each total is a reduction, its new variable and its term.

    Long sums are added in blocks.
    """

    def start(suffix: str) -> str:
        names = ((name + suffix, literal(identity(r), r.dtype)) for r, name, _ in totals)
        return "\n".join(f"var {name} = {value};" for name, value in names)

    def add(suffix: str, terms: Sequence[str]) -> str:
        return "\n".join(
            f"{name}{suffix} = {applied(r.primitive.name, r.dtype, name + suffix, term)};"
            for (r, name, _), term in zip(totals, terms, strict=True)
        )

    end, terms = s.size(length), [term for *_, term in totals]
    has_sums = any(r.primitive == reduce_sum and r.dtype == F32 for r, *_ in totals)
    if not has_sums or provably_at_least(BLOCK * step, length):
        header = f"for (var j = {first}; j < {end}; j += {step}u)"
        return f"{start('')}\n{header} {{\n{body}\n{add('', terms)}\n}}"
    return f"""{start("")}
for (var block = {first}; block < {end}; block += {BLOCK * step}u) {{
{start("_part")}
for (var j = block; j < min(block + {BLOCK * step}u, {end}); j += {step}u) {{
{body}
{add("_part", terms)}
}}
{add("", [f"{name}_part" for _, name, _ in totals])}
}}"""


def _across(s: Shader, reduction: Expr, total: str, lanes: int, has_subgroups: bool) -> str:
    """Statements that give each lane the total of all."""
    kind, name = wgsl_type(reduction.dtype), reduction.primitive.name
    s.declare(f"var<workgroup> $parts_{kind}: array<{kind}, {lanes}>;")
    parts = f"$parts_{kind}"
    if has_subgroups and reduction.primitive == reduce_sum and reduction.dtype == F32:
        return f"""{total} = subgroupAdd({total});
if (subgroup.x == 0u) {{ {parts}[subgroup.y] = {total}; }}
workgroupBarrier();
{total} = 0.0;
for (var i = 0u; i < subgroup.z; i++) {{ {total} += {parts}[i]; }}
workgroupBarrier();"""
    return f"""{parts}[lane] = {total};
for (var width = {lanes // 2}u; width > 0u; width >>= 1u) {{
workgroupBarrier();
if (lane < width) {{
let a = {parts}[lane];
let b = {parts}[lane + width];
{parts}[lane] = {applied(name, reduction.dtype, "a", "b")};
}}
}}
workgroupBarrier();
{total} = {parts}[0];
workgroupBarrier();"""

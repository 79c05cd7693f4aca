"""Loops that reduce along rows: by one invocation, by a workgroup, or by many workgroups."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from ort_core.provider import Expr
from ort_core.provider import expr as e
from ort_core.provider.loops import COUNT, LOOKUP, reduce_sum, typical
from ort_core.provider.shapes import Dim, Shape, ceil_div, min_dim, product, provably_at_least
from ort_dml.webgpu.expressions import REDUCTIONS, applied, start_of, widened_if_product
from ort_dml.webgpu.lowering import Case, RegionBuilder
from ort_dml.webgpu.shader import WORKGROUP_SIZE, Kernel, Shader, lines
from ort_dml.webgpu.storage import F32, View, wgsl_type

BLOCK = 128  # terms that are added one after another
_LONG_ROW, _MOST_LANES = 4096, 256
_NEIGHBOURS = 16  # rows of a workgroup, where it is the rows that are neighbours in memory
_MOST_PARTS = 256  # of a row
_FEW_GROUPS = 128  # up to which long rows are divided into parts
_SERIAL_FOR_A_ROW = 128  # elements, since a few serial rows leave most of the device idle
_SPARE_BINDINGS = 3
_LARGEST = float(np.finfo(F32).max)


@dataclass(frozen=True)
class Rows:
    """The views have the axes `rows`, and then the `columns`, over which reductions run.

    A workgroup has `width` rows, and `lanes` invocations for each. A row has so many `parts`, whose
    totals one kernel leaves for the next in `partials`.
    """

    expr: Expr
    views: Sequence[View]
    out: View
    rows: Shape
    columns: Shape
    width: int = WORKGROUP_SIZE
    lanes: int = 1
    parts: Dim = 1
    partials: Mapping[Expr, View] = field(default_factory=dict)

    def add_to(self, region: RegionBuilder, is_dense: bool) -> None:
        """`is_dense` if a row's elements are neighbours in memory."""
        serial, tuning = replace(self, expr=_safer(self.expr)), region.target.tuning
        length, count = product(self.columns), product(self.rows)
        width = 1 if is_dense or count == 1 else _NEIGHBOURS
        size = WORKGROUP_SIZE if width == 1 and typical(length) <= _LONG_ROW else _MOST_LANES
        shared = replace(serial, width=width, lanes=size // width)
        longest = min_dim(tuning.serial_row, _SERIAL_FOR_A_ROW * (count + 1))
        cases = [Case(length - longest, 0, partial(serial._kernel, region))]
        reductions = [part for sweep in serial._sweeps for part in sweep]
        if not 0 < len(reductions) <= _SPARE_BINDINGS:
            return region.add_first(cases, partial(shared._kernel, region))
        span, most = shared.lanes * tuning.part_turns, _FEW_GROUPS * width
        gain = min_dim(length - 4 * span, most + 1 - count)
        cases.append(Case(gain, 0, partial(shared._kernel, region)))
        parts = min_dim(ceil_div(length, span), _MOST_PARTS)
        partials = {r: region.temporary(r.dtype, (min_dim(count, most), parts)) for r in reductions}
        divided = replace(shared, parts=parts, partials=partials)
        stages = range(len(serial._sweeps) + 1)
        return region.add_first(cases, *(partial(divided._kernel, region, n) for n in stages))

    @cached_property
    def _sweeps(self) -> list[list[Expr]]:
        """Each has the reductions that need only those of the sweeps before it."""
        depths: dict[Expr, int] = {}
        for part in e.walk([self.expr]):
            below = max((depths[argument] for argument in part.arguments), default=0)
            depths[part] = below + (part.primitive in REDUCTIONS)
        found = [part for part in depths if part.primitive in REDUCTIONS]
        return [[r for r in found if depths[r] == n + 1] for n in range(depths[self.expr])]

    @cached_property
    def _invariants(self) -> list[Expr]:
        """The parts that are the same along a row."""
        parts, varying = e.walk([self.expr]), set[Expr]()
        for part in parts:
            is_read = part.primitive in (e.INPUT, LOOKUP)
            steps = self.views[part.payload].strides[len(self.rows) :] if is_read else ()
            differs = any(step != 0 for step in steps) or not varying.isdisjoint(part.arguments)
            if differs and part.primitive not in REDUCTIONS:
                varying.add(part)
        return [part for part in parts if part not in varying and part.primitive not in REDUCTIONS]

    def _kernel(self, region: RegionBuilder, stage: int | None = None) -> Kernel:
        """A `stage` joins the partials of the sweeps before it, and makes its own or the output."""
        s, length, count = region.shader(), product(self.columns), product(self.rows)
        is_spread = any(step != 0 for step in self.out.strides[len(self.rows) :])
        parts = 1 if stage == len(self._sweeps) and not is_spread else self.parts
        row_code, row = s.unravel("index", self.rows, "r")
        column_code, column = s.unravel("j", self.columns, "c")
        at, start = [*row, *column], [*row, *[None] * len(column)]
        known, step = {COUNT: "count"}, self.lanes * parts
        code = [
            f"""let part = group % {s.size(parts)};
let split = lane / {self.width}u;
let first = part * {self.lanes}u + split;
let place = group / {s.size(parts)} * {self.width}u + lane % {self.width}u;
let index = min(place, {s.uniform(count - 1)});
{"if (place != index) { return; }" * (self.lanes == 1)}
{row_code}
let count = vec2u({s.size(length)}, 0u);"""
        ]

        def hoist() -> None:
            for part in self._invariants:
                if all(argument in known for argument in part.arguments):
                    code.append(s.evaluate(part, known, self.views, start))

        for number, ready in enumerate(self._sweeps):
            hoist()
            known |= {r: f"total{len(known) + n}" for n, r in enumerate(ready)}
            if stage is not None and number < stage:
                totals = [(r, known[r], s.load(self.partials[r], ["index", "j"])) for r in ready]
                code.append(sweep(s, totals, "", "split", self.parts, self.lanes))
            else:
                inner = dict(known)
                terms = [s.evaluate(r.arguments[0], inner, self.views, at) for r in ready]
                totals = [(r, known[r], inner[r.arguments[0]]) for r in ready]
                code.append(sweep(s, totals, lines([column_code, *terms]), "first", length, step))
            if self.lanes > 1:
                code += (self._across(s, r, known[r], region.target.has_subgroups) for r in ready)
            if number == stage:
                stores = (s.store(self.partials[r], ["index", "part"], known[r]) for r in ready)
                code.append(f"if (place == index && split == 0u) {{\n{lines(stores)}\n}}")
                break
        else:
            hoist()
            body = s.evaluate(self.expr, known, self.views, at)
            store = s.store(self.out, at if is_spread else start, known[self.expr])
            if is_spread:
                header = f"for (var j = first; j < {s.size(length)}; j += {s.size(step)})"
            else:
                header, column_code = "if (split == 0u)", f"let j = 0u;\n{column_code}"
            code.append(
                f"if (place == index) {{ {header} {{\n{column_code}\n{body}\n{store}\n}} }}"
            )
        passes = len(self._sweeps) + is_spread
        turns = passes * (ceil_div(length, self.lanes * self.parts) * 65 // 64 + self.lanes // 8)
        groups = ceil_div(count, self.width) * parts
        return s.each_group(groups, self.width * self.lanes, lines(filter(None, code)), turns)

    def _across(self, s: Shader, reduction: Expr, total: str, has_subgroups: bool) -> str:
        """Statements that give each of a row's lanes the total of all."""
        kind, size = wgsl_type(reduction.dtype), self.width * self.lanes
        parts, is_sum = s.scratch(kind, size), reduction.primitive == reduce_sum
        if has_subgroups and self.width == 1 and is_sum and reduction.dtype == F32:
            return f"""{total} = subgroupAdd({total});
if (subgroup.x == 0u) {{ {parts}[subgroup.y] = {total}; }}
workgroupBarrier();
{total} = 0.0;
for (var i = 0u; i < subgroup.z; i++) {{ {total} += {parts}[i]; }}
workgroupBarrier();"""
        return f"""{parts}[lane] = {total};
for (var half = {size // 2}u; half >= {self.width}u; half >>= 1u) {{
workgroupBarrier();
if (lane < half) {{
let a = {parts}[lane];
let b = {parts}[lane + half];
{parts}[lane] = {applied(reduction.primitive.name, reduction.dtype, "a", "b")};
}}
}}
workgroupBarrier();
{total} = {parts}[lane % {self.width}u];
workgroupBarrier();"""


def _safer(root: Expr) -> Expr:
    done: dict[Expr, Expr] = {}
    for expr in e.walk([root]):
        arguments = tuple(done[part] for part in expr.arguments)
        made = e.make_expr(expr.primitive, arguments, expr.dtype, expr.payload)
        done[expr] = _exact_if_mean(widened_if_product(made))
    return done[root]


def _exact_if_mean(mean: Expr) -> Expr:
    """A second pass adds what rounding took from a mean, so that of equal values is that value."""
    count = COUNT.astype(F32)
    if mean.primitive == e.divide and mean.arguments[1] is count:
        match mean.arguments[0]:
            case Expr(kind, (Expr(e.multiply, (a, b)),)) if a is b:
                pass  # nothing cancels against a mean of squares
            case Expr(kind, (x,)) if kind == reduce_sum:
                rest = reduce_sum(x - mean) / count
                return e.where(abs(rest) <= _LARGEST, mean + rest, mean)
    return mean


def sweep(
    s: Shader,
    totals: Sequence[tuple[Expr, str, str]],
    body: str,
    first: str,
    length: Dim,
    step: Dim = 1,
) -> str:
    """A loop of `j` around `body`. Each total is a reduction, its new variable and its term.

    Long sums are added in blocks.
    """

    def start(suffix: str) -> str:
        names = ((name + suffix, start_of(r)) for r, name, _ in totals)
        return lines(f"var {name} = {value};" for name, value in names)

    def add(suffix: str, terms: Sequence[str]) -> str:
        return lines(
            f"{name}{suffix} = {applied(r.primitive.name, r.dtype, name + suffix, term)};"
            for (r, name, _), term in zip(totals, terms, strict=True)
        )

    end, terms = s.size(length), [term for *_, term in totals]
    has_sums = any(r.primitive == reduce_sum and r.dtype == F32 for r, *_ in totals)
    if not has_sums or provably_at_least(BLOCK * step, length):
        header = f"for (var j = {first}; j < {end}; j += {s.size(step)})"
        return f"{start('')}\n{header} {{\n{body}\n{add('', terms)}\n}}"
    return f"""{start("")}
for (var block = {first}; block < {end}; block += {s.size(BLOCK * step)}) {{
{start("_part")}
for (var j = block; j < min(block + {s.size(BLOCK * step)}, {end}); j += {s.size(step)}) {{
{body}
{add("_part", terms)}
}}
{add("", [f"{name}_part" for _, name, _ in totals])}
}}"""

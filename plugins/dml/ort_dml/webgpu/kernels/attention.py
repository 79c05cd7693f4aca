"""Attention in one pass over the keys, which rescales its sums whenever the largest score grows."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from ort_core.provider import Value
from ort_core.provider.loops import FusedAttention
from ort_core.provider.shapes import ceil_div, product
from ort_dml.webgpu.kernels.attention_tiles import memory_of, tiled
from ort_dml.webgpu.kernels.scores import Scores
from ort_dml.webgpu.lowering import Case, RegionBuilder, lowering
from ort_dml.webgpu.shader import Kernel, lines
from ort_dml.webgpu.storage import View
from ort_dml.webgpu.tuning import Kind, Tiling

_HELD_QUADS = 32  # of a query or a result, in an invocation's registers
_JOINED_VECTORS = 512  # in workgroup memory at once


@lowering(FusedAttention)
def attention(region: RegionBuilder, op: FusedAttention, *inputs: Value) -> View:
    *batch, queries, _ = region.node.output.shape
    q, k, v = (region.view(x).broadcast((*batch, *x.shape[-2:])) for x in inputs[:3])
    given = {
        role: region.view(x).broadcast((*batch, queries, k.shape[-2] if role == "mask" else 1))
        for role, x in zip(op.roles, inputs[3:], strict=True)
    }
    last, target = len(batch) + 1, region.target
    out = region.output([*(axis for axis in q.order if axis != last), last])

    def kernel(kind: Kind) -> Kernel:
        a = Scores(region.shader(), op.form, q, k, v, given, out, target.tiling(kind))
        while a.tiling.across and memory_of(a) > target.workgroup_memory:
            rows = a.tiling.rows // 2
            a = replace(a, tiling=replace(a.tiling, rows=rows) if rows else Tiling(splits=4))
        return replace(tiled(a) if a.tiling.across else _direct(a), is_light=False)

    few = Case(queries, target.tuning.few_queries, partial(kernel, "few_queries"))
    region.add_first([few], partial(kernel, "attention"))
    return out


def _direct(a: Scores) -> Kernel:
    """An invocation has some queries, a share of the keys, and a span of the values' columns."""
    s, t, (*batch, queries, _) = a.s, a.tiling, a.out.shape
    spans = math.ceil(a.sizes[1] / _HELD_QUADS)
    rows, quads = range(t.rows), range(math.ceil(a.sizes[1] / spans))
    grid, width = (*batch, spans, ceil_div(queries, t.rows)), t.lanes // t.splits
    code, (*_, span, tile) = s.unravel("index", grid, "g")
    values = s.quads(a.v, len(batch) + 1, may_overrun=spans > 1)
    held, dots, turns = _dots(a)
    body = f"""let place = group * {width}u + lane / {t.splits}u;
let split = lane % {t.splits}u;
let index = min(place, {s.uniform(product(grid))} - 1u);
{code}
let column = {span} * {len(quads)}u;
{lines(f"let query{r} = min({tile} * {t.rows}u + {r}u, {s.size(queries)} - 1u);" for r in rows)}
{held}
{a.start("split == 0u")}
{lines(f"var sum{r}_{d} = vec4f();" for r in rows for d in quads)}
for (var key = start + split; key < end; key += {t.splits}u) {{
let values = {s.offset(a.v, [*a.at, "key", None])};
{dots}
{lines(_weigh(a, r) for r in rows)}
{lines(f"let v{d} = {values}(values, (column + {d}u) * 4u);" for d in quads)}
{lines(f"sum{r}_{d} = sum{r}_{d} * kept{r} + weight{r} * v{d};" for r in rows for d in quads)}
}}
{lines(_finish(a, r, len(quads), f"{tile} * {t.rows}u + {r}u == query{r}") for r in rows)}"""
    iterations = ceil_div(a.k.shape[-2], t.splits) * turns + t.rows * (len(quads) + 4) * t.splits
    return s.each_group(ceil_div(product(grid), width), t.lanes, body, iterations)


def _dots(a: Scores) -> tuple[str, str, int]:
    """What comes before the loop, what gives the products for one key, and its loops' turns."""
    s, rows, depth = a.s, range(a.tiling.rows), 4 * a.sizes[0]
    q, k = (s.quads(x, len(x.shape) - 1) for x in (a.q, a.k))
    held = [f"let q{r} = {s.offset(a.q, [*a.at, f'query{r}', None])};" for r in rows]
    code = [f"let keys = {s.offset(a.k, [*a.at, 'key', None])};"]
    code += (f"var dot{r} = vec4f();" for r in rows)
    if depth > 4 * _HELD_QUADS:
        terms = lines(f"dot{r} += {q}(q{r}, d) * {k}(keys, d);" for r in rows)
        code.append(f"for (var d = 0u; d < {depth}u; d += 4u) {{\n{terms}\n}}")
        return lines(held), lines(code), depth // 4 + 2
    for d in range(0, depth, 4):
        held += (f"let q{r}_{d} = {q}(q{r}, {d}u);" for r in rows)
        code.append(f"let k{d} = {k}(keys, {d}u);")
        code += (f"dot{r} += q{r}_{d} * k{d};" for r in rows)
    return lines(held), lines(code), 1


def _weigh(a: Scores, r: int) -> str:
    return f"""{a.score(r, "key", f"dot(dot{r}, vec4f(1.0))", str(r))}
let higher{r} = select(peak{r}, score{r}, counts{r} & (score{r} > peak{r}));
let kept{r} = exp_nonpositive(peak{r} - higher{r});
let weight{r} = select(0.0, exp_nonpositive(score{r} - higher{r}), counts{r});
peak{r} = higher{r};
total{r} = total{r} * kept{r} + weight{r};"""


def _finish(a: Scores, r: int, quads: int, is_own: str) -> str:
    """The invocations that shared a query's keys now share its result's columns."""
    t, sums = a.tiling, [f"sum{r}_{d}" for d in range(quads)]
    if t.splits == 1:
        stores = lines(a.store(r, f"column + {d}u", name) for d, name in enumerate(sums))
        return f"if (place == index && {is_own}) {{\n{a.normalized(r, sums)}\n{stores}\n}}"
    count, pitch = min(_JOINED_VECTORS // t.lanes, quads), t.lanes + 1
    a.s.declare(f"var<workgroup> $parts: array<vec4f, {count * pitch}>;")
    a.s.declare(f"var<workgroup> $peaks: array<f32, {t.lanes}>;")
    a.s.declare(f"var<workgroup> $totals: array<f32, {t.lanes}>;")
    others = f"for (var i = 0u; i < {t.splits}u; i++)"

    def joined(first: int) -> str:
        some = sums[first : first + count]
        return f"""{lines(f"$parts[lane + {n * pitch}u] = {name};" for n, name in enumerate(some))}
workgroupBarrier();
for (var d = split; d < {len(some)}u; d += {t.splits}u) {{
var sum = vec4f();
{others} {{ sum += $parts[d * {pitch}u + lane - split + i]; }}
if (place == index && {is_own}) {{
{a.normalized(r, ["sum"])}
{a.store(r, f"column + {first}u + d", "sum")}
}}
}}
workgroupBarrier();"""

    return f"""{{
$peaks[lane] = peak{r};
workgroupBarrier();
var peak = peak{r};
{others} {{ peak = max(peak, $peaks[lane - split + i]); }}
let share = exp_nonpositive(peak{r} - peak);
{lines(f"{name} *= share;" for name in sums)}
$totals[lane] = total{r} * share;
workgroupBarrier();
total{r} = 0.0;
{others} {{ total{r} += $totals[lane - split + i]; }}
{lines(map(joined, range(0, quads, count)))}
}}"""

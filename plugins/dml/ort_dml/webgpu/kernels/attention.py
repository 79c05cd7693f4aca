"""Attention in one pass over the keys, which rescales its sums whenever the largest score grows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ort_core.provider import Value
from ort_core.provider.loops import RULED_OUT, AttentionForm, FusedAttention
from ort_core.provider.shapes import ceil_div, product
from ort_dml.webgpu.expressions import literal
from ort_dml.webgpu.lowering import RegionBuilder, lowering
from ort_dml.webgpu.shader import WORKGROUP_SIZE, Kernel, Shader
from ort_dml.webgpu.storage import F32, I64, View
from ort_dml.webgpu.tuning import Tiling

_HELD_QUADS = 32  # of a query or a result, in an invocation's registers
_LOWEST = literal(np.finfo(F32).min, F32)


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

    def kernel(tiling: Tiling) -> Kernel:
        nest = _Nest(region.shader(), op.form, q, k, v, given, out, tiling)
        return replace(nest.kernel(), is_light=False)

    region.add_either(
        queries,
        target.tuning.few_rows,
        lambda: kernel(target.tiling("few_queries")),
        lambda: kernel(target.tiling("attention")),
    )
    return out


@dataclass(frozen=True)
class _Nest:
    """An invocation has some queries, a share of the keys, and a span of the values' columns."""

    s: Shader
    form: AttentionForm
    q: View
    k: View
    v: View
    given: Mapping[str, View]
    out: View
    tiling: Tiling

    @property
    def _at(self) -> list[str]:
        return [f"g{axis}" for axis in range(len(self.out.shape) - 2)]

    def kernel(self) -> Kernel:
        s, t, (*batch, queries, size) = self.s, self.tiling, self.out.shape
        assert isinstance(size, int)
        spans = math.ceil(size / 4 / _HELD_QUADS)
        rows, quads = range(t.rows), range(math.ceil(size / 4 / spans))
        grid, width = (*batch, spans, ceil_div(queries, t.rows)), WORKGROUP_SIZE // t.splits
        code, (*_, span, tile) = s.unravel("index", grid, "g")
        values = s.quads(self.v, len(batch) + 1, may_overrun=spans > 1)
        held, scores, turns = self._scores()
        body = f"""let place = group * {width}u + lane / {t.splits}u;
let split = lane % {t.splits}u;
let index = min(place, {s.uniform(product(grid))} - 1u);
{code}
let column = {span} * {4 * len(quads)}u;
{_lines(f"let query{r} = min({tile} * {t.rows}u + {r}u, {s.size(queries)} - 1u);" for r in rows)}
{held}
{self._range()}
{_lines(map(self._start, rows))}
{_lines(f"var sum{r}_{d} = vec4f();" for r in rows for d in quads)}
for (var key = start + split; key < end; key += {t.splits}u) {{
{scores}
{_lines(map(self._weigh, rows))}
let values = {s.offset(self.v, [*self._at, "key", None])};
{_lines(f"let v{d} = {values}(values, column + {4 * d}u);" for d in quads)}
{_lines(f"sum{r}_{d} = sum{r}_{d} * kept{r} + weight{r} * v{d};" for r in rows for d in quads)}
}}
{_lines(self._finish(r, len(quads), f"{tile} * {t.rows}u + {r}u == query{r}") for r in rows)}"""
        iterations = ceil_div(self.k.shape[-2], t.splits) * turns + t.rows * len(quads) * t.splits
        return s.each_group(ceil_div(product(grid), width), WORKGROUP_SIZE, body, iterations)

    def _scores(self) -> tuple[str, str, int]:
        """What comes before the loop, what gives the products for one key, and its loops' turns."""
        s, rows, depth = self.s, range(self.tiling.rows), self.q.shape[-1]
        assert isinstance(depth, int)
        q, k = (s.quads(x, len(x.shape) - 1) for x in (self.q, self.k))
        held = [f"let q{r} = {s.offset(self.q, [*self._at, f'query{r}', None])};" for r in rows]
        lines = [f"let keys = {s.offset(self.k, [*self._at, 'key', None])};"]
        lines += (f"var dot{r} = vec4f();" for r in rows)
        if depth > 4 * _HELD_QUADS:
            terms = _lines(f"dot{r} += {q}(q{r}, d) * {k}(keys, d);" for r in rows)
            lines.append(f"for (var d = 0u; d < {depth}u; d += 4u) {{\n{terms}\n}}")
            return _lines(held), _lines(lines), depth // 4 + 2
        for d in range(0, depth, 4):
            held += (f"let q{r}_{d} = {q}(q{r}, {d}u);" for r in rows)
            lines.append(f"let k{d} = {k}(keys, {d}u);")
            lines += (f"dot{r} += q{r}_{d} * k{d};" for r in rows)
        return _lines(held), _lines(lines), 1

    def _operand(self, role: str, row: int, absent: str = "") -> str:
        if (view := self.given.get(role)) is None:
            return absent
        text = self.s.load(view, [*self._at, f"query{row}", "key" if role == "mask" else None])
        return f"narrowed({text})" if view.dtype == I64 else text

    def _range(self) -> str:
        """The keys that each query sees, and those that the loop takes."""
        rows, count = range(self.tiling.rows), f"i32({self.s.size(self.k.shape[-2])})"
        lines = [f"let count = clamp({self._operand('keys', 0, count)}, 0, {count});"]
        for r in rows:
            lines.append(f"let first{r} = max({self._operand('first', r, '0')}, 0);")
            lines.append(f"let last{r} = min({self._operand('last', r, 'count')}, count - 1);")
        start, last = "0", "count - 1"
        if self.form.hidden is None:
            start = reduce("min({}, {})".format, (f"first{r}" for r in rows))
            last = reduce("max({}, {})".format, (f"last{r}" for r in rows))
        return _lines([*lines, f"let start = u32({start});", f"let end = u32({last} + 1);"])

    def _start(self, r: int) -> str:
        if "sink" not in self.given:
            return f"var peak{r} = {_LOWEST};\nvar total{r} = 0.0;"
        return f"""let sink{r} = {self._operand("sink", r)};
var peak{r} = max(sink{r}, {_LOWEST});
var total{r} = select(0.0, exp_nonpositive(sink{r} - peak{r}), split == 0u);"""

    def _weigh(self, r: int) -> str:
        form, bias = self.form, self._operand("mask", r, "0.0f")
        score = f"dot(dot{r}, vec4f(1.0)) * {literal(form.scale, F32)}"
        if form.cap:
            score = f"hyperbolic_tangent({score}) * {literal(form.cap, F32)}"
        is_hidden, biased = f"(i32(key) < first{r}) | (i32(key) > last{r})", f"{score} + bias{r}"
        if form.replaces:
            biased = f"select({score}, bias{r}, bias{r} <= {literal(RULED_OUT, F32)})"
        elif form.hidden is None:
            biased = f"select({biased}, -infinity(), {is_hidden})"
        else:
            lowered = f"smaller(bias{r}, {literal(form.hidden, F32)})"
            biased = f"{score} + select(bias{r}, {lowered}, {is_hidden})"
        return f"""let bias{r} = {bias};
let score{r} = {biased};
let higher{r} = select(peak{r}, score{r}, score{r} > peak{r});
let kept{r} = exp_nonpositive(peak{r} - higher{r});
let weight{r} = exp_nonpositive(score{r} - higher{r});
peak{r} = higher{r};
total{r} = total{r} * kept{r} + weight{r};"""

    def _finish(self, r: int, quads: int, is_own: str) -> str:
        s, splits, size = self.s, self.tiling.splits, self.out.shape[-1]
        joined = shared = ""
        if splits > 1:
            s.declare(f"var<workgroup> $parts: array<vec4f, {WORKGROUP_SIZE}>;")
            others = f"for (var i = lane - split; i < lane - split + {splits}u; i++)"
            joined = f"""$parts[lane] = vec4f(peak{r}, total{r}, 0.0, 0.0);
workgroupBarrier();
var peak = peak{r};
{others} {{ peak = max(peak, $parts[i].x); }}
total{r} = 0.0;
{others} {{ total{r} += $parts[i].y * exp_nonpositive($parts[i].x - peak); }}
workgroupBarrier();"""
            shared = f"""$parts[lane] = sum * exp_nonpositive(peak{r} - peak);
workgroupBarrier();
sum = vec4f();
if (split == 0u) {{ {others} {{ sum += $parts[i]; }} }}
workgroupBarrier();"""
        counts = f"total{r} > 0.0 && !is_nan(total{r})" if self.form.zero_for_nan else "count > 0"
        at = [*self._at, f"query{r}"]
        stores = (
            f"if (n + {c}u < {size}u) {{ {s.store(self.out, [*at, f'(n + {c}u)'], f'y[{c}]')} }}"
            for c in range(4)
        )
        return f"""{{
{joined}
let counts = {counts} && !{self._operand("blind", r, "false")};
let factor = select(1.0 / total{r}, not_a_number(), total{r} == 0.0);
var sums = array({", ".join(f"sum{r}_{d}" for d in range(quads))});
for (var d = 0u; d < {quads}u; d++) {{
var sum = sums[d];
{shared}
let y = select(vec4f(), sum * factor, counts);
let n = column + 4u * d;
if (split == 0u && place == index && {is_own}) {{
{_lines(stores)}
}}
}}
}}"""


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(lines)

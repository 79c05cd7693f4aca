"""The loop nests of all products and convolutions.

A step multiplies four neighbours along the depth of each row by a block of 4 by 4 weights.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ort_core.provider import DType
from ort_core.provider.loops import MOST_ADDITIONS
from ort_core.provider.shapes import Dim, ceil_div, provably_at_least
from ort_dml.webgpu.lowering import RegionBuilder
from ort_dml.webgpu.shader import WORKGROUP_SIZE, Kernel, Shader
from ort_dml.webgpu.storage import F32, wgsl_type
from ort_dml.webgpu.tuning import Tiling

_TILE_STEPS = 4  # the depth of a tile in workgroup memory
_BLOCK_STEPS = 64  # of a long sum, which is added in blocks


@dataclass(frozen=True)
class Product:
    """The depth is `taps` runs of `quads` steps. `declare` gives a shader these functions, in which
    a `column` counts fours:

        $row(batch, row, tap) -> u32                         where `$left` finds the tap
        $left(at, tap, quad) -> vec4
        $scales(batch, tap, column) -> anything              what `$right` needs for the tap
        $right(batch, tap, quad, column, scales) -> $Block
        $finish(batch, row, n, value)                        for one result

    If it `has_absent_taps`, a weight of -0 adds no term.
    """

    dtype: DType
    batch: Dim
    rows: Dim
    columns: Dim
    taps: int
    quads: Dim
    declare: Callable[[Shader], None]
    has_absent_taps: bool = False
    may_have_few_rows: bool = True

    def add_to(self, region: RegionBuilder) -> None:
        target = region.target
        region.add_either(
            self.rows if self.may_have_few_rows else target.tuning.few_rows + 1,
            target.tuning.few_rows,
            lambda: self._kernel(region.shader(is_costly=True), target.tiling("few_rows")),
            lambda: replace(
                self._kernel(region.shader(is_costly=True), target.tiling("product")),
                is_light=False,
            ),
        )

    def _kernel(self, s: Shader, tiling: Tiling) -> Kernel:
        kind = f"vec4<{wgsl_type(self.dtype)}>"
        s.declare(f"struct $Block {{ x: {kind}, y: {kind}, z: {kind}, w: {kind} }}")
        self.declare(s)
        if isinstance(self.columns, int) and self.columns <= 4:
            tiling = replace(tiling, quads=1)
        nest = _Nest(self, s, tiling, kind)
        return nest.shared() if tiling.side else nest.direct()


@dataclass(frozen=True)
class _Nest:
    """An invocation has the rows `row + i * spacing`, and likewise for its columns."""

    p: Product
    s: Shader
    tiling: Tiling
    kind: str

    @property
    def _cells(self) -> list[tuple[int, int]]:
        return [(i, j) for i in range(self.tiling.rows) for j in range(self.tiling.quads)]

    @property
    def _is_long(self) -> bool:
        terms = 4 * self.p.taps * self.p.quads
        return self.p.dtype == F32 and not provably_at_least(
            MOST_ADDITIONS * self.tiling.splits, terms
        )

    def direct(self) -> Kernel:
        """Operands come straight from their buffers."""
        p, s, t = self.p, self.s, self.tiling
        across, width = ceil_div(p.columns, 4), WORKGROUP_SIZE // t.splits
        grid = p.batch, ceil_div(p.rows, t.rows), ceil_div(across, t.quads)
        count = grid[0] * grid[1] * grid[2]
        code, (batch, row, column) = s.unravel("index", grid, "g")
        split = f"lane / {width}u"
        by_tap, by_quad = ("0u", "1u"), ("0u", "1u")
        if p.taps >= t.splits:
            by_tap = split, f"{t.splits}u"
        else:
            by_quad = split, f"{t.splits}u"
        rows, columns = range(t.rows), range(t.quads)
        body = f"""let place = group * {width}u + lane % {width}u;
let index = min(place, {s.uniform(count)} - 1u);
{code}
let batch = {batch};
let row = {row} * {t.rows}u;
let column = {column} * {t.quads}u;
{_lines(f"let column{j} = min(column + {j}u, {s.size(across)} - 1u);" for j in columns)}
{self._start()}
for (var tap = {by_tap[0]}; tap < {s.size(p.taps)}; tap += {by_tap[1]}) {{
{_lines(f"let at{i} = $row(batch, min(row + {i}u, {s.size(p.rows)} - 1u), tap);" for i in rows)}
{_lines(f"let scales{j} = $scales(batch, tap, column{j});" for j in columns)}
for (var quad = {by_quad[0]}; quad < {s.size(p.quads)}; quad += {by_quad[1]}) {{
{_lines(f"let b{j} = $right(batch, tap, quad, column{j}, scales{j});" for j in columns)}
{_lines(f"let a{i} = $left(at{i}, tap, quad);" for i in rows)}
{self._step()}
}}
}}
{self._end()}
{self._join_splits(width) if t.splits > 1 else ""}
if (place != index || lane >= {width}u) {{ return; }}
{self._store(1)}"""
        turns = ceil_div(p.taps * (p.quads + 1), t.splits) + len(self._cells)
        return s.each_group(ceil_div(count, width), WORKGROUP_SIZE, body, turns)

    def shared(self) -> Kernel:
        """A workgroup reads each element of its tiles once."""
        p, s, t = self.p, self.s, self.tiling
        height, width, size = t.side * t.rows, t.side * t.quads, t.side**2
        across, steps = ceil_div(p.columns, 4), p.taps * p.quads
        grid = p.batch, ceil_div(p.rows, height), ceil_div(across, width)
        code, (batch, top, left) = s.unravel("group", grid, "g")
        s.declare(f"var<workgroup> $lefts: array<{self.kind}, {height * _TILE_STEPS}>;")
        s.declare(f"var<workgroup> $rights: array<$Block, {width * _TILE_STEPS}>;")
        end, quads = s.size(steps), s.size(p.quads)
        place = "let tap = 0u; let quad = step;"
        if p.taps > 1:
            place = f"let tap = step / {quads}; let quad = step % {quads};"
        body = f"""{code}
let batch = {batch};
let row = {top} * {height}u + lane / {t.side}u;
let column = {left} * {width}u + lane % {t.side}u;
{self._start()}
for (var first = 0u; first < {end}; first += {_TILE_STEPS}u) {{
for (var i = lane; i < {height * _TILE_STEPS}u; i += {size}u) {{
let step = min(first + i % {_TILE_STEPS}u, {end} - 1u);
{place}
let source = min({top} * {height}u + i / {_TILE_STEPS}u, {s.size(p.rows)} - 1u);
$lefts[i] = $left($row(batch, source, tap), tap, quad);
}}
for (var i = lane; i < {width * _TILE_STEPS}u; i += {size}u) {{
let step = min(first + i / {width}u, {end} - 1u);
{place}
let source = min({left} * {width}u + i % {width}u, {s.size(across)} - 1u);
$rights[i] = $right(batch, tap, quad, source, $scales(batch, tap, source));
}}
workgroupBarrier();
for (var k = 0u; k < min({_TILE_STEPS}u, {end} - first); k++) {{
let lefts = lane / {t.side}u * {_TILE_STEPS}u + k;
let rights = k * {width}u + lane % {t.side}u;
{_lines(f"let b{j} = $rights[rights + {j * t.side}u];" for j in range(t.quads))}
{_lines(f"let a{i} = $lefts[lefts + {i * t.side * _TILE_STEPS}u];" for i in range(t.rows))}
{self._step()}
}}
workgroupBarrier();
}}
{self._end()}
{self._store(t.side)}"""
        return s.each_group(grid[0] * grid[1] * grid[2], size, body, 4 * steps + len(self._cells))

    def _start(self) -> str:
        names = ["sum", "total"] if self._is_long else ["sum"]
        sums = (f"var {name}{i}_{j} = {self.kind}();" for name in names for i, j in self._cells)
        return _lines([*sums, "var added = 0u;" * self._is_long])

    def _step(self) -> str:
        def term(a: str, b: str) -> str:
            if not self.p.has_absent_taps:
                return f"{a} * {b}"
            return f"select({a} * {b}, vec4f(), bitcast<vec4u>({b}) == vec4u(0x80000000u))"

        code = _lines(
            f"sum{i}_{j} += {term(f'a{i}.{k}', f'b{j}.{k}')};"
            for i, j in self._cells
            for k in "xyzw"
        )
        if not self._is_long:
            return code
        moves = _lines(f"total{i}_{j} += sum{i}_{j}; sum{i}_{j} = vec4f();" for i, j in self._cells)
        return f"{code}\nadded++;\nif (added % {_BLOCK_STEPS}u == 0u) {{\n{moves}\n}}"

    def _end(self) -> str:
        sums = (f"sum{i}_{j}" + f" + total{i}_{j}" * self._is_long for i, j in self._cells)
        return f"var sums = array({', '.join(sums)});"

    def _join_splits(self, width: int) -> str:
        count = len(self._cells)
        self.s.declare(
            f"var<workgroup> $parts: array<array<{self.kind}, {count}>, {WORKGROUP_SIZE}>;"
        )
        return f"""$parts[lane] = sums;
workgroupBarrier();
if (lane < {width}u) {{
for (var other = lane + {width}u; other < {WORKGROUP_SIZE}u; other += {width}u) {{
{_lines(f"sums[{n}] += $parts[other][{n}];" for n in range(count))}
}}
}}"""

    def _store(self, spacing: int) -> str:
        """In a loop, so that the epilogue is compiled four times and not for each result."""
        rows, columns, quads = (
            self.s.size(self.p.rows),
            self.s.size(self.p.columns),
            self.tiling.quads,
        )
        guards = [""] * 4
        if self.p.columns % 4 != 0:
            guards = [f"if (n + {k}u < {columns}) " for k in range(4)]
        return f"""for (var i = 0u; i < {len(self._cells)}u; i++) {{
let m = row + i / {quads}u * {spacing}u;
let n = (column + i % {quads}u * {spacing}u) * 4u;
let results = sums[i];
if (m < {rows} && n < {columns}) {{
{_lines(f"{guards[k]}{{ $finish(batch, m, n + {k}u, results[{k}]); }}" for k in range(4))}
}}
}}"""


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(lines)

"""The loop nests of all products and convolutions.

A step multiplies four neighbours along the depth of each row by a block of 4 by 4 weights.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ort_core.provider.loops import MOST_ADDITIONS
from ort_core.provider.shapes import Dim, ceil_div, min_dim, provably_at_least
from ort_dml.webgpu.kernels.steps import Step
from ort_dml.webgpu.lowering import Case, RegionBuilder
from ort_dml.webgpu.shader import Kernel, Shader, lines
from ort_dml.webgpu.tuning import Kind, Tiling

_BLOCK_STEPS = 256  # of a long sum, which is added in blocks
_WIDEST = 4096  # columns that count towards a product's size, since few rows fill no large tile
_NARROW = 8  # fours of columns, up to which a row is used too little to be worth sharing


@dataclass(frozen=True)
class Product:
    """The depth is `taps` runs of `quads` steps. `declare` gives a shader these functions, in which
    a `column` counts fours:

        $row(batch, row) -> anything
        $tap(row, tap) -> u32                                where `$left` finds the tap
        $left(at, tap, quad) -> the step's left operand
        $scales(batch, tap, column) -> anything              what `$right` needs for the tap
        $right(batch, tap, quad, column, scales) -> $Block
        $finish(batch, row, column, sums)

    `fewest_rows` is what `rows` comes to in the smallest run that is worth a kernel.
    """

    step: Step
    batch: Dim
    rows: Dim
    columns: Dim
    taps: int
    quads: Dim
    declare: Callable[[Shader], None]
    fewest_rows: int = 1

    def add_to(self, region: RegionBuilder) -> None:
        tuning, width = region.target.tuning, self.batch * min_dim(self.columns, _WIDEST)
        least = self.fewest_rows * (width if isinstance(width, int) else 1)
        cases = [
            Case(self.rows * width, limit, partial(self._kernel, region, kind))
            for kind, limit in tuning.product_sizes.items()
            if limit >= least
        ]
        if self.fewest_rows <= tuning.few_rows:
            few = partial(self._kernel, region, "few_rows")
            cases.insert(0, Case(self.rows, tuning.few_rows, few))
        region.add_first(cases, partial(self._kernel, region, "large_product"))

    def _kernel(self, region: RegionBuilder, kind: Kind) -> Kernel:
        s, tiling = region.shader(is_costly=True), self._fitted(region.target.tiling(kind))
        s.declare(self.step.block)
        self.declare(s)
        nest = _Nest(self, s, tiling)
        return replace(
            nest.shared() if tiling.across else nest.direct(), is_light=not tiling.across
        )

    def _fitted(self, t: Tiling) -> Tiling:
        """Narrower, if much of a tile would lie past the last column."""
        if isinstance(self.quads, int):
            steps = self.taps * self.quads
            while t.splits > max(steps // 2, 1):
                t = replace(t, splits=t.splits // 2)
        if not isinstance(self.columns, int):
            return t
        across = -(-self.columns // 4)
        if t.across and across <= _NARROW:
            return Tiling(4, lanes=t.lanes)
        width = max(t.across, 1) * t.quads
        if t.quads > 1 and -across % width > -across % (width // 2) + across // 8:
            return replace(t, quads=t.quads // 2)
        return t


@dataclass(frozen=True)
class _Nest:
    """An invocation has the rows `row + i * spacing`, and likewise for its columns."""

    p: Product
    s: Shader
    tiling: Tiling

    @property
    def _sums(self) -> list[str]:
        return [f"sum{i}_{j}" for i in range(self.tiling.rows) for j in range(self.tiling.quads)]

    @property
    def _is_long(self) -> bool:
        terms = 4 * self.p.taps * self.p.quads
        return self.p.step.rounds and not provably_at_least(
            MOST_ADDITIONS * self.tiling.splits, terms
        )

    def direct(self) -> Kernel:
        """Operands come straight from their buffers."""
        p, s, t = self.p, self.s, self.tiling
        across, width = ceil_div(p.columns, 4), t.lanes // t.splits
        grid = p.batch, ceil_div(p.rows, t.rows), ceil_div(across, t.quads)
        count = grid[0] * grid[1] * grid[2]
        code, (batch, row, column) = s.unravel("index", grid, "g")
        taps = _tap_splits(p, t.splits)
        quads = t.splits // taps
        rows, columns = range(t.rows), range(t.quads)
        last_row, last_column = s.size(p.rows - 1), s.size(across - 1)
        flush = f"added++;\nif (added % {_BLOCK_STEPS}u == 0u) {{\n{self._flush()}\n}}"
        body = f"""let place = group * {width}u + lane % {width}u;
let split = lane / {width}u;
let index = min(place, {s.uniform(count)} - 1u);
{code}
let batch = {batch};
let row = {row} * {t.rows}u;
let column = {column} * {t.quads}u;
{lines(f"let row{i} = $row(batch, min(row + {i}u, {last_row}));" for i in rows)}
{lines(f"let column{j} = min(column + {j}u, {last_column});" for j in columns)}
{self._start()}
var added = 0u;
for (var tap = split / {quads}u; tap < {s.size(p.taps)}; tap += {taps}u) {{
{lines(f"let at{i} = $tap(row{i}, tap);" for i in rows)}
{lines(f"let scales{j} = $scales(batch, tap, column{j});" for j in columns)}
for (var quad = split % {quads}u; quad < {s.size(p.quads)}; quad += {quads}u) {{
{lines(f"let b{j} = $right(batch, tap, quad, column{j}, scales{j});" for j in columns)}
{self._step(lambda i: f"$left(at{i}, tap, quad)")}
{flush * self._is_long}
}}
}}
{self._end()}
{self._store_joined(width) if t.splits > 1 else f"if (place == index) {self._store(1, 1)}"}"""
        turns = ceil_div(p.taps, taps) * (ceil_div(p.quads, quads) + 1) + t.splits + t.rows
        return s.each_group(ceil_div(count, width), t.lanes, body, turns * self._cost)

    def shared(self) -> Kernel:
        """A workgroup reads each element of its tiles once, while it multiplies the last tiles."""
        p, s, t = self.p, self.s, self.tiling
        down, parts = t.lanes // t.across, p.step.parts
        height, width = down * t.rows, t.across * t.quads
        across, steps = ceil_div(p.columns, 4), p.taps * p.quads
        grid = p.batch, ceil_div(p.rows, height), ceil_div(across, width)
        code, (batch, top, left) = s.unravel("group", grid, "g")
        pitch, blocks, end = height + 1, width * t.steps, s.size(steps)
        s.declare(f"var<workgroup> $lefts: array<{p.step.left}, {pitch * t.steps}>;")
        s.declare(f"var<workgroup> $rights: array<{p.step.part}, {blocks * len(parts)}>;")
        # The rows that an invocation loads are `apart`, and so are the steps of its blocks.
        lefts = range(0, height, t.lanes // t.steps)
        rights = range(0, t.steps, t.lanes // width)
        is_loader = f"lane < {blocks}u" if blocks < t.lanes else "true"
        quads, last_row = s.size(p.quads), s.size(p.rows - 1)

        def at(step: str, loads: str, absent: str) -> str:
            tap = f"step / {quads}" if p.taps > 1 else "0u"
            found = f"let tap = {tap};\nlet quad = step - tap * {quads};\n{loads}"
            if steps % t.steps == 0:
                return f"{{\nlet step = {step};\n{found}\n}}"
            return (
                f"{{\nlet step = {step};\nif (step < {end}) {{\n{found}\n}} else {{ {absent} }}\n}}"
            )

        left_loads = at(
            f"first + lane % {t.steps}u",
            lines(f"left{n} = $left($tap(row{n}, tap), tap, quad);" for n in lefts),
            " ".join(f"left{n} = {p.step.left}();" for n in lefts),
        )
        right_loads = lines(
            at(
                f"first + lane / {width}u + {n}u",
                f"right{n} = $right(batch, tap, quad, source, $scales(batch, tap, source));",
                f"right{n} = $Block();",
            )
            for n in rights
        )

        def multiply(k: int) -> str:
            def block(j: int) -> str:
                first = k * width + j * t.across
                places = (f"x + {n * blocks + first}u" for n in range(len(parts)))
                return f"let b{j} = $Block({', '.join(f'$rights[{place}]' for place in places)});"

            step = self._step(lambda i: f"$lefts[y + {k * pitch + i * down}u]")
            return f"{{\n{lines(map(block, range(t.quads)))}\n{step}\n}}"

        loads = f"{left_loads}\nif ({is_loader}) {{\n{right_loads}\n}}"
        flush = f"if (first % {_BLOCK_STEPS}u == 0u) {{\n{self._flush()}\n}}"
        body = f"""{code}
let batch = {batch};
let y = lane / {t.across}u;
let x = lane % {t.across}u;
let top = {top} * {height}u + lane / {t.steps}u;
let source = min({left} * {width}u + lane % {width}u, {s.size(across - 1)});
{lines(f"let row{n} = $row(batch, min(top + {n}u, {last_row}));" for n in lefts)}
{lines(f"var left{n}: {p.step.left};" for n in lefts)}
{lines(f"var right{n}: $Block;" for n in rights)}
{self._start()}
var first = 0u;
if (first < {end}) {{
{loads}
}}
while (first < {end}) {{
let own = lane % {t.steps}u * {pitch}u + lane / {t.steps}u;
{lines(f"$lefts[own + {n}u] = left{n};" for n in lefts)}
if ({is_loader}) {{
{
            lines(
                f"$rights[lane + {k * blocks + n * width}u] = right{n}.{part};"
                for n in rights
                for k, part in enumerate(parts)
            )
        }
}}
workgroupBarrier();
first += {t.steps}u;
if (first < {end}) {{
{loads}
}}
{lines(map(multiply, range(t.steps)))}
{flush * self._is_long}
workgroupBarrier();
}}
{self._end()}
let row = {top} * {height}u + y;
let column = {left} * {width}u + x;
{self._store(down, t.across)}"""
        turns = (steps + t.rows) * self._cost
        return s.each_group(grid[0] * grid[1] * grid[2], t.lanes, body, turns)

    @property
    def _cost(self) -> int:
        """Of a step, in turns of 64 multiply-adds."""
        return 1 if self.tiling.across == 0 else max(len(self._sums) // 4, 1)

    def _start(self) -> str:
        kind = self.p.step.sums
        totals = f"var totals: array<{kind}, {len(self._sums)}>;\nlet zero = {self.s.uniform(0)};"
        return lines([*(f"var {name} = {kind}();" for name in self._sums), totals * self._is_long])

    def _step(self, left: Callable[[int], str]) -> str:
        return lines(
            f"let a{i} = {left(i)};\n"
            + lines(
                self.p.step.add(f"sum{i}_{j}", f"a{i}", f"b{j}") for j in range(self.tiling.quads)
            )
            for i in range(self.tiling.rows)
        )

    def _flush(self) -> str:
        """An index that the compiler cannot know keeps the totals out of the registers."""
        sums = enumerate(self._sums)
        return lines(f"totals[zero + {n}u] += {name}; {name} = vec4f();" for n, name in sums)

    def _end(self) -> str:
        sums = enumerate(self._sums if self._is_long else ())
        return lines(f"{name} += totals[zero + {n}u];" for n, name in sums)

    def _is_inside(self, row: str, column: str) -> str:
        across = ceil_div(self.p.columns, 4)
        return f"{row} < {self.s.size(self.p.rows)} && {column} < {self.s.size(across)}"

    def _store_joined(self, width: int) -> str:
        """The invocations that shared a tile's depth now share its results."""
        t, sums = self.tiling, self._sums
        scratch = self.s.scratch(self.p.step.sums, len(sums) * t.lanes)
        parts = (f"{scratch}[lane + {n * t.lanes}u] = {name};" for n, name in enumerate(sums))
        return f"""{lines(parts)}
workgroupBarrier();
for (var i = split; i < {len(sums)}u; i += {t.splits}u) {{
var sum = {self.p.step.sums}();
for (var k = 0u; k < {t.lanes}u; k += {width}u) {{
sum += {scratch}[i * {t.lanes}u + lane % {width}u + k];
}}
let m = row + i / {t.quads}u;
let n = column + i % {t.quads}u;
if (place == index && {self._is_inside("m", "n")}) {{ $finish(batch, m, n, sum); }}
}}"""

    def _store(self, down: int, across: int) -> str:
        """In a loop, so that the epilogue is compiled once. The sums move up after each turn,
        since an array with a running index would not stay in registers.
        """
        t, sums = self.tiling, self._sums
        return f"""{{
for (var i = 0u; i < {self.s.uniform(t.rows)}; i++) {{
let m = row + i * {down}u;
{
            lines(
                f"if ({self._is_inside('m', n)}) {{ $finish(batch, m, {n}, {sums[j]}); }}"
                for j in range(t.quads)
                for n in [f"(column + {j * across}u)"]
            )
        }
{lines(f"{upper} = {lower};" for upper, lower in zip(sums, sums[t.quads :], strict=False))}
}}
}}"""


def _tap_splits(p: Product, splits: int) -> int:
    """How many of the splits take different taps. The others take different quads of a tap."""
    if not isinstance(p.quads, int):
        return 1
    quads = p.quads
    choices = (1 << n for n in range(splits.bit_length()))
    return min(choices, key=lambda n: -(-p.taps // n) * (-(-quads * n // splits) + 1))

"""The loop nest of a product whose workgroups keep tiles of their operands in their memory.

The invocations read the next tiles into registers while they multiply the last ones.
"""

from __future__ import annotations

from dataclasses import dataclass

from ort_core.provider.shapes import ceil_div, product
from ort_dml.webgpu.kernels.nest import Nest
from ort_dml.webgpu.shader import Kernel, lines


@dataclass(frozen=True)
class SharedNest(Nest):
    """`$lefts` is [steps, height + 1], and `$rights` [a block's parts, steps, width]."""

    @property
    def _down(self) -> int:
        return self.tiling.lanes // self.tiling.across

    @property
    def _height(self) -> int:
        return self._down * self.tiling.rows

    @property
    def _width(self) -> int:
        return self.tiling.across * self.tiling.quads

    @property
    def _blocks(self) -> int:
        return self._width * self.tiling.steps

    @property
    def _lefts(self) -> range:
        """The rows that an invocation reads, from its first."""
        return range(0, self._height, self.tiling.lanes // self.tiling.steps)

    @property
    def _rights(self) -> range:
        """The steps whose blocks an invocation reads, from its first."""
        return range(0, self.tiling.steps, self.tiling.lanes // self._width)

    def kernel(self) -> Kernel:
        p, s, t, height, width = self.p, self.s, self.tiling, self._height, self._width
        grid = p.batch, ceil_div(p.rows, height), ceil_div(p.across, width)
        code, (batch, top, left) = s.unravel("group", grid, "g")
        s.declare(f"var<workgroup> $lefts: array<{p.step.left}, {(height + 1) * t.steps}>;")
        s.declare(
            f"var<workgroup> $rights: array<{p.step.part}, {self._blocks * len(p.step.parts)}>;"
        )
        end, last_row = s.size(p.taps * p.quads), s.size(p.rows - 1)
        read = f"if (first < {end}) {{\n{self._read(end)}\n}}"
        body = f"""{code}
let batch = {batch};
let y = lane / {t.across}u;
let x = lane % {t.across}u;
let top = {top} * {height}u + lane / {t.steps}u;
let source = min({left} * {width}u + lane % {width}u, {s.size(p.across - 1)});
{lines(f"let row{n} = $row(batch, min(top + {n}u, {last_row}));" for n in self._lefts)}
{lines(f"var left{n}: {p.step.left};" for n in self._lefts)}
{lines(f"var right{n}: $Block;" for n in self._rights)}
{self.start()}
var first = 0u;
{read}
while (first < {end}) {{
{self._share()}
workgroupBarrier();
first += {t.steps}u;
{read}
{lines(map(self._multiply, range(t.steps)))}
{self.end_of_block("first")}
workgroupBarrier();
}}
{self.end()}
let row = {top} * {height}u + y;
let column = {left} * {width}u + x;
{self.store(self._down, t.across)}"""
        turns = (p.taps * p.quads + t.rows) * max(len(self.sums) // 4, 1)
        return s.each_group(product(grid), t.lanes, body, turns)

    def _if_it_has_blocks(self, code: str) -> str:
        if self._blocks >= self.tiling.lanes:
            return code
        return f"if (lane < {self._blocks}u) {{\n{code}\n}}"

    def _read(self, end: str) -> str:
        """From the step `first` on. Past the `end` there are zeros."""
        p, t, quads = self.p, self.tiling, self.s.size(self.p.quads)

        def at(step: str, kind: str, values: dict[str, str]) -> str:
            tap = f"step / {quads}" if p.taps > 1 else "0u"
            reads = lines(f"{name} = {value};" for name, value in values.items())
            code = f"let tap = {tap};\nlet quad = step - tap * {quads};\n{reads}"
            if p.taps * p.quads % t.steps != 0:
                zeros = " ".join(f"{name} = {kind}();" for name in values)
                code = f"if (step < {end}) {{\n{code}\n}} else {{ {zeros} }}"
            return f"{{\nlet step = first + {step};\n{code}\n}}"

        lefts = {f"left{n}": f"$left($tap(row{n}, tap), tap, quad)" for n in self._lefts}
        block = "$right(batch, tap, quad, source, $scales(batch, tap, source))"
        rights = lines(
            at(f"lane / {self._width}u + {n}u", "$Block", {f"right{n}": block})
            for n in self._rights
        )
        return lines([at(f"lane % {t.steps}u", p.step.left, lefts), self._if_it_has_blocks(rights)])

    def _share(self) -> str:
        own = f"lane % {self.tiling.steps}u * {self._height + 1}u + lane / {self.tiling.steps}u"
        rights = lines(
            f"$rights[lane + {k * self._blocks + n * self._width}u] = right{n}.{part};"
            for n in self._rights
            for k, part in enumerate(self.p.step.parts)
        )
        lefts = (f"$lefts[{own} + {n}u] = left{n};" for n in self._lefts)
        return lines([*lefts, self._if_it_has_blocks(rights)])

    def _multiply(self, step: int) -> str:
        def block(j: int) -> str:
            first, count = step * self._width + j * self.tiling.across, len(self.p.step.parts)
            parts = (f"$rights[x + {first + k * self._blocks}u]" for k in range(count))
            return f"let b{j} = $Block({', '.join(parts)});"

        terms = self.step(lambda i: f"$lefts[y + {step * (self._height + 1) + i * self._down}u]")
        return f"{{\n{lines(map(block, range(self.tiling.quads)))}\n{terms}\n}}"

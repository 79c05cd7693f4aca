"""A product, and what its loop nests share: the sums of an invocation, from start to store.

A step multiplies four neighbours along the depth of each row by a block of 4 by 4 weights.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ort_core.provider.loops import MOST_ADDITIONS
from ort_core.provider.shapes import Dim, ceil_div, provably_at_least
from ort_dml.webgpu.kernels.steps import Step
from ort_dml.webgpu.shader import Shader, lines
from ort_dml.webgpu.tuning import Tiling

_BLOCK_STEPS = 256  # of a long sum, which is added in blocks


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

    @property
    def across(self) -> Dim:
        return ceil_div(self.columns, 4)


@dataclass(frozen=True)
class Nest:
    p: Product
    s: Shader
    tiling: Tiling

    @property
    def sums(self) -> list[str]:
        return [f"sum{i}_{j}" for i in range(self.tiling.rows) for j in range(self.tiling.quads)]

    @property
    def _is_long(self) -> bool:
        most, terms = MOST_ADDITIONS * self.tiling.splits, 4 * self.p.taps * self.p.quads
        return self.p.step.rounds and not provably_at_least(most, terms)

    def start(self) -> str:
        kind = self.p.step.sums
        totals = f"var totals: array<{kind}, {len(self.sums)}>;\nlet zero = {self.s.uniform(0)};"
        return lines([*(f"var {name} = {kind}();" for name in self.sums), totals * self._is_long])

    def step(self, left: Callable[[int], str]) -> str:
        """Multiplies each row, which `left` gives, by the blocks `b0` and on."""
        code = []
        for i in range(self.tiling.rows):
            code.append(f"let a{i} = {left(i)};")
            code += (
                self.p.step.add(f"sum{i}_{j}", f"a{i}", f"b{j}") for j in range(self.tiling.quads)
            )
        return lines(code)

    def end_of_block(self, steps: str) -> str:
        """An index that the compiler cannot know keeps the totals out of the registers."""
        if not self._is_long:
            return ""
        moves = (f"totals[zero + {n}u] += {x}; {x} = vec4f();" for n, x in enumerate(self.sums))
        return f"if ({steps} % {_BLOCK_STEPS}u == 0u) {{\n{lines(moves)}\n}}"

    def end(self) -> str:
        sums = enumerate(self.sums if self._is_long else ())
        return lines(f"{name} += totals[zero + {n}u];" for n, name in sums)

    def finish(self, row: str, column: str, sums: str) -> str:
        rows, across = self.s.size(self.p.rows), self.s.size(self.p.across)
        call = f"$finish(batch, {row}, {column}, {sums});"
        return f"if ({row} < {rows} && {column} < {across}) {{ {call} }}"

    def store(self, down: int, across: int) -> str:
        """From `row` and `column` on, so far apart. A loop has the epilogue compiled once, and the
        sums move up after each turn, since an array with a running index would leave the registers.
        """
        t, sums = self.tiling, self.sums
        stores = (self.finish("m", f"column + {j * across}u", sums[j]) for j in range(t.quads))
        moves = (f"{upper} = {lower};" for upper, lower in zip(sums, sums[t.quads :], strict=False))
        return f"""for (var i = 0u; i < {self.s.uniform(t.rows)}; i++) {{
let m = row + i * {down}u;
{lines(stores)}
{lines(moves)}
}}"""

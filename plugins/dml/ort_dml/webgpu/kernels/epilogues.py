"""The output of a kernel, together with the element-wise work that was fused into it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ort_core.provider import DType, Expr
from ort_core.provider.expr import variable
from ort_core.provider.loops import FusibleOp, is_a
from ort_dml.webgpu.kernels.vectors import store_four
from ort_dml.webgpu.lowering import RegionBuilder
from ort_dml.webgpu.shader import Coordinates, Shader
from ort_dml.webgpu.storage import View


@dataclass(frozen=True)
class Results:
    """`views` are the output, and then the epilogue's further inputs."""

    expr: Expr
    views: Sequence[View]

    @staticmethod
    def of(region: RegionBuilder, out: View) -> Results:
        assert is_a(region.node, FusibleOp)
        operands = (region.view(value).broadcast(out.shape) for value in region.node.captures)
        return Results(region.node.op.epilogue, (out, *operands))

    def changed(self, change: Callable[[View], View]) -> Results:
        return Results(self.expr, tuple(map(change, self.views)))

    def store(self, s: Shader, at: Coordinates, value: str, dtype: DType) -> str:
        known = {variable(0, dtype): value}
        code = s.evaluate(self.expr, known, self.views, at)
        return f"{code}\n{s.store(self.views[0], at, known[self.expr])}"

    def store_four(self, s: Shader, at: Sequence[str], axis: int, values: str, dtype: DType) -> str:
        """From `at` on along `axis`, as far as that goes. `at[axis]` is a multiple of 4."""
        out = self.views[0]
        if out.has_vectors(axis):
            return store_four(s, self.expr, self.views, out, at, axis, {variable(0, dtype): values})
        place = [f"({c} + k)" if n == axis else c for n, c in enumerate(at)]
        return f"""let four = {values};
for (var k = 0u; k < min(4u, {s.size(out.shape[axis])} - {at[axis]}); k++) {{
{self.store(s, place, "four[k]", dtype)}
}}"""

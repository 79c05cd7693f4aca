"""The output of a kernel, together with the element-wise work that was fused into it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ort_core.provider import Expr
from ort_core.provider.loops import FusibleOp, is_a
from ort_core.provider.shapes import Shape
from ort_cpu.codegen import primitives
from ort_cpu.kernels.base import Epilogue
from ort_cpu.lowering.builder import RegionBuilder
from ort_cpu.lowering.loops import aligned_operand
from ort_cpu.lowering.tables import tabulated
from ort_cpu.lowering.views import View


@dataclass(frozen=True)
class Results:
    """`views` are the epilogue's operands and then its output. Vectors run along the last axis."""

    expr: Expr
    views: tuple[View, ...]

    @staticmethod
    def of(region: RegionBuilder, order: Sequence[int]) -> Results:
        """Those of the node that is being lowered, with its axes taken in `order`."""
        node, out = region.node, region.output(order)
        operands = [
            aligned_operand(region, region.view(v), out.shape, order[-1]) for v in node.captures
        ]
        own = [region.views[value] for value in node.inputs if value in region.views]
        region.may_replace(operands, out, own)
        assert is_a(node, FusibleOp)
        expr, tables = tabulated(region, node.op.epilogue, 1 + len(operands))
        operands += [table.broadcast(out.shape) for table in tables]
        return Results(expr, tuple(view.transposed(order) for view in (*operands, out)))

    @property
    def cycles(self) -> int:
        """For one vector."""
        return primitives.cost(self.expr) // 3 + 1

    def changed(self, change: Callable[[View], View]) -> Results:
        return Results(self.expr, tuple(map(change, self.views)))

    def epilogue(self, strides: Sequence[Shape] | None = None) -> Epilogue:
        """`strides` replace those of each view's leading axes."""
        leading = strides or [view.strides[:-1] for view in self.views]
        *operands, out = (
            view.access(
                [*steps, view.strides[-1] if view.shape[-1] != 1 else int(view is self.views[-1])]
            )
            for view, steps in zip(self.views, leading, strict=True)
        )
        return Epilogue(self.expr, tuple(operands), out)

"""What a lowering works with, and the table of lowerings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from ort_core.provider import Array, DType, Expr, Graph, Value
from ort_core.provider.loops import LoopOp
from ort_core.provider.shapes import Dim, Shape, max_dim, min_dim, product, symbol
from ort_dml.webgpu.shader import Kernel, Shader
from ort_dml.webgpu.storage import Buffer, View, wide_dtype
from ort_dml.webgpu.tuning import Kind, Tiling, Tuning
from ort_dml.webgpu.weights import Weights

_Lowering = TypeVar("_Lowering", bound=Callable[..., View])
lowerings: dict[type[LoopOp], Callable[..., View]] = {}


def lowering(*kinds: type[LoopOp]) -> Callable[[_Lowering], _Lowering]:
    """Registers `lower(region, op, *inputs)`, which adds an op's kernels and returns its output."""

    def register(lower: _Lowering) -> _Lowering:
        lowerings.update(dict.fromkeys(kinds, lower))
        return lower

    return register


@dataclass(frozen=True)
class Target:
    """What code depends on. `tiling` gives the choice for a kind of kernel."""

    tuning: Tuning
    tiling: Callable[[Kind], Tiling]
    binding_count: int
    uniform_alignment: int
    workgroup_memory: int
    has_subgroups: bool


@dataclass(frozen=True)
class Case:
    """A kernel for the runs in which `size` is at most `limit`."""

    size: Dim
    limit: int
    kernel: Callable[[], Kernel]


@dataclass(frozen=True)
class Elementwise:
    """`out`, which fills its buffer, is `expr` of the `operands`."""

    expr: Expr
    operands: Sequence[View]
    out: View


class RegionBuilder:
    """`in_place` has the outputs that may overwrite an input, with the symbol that is 1 if so."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.target = graph, target
        self.kernels: list[Kernel] = []
        self.elementwise: dict[Buffer | None, Elementwise] = {}
        self.number, self.node = 0, graph.nodes[0]
        self.in_place: dict[Value, tuple[Value, Dim]] = {}
        self.views = {
            value: View.dense(Buffer(value.dtype, product(value.shape)), value.dtype, value.shape)
            for value in graph.inputs
        }

    def view(self, value: Value) -> View:
        if value not in self.views:
            self.views[value] = constant(value.array)
        return self.views[value]

    def temporary(self, dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> View:
        return View.dense(Buffer(wide_dtype(dtype), product(shape)), dtype, shape, order)

    def output(self, order: Sequence[int] | None = None) -> View:
        """Memory for the node's output. One that leaves the region is row-major."""
        value = self.node.output
        return self.temporary(
            value.dtype, value.shape, None if self.graph.is_output(value) else order
        )

    def may_overwrite(self, source: Value, out: View) -> Dim:
        """1 in a run that has the node's output where `source` was, and something else there."""
        output = self.node.output
        is_exact = out.buffer and out.buffer.dtype == output.dtype
        if is_exact and source in self.graph.inputs and self.graph.is_output(output):
            return self.in_place.setdefault(output, (source, symbol("in_place")))[1]
        return 0

    def shader(self, is_costly: bool = False) -> Shader:
        return Shader(self.number, is_costly)

    def add(self, kernel: Kernel) -> None:
        self.kernels.append(kernel)

    def add_first(self, cases: Iterable[Case], *otherwise: Callable[[], Kernel]) -> None:
        """Each run takes the kernel of the first case that holds."""
        is_left: Dim = 1
        for case in cases:
            holds = max_dim(min_dim(case.limit + 1 - case.size, 1), 0)
            if (condition := min_dim(is_left, holds)) != 0:
                self.add(replace(case.kernel(), condition=condition))
            if (is_left := min_dim(is_left, 1 - holds)) == 0:
                return
        for kernel in otherwise:
            self.add(replace(kernel(), condition=is_left))


def constant(array: Array) -> View:
    array = np.asarray(array)
    return View.dense(Buffer(array.dtype, array.size, Weights(array)), array.dtype, array.shape)

"""A compiled graph, and the sizes for which it is right."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import getitem
from typing import Any, TypeAlias

from ort_core.provider import KernelSequence
from ort_core.provider.shapes import DimFunction
from ort_cpu.runtime.region import Frame, Region

Bound: TypeAlias = Callable[[tuple[Any, ...]], tuple[Any, ...]]
"""A program for inputs of certain shapes. Python calls it faster for taking them as one tuple."""


@dataclass(frozen=True)
class OnlyRegion:
    """A region that is the whole program, and the positions of its symbols and its inputs."""

    region: Region
    symbols: tuple[int, ...]
    inputs: tuple[int, ...]

    def frame(self, sizes: Sequence[int], shapes: Sequence[Any], inputs: Sequence[Any]) -> Frame:
        frame = self.region.frame([*map(sizes.__getitem__, self.symbols)])
        if [*map(shapes.__getitem__, self.inputs)] != frame.input_shapes:
            self.region.refuse_shapes(frame, [inputs[position] for position in self.inputs])
        return frame

    def bind(self, frame: Frame, input_count: int) -> Bound:
        run, positions = self.region.run, self.inputs
        if positions == tuple(range(input_count)):
            return lambda inputs: run(frame, inputs)
        return lambda inputs: run(frame, [*map(inputs.__getitem__, positions)])


@dataclass(frozen=True)
class Variant:
    """A compiled graph. It is right for the sizes of `axes` at which the first `equalities` of
    `guards` are 0 and the rest at least 0. `steps` takes those sizes and then the inputs.
    """

    inputs: tuple[int, ...]  # that of each of the axes
    axes: tuple[int, ...]
    guards: DimFunction
    equalities: int
    steps: KernelSequence
    only_region: OnlyRegion | None
    is_guarded: bool

    def sizes(self, shapes: Sequence[Any]) -> list[int] | None:
        """Those of the free axes, if the variant is right for them."""
        sizes = [*map(getitem, map(shapes.__getitem__, self.inputs), self.axes)]
        slacks = self.guards(*sizes)
        is_unequal, rest = any(slacks[: self.equalities]), slacks[self.equalities :]
        return None if is_unequal or min(rest, default=0) < 0 else sizes

    def bind(self, shapes: Sequence[Any], inputs: Sequence[Any]) -> Bound | None:
        if (sizes := self.sizes(shapes)) is None:
            return None
        if only := self.only_region:
            return only.bind(only.frame(sizes, shapes, inputs), len(inputs))
        run, given = self.steps.run, tuple(sizes)
        return lambda inputs: run(*given + inputs)

"""What a shape rule works with, and the table of rules."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from itertools import zip_longest

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.dims import (
    Dim,
    Shape,
    broadcast_dim,
    max_dim,
    min_dim,
    provably_at_least,
    symbol,
)
from ort_core.graph.nodes import Check, Node, Value
from ort_core.graph.op_table import OpFunctions
from ort_core.shapes.assumptions import Assumptions

INT64 = np.dtype(np.int64)
_MAX_RANK = 64  # NumPy's limit

shape_rules = OpFunctions()
"""`rule(infer, *inputs, **attributes)` returns an output's type, or a list with one for each.

A bare shape stands for a tensor of the first input's dtype. A rule raises ValueError for operands
that can never fit, and `Unsupported` to leave the node to onnx's inference.
"""


class Inference:
    """Collects what one node needs of the sizes in a run."""

    def __init__(self, node: Node, assumptions: Assumptions | None) -> None:
        self.node = node
        self.checks: list[Check] = []
        self._assumptions = assumptions

    def fresh(self) -> Dim:
        """A size that only the run can tell."""
        return symbol(f"?{self.node.op_type}")

    def sizes(self, value: Value) -> Shape:
        """The elements of an input such as a target shape, or fresh sizes if a run decides them."""
        if is_known(value):
            return value.integers
        if (count := math.prod(value.fixed_shape)) > _MAX_RANK:
            raise ValueError(f"{value.name!r} has {count} elements, which is more than any rank")
        return tuple(self.fresh() for _ in range(count))

    def same_shape(self, shape: Shape, needed: Shape, what: str) -> None:
        if len(shape) != len(needed):
            raise ValueError(f"the shape of {what} is {list(shape)}, and must be {list(needed)}")
        for axis, (size, goal) in enumerate(zip(shape, needed, strict=True)):
            self.equal(size, goal, f"the actual and the needed size of {what} along axis {axis}")

    def equal(self, a: Dim, b: Dim, what: str) -> Dim:
        """Require two sizes to be equal, and return the better known one."""
        if a == b:
            return a
        self._require(Check(a - b, True, what + " differ: {} and {}", (a, b)))
        assumed = self._assume_equal(a, b)
        return assumed if assumed is not None else b if isinstance(b, int) else a

    def equal_unless_empty(self, a: Dim, b: Dim, lengths: tuple[Dim, Dim], what: str) -> Dim:
        """The size that two joined operands share. One whose length is 0 may have another."""
        first, second = (min_dim(length, 1) for length in lengths)
        are_fixed = isinstance(a, int) and isinstance(b, int) and 0 not in (a, b)
        if a == b or are_fixed or first == second == 1:
            return self.equal(a, b, what)
        self._require(Check((a - b) * first * second, True, what + " differ: {} and {}", (a, b)))
        assumed = self._assume_equal(a, b)
        return max_dim(a + (b - a) * (1 - first) * second, 0) if assumed is None else assumed

    def either(self, dim: Dim, first: Dim, second: Dim, message: str) -> None:
        """Require `dim` to be one of two sizes. The message shows the three."""
        self._require(Check((dim - first) * (dim - second), True, message, (dim, first, second)))

    def at_least(self, dim: Dim, floor: Dim, message: str, *shown: Dim) -> None:
        if not provably_at_least(dim, floor):
            self._require(Check(dim - floor, False, message, shown))

    def likely_at_least(self, dim: Dim, floor: Dim) -> bool:
        """Whether a rule may rely on `dim >= floor`, which usually holds."""
        if provably_at_least(dim, floor):
            return True
        return self._assumptions is not None and self._assumptions.assume_natural(dim - floor)

    def likely_alike(self, role: Hashable, dim: Dim) -> Dim:
        """One form for sizes that never meet, but are usually equal since they have one role."""
        return self._assumptions.assume_alike(role, dim) if self._assumptions else dim

    def broadcast(self, *shapes: Shape) -> Shape:
        if (half := len(shapes) // 2) > 4:  # one after another, their symbols would pile up
            return self.broadcast(self.broadcast(*shapes[:half]), self.broadcast(*shapes[half:]))
        result = shapes[0]
        for shape in shapes[1:]:
            if shape != result:
                pairs = zip_longest(reversed(result), reversed(shape), fillvalue=1)
                result = tuple(self._broadcast(a, b) for a, b in pairs)[::-1]
        return result

    def broadcast_to(self, shape: Shape, target: Shape, what: str) -> None:
        """Require `shape` to broadcast to `target` without growing it."""
        if len(shape) > len(target):
            raise ValueError(f"{what} has rank {len(shape)}, and must broadcast to {list(target)}")
        for size, goal in zip(reversed(shape), reversed(target), strict=False):
            if size not in (1, goal):
                message = what + " has size {}, which does not broadcast to {}"
                self._require(Check((size - goal) * (size - 1), True, message, (size, goal)))
                self._assume_equal(size, goal)

    def _broadcast(self, a: Dim, b: Dim) -> Dim:
        if a == b or a == 1 or b == 1:
            return broadcast_dim(a, b)
        message = "the sizes {} and {} do not broadcast"
        self._require(Check((a - b) * (a - 1) * (b - 1), True, message, (a, b)))
        assumed = self._assume_equal(a, b)
        return broadcast_dim(a, b) if assumed is None else assumed

    def _assume_equal(self, a: Dim, b: Dim) -> Dim | None:
        return self._assumptions.assume_equal(a, b) if self._assumptions else None

    def _require(self, check: Check) -> None:
        if not isinstance(check.slack, int):
            self.checks.append(check)
        elif not check.holds(check.slack):
            raise ValueError(check.message.format(*check.shown))


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normal_axes(axes: Iterable[int], rank: int) -> list[int]:
    result = [normal_axis(axis, rank) for axis in axes]
    if len(set(result)) < len(result):
        raise ValueError(f"the axes {result} repeat")
    return result


def distinct_axes(axes: Iterable[int], rank: int) -> list[int]:
    """For the ops to which an axis that is named twice means the same as once.

    As in PyTorch, a scalar may be given the axis 0 or -1, which means none.
    """
    return sorted({normal_axis(axis, rank) for axis in axes if rank or axis not in (0, -1)})


def is_known(value: Value) -> bool:
    """Whether `value.integers` has an answer."""
    return value.constant is not None or value.content is not None


def fixed_integers(value: Value | None) -> list[int]:
    """The elements of a constant, or none for an omitted input."""
    if value is not None and value.dtype.kind not in "iu":
        raise Unsupported(f"{value.name!r} holds {value.dtype}, not integers")
    return [] if value is None else value.array.ravel().tolist()


def with_dim(shape: Shape, axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])

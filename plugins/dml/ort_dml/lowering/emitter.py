"""What builders write operators with."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ort_core.provider import DType, InvalidArgument, Unsupported
from ort_dml import operators as dml
from ort_dml.checks import Check
from ort_dml.directml.backend import DirectMlBackend
from ort_dml.tensors import FLOAT16, FLOAT32, Buffer, Given, Sizes, Tensor, device_dtype, merge_axes

MAX_RANK = 8


def constant(data: ArrayLike, dtype: DType | None = None) -> Tensor:
    array = np.asarray(data, dtype)
    buffer = Buffer(device_dtype(array.dtype), array.size, content=Given(array))
    return Tensor.dense(buffer, array.shape)


class Emitter:
    """Collects operators. A method that returns a tensor adds none if a view will do.

    `unrounded` has the float32 buffer from which a float16 one was `narrowed`.
    """

    def __init__(self, backend: DirectMlBackend) -> None:
        self.backend = backend
        self.unrounded: dict[Buffer, Buffer] = {}
        self.operators: list[dml.Operator] = []
        self.checks: list[Check] = []

    def new(self, dtype: DType, sizes: Sequence[int], order: Sequence[int] | None = None) -> Tensor:
        buffer = Buffer(device_dtype(dtype), math.prod(sizes), computed=True)
        return Tensor.dense(buffer, sizes, order)

    def check(self, check: Check) -> None:
        """Of a constant now, and of other values in each run."""
        if not check.tensor.is_constant:
            self.checks.append(check)
            return
        try:
            check(check.tensor.array())
        except InvalidArgument as error:
            raise Unsupported(str(error)) from None

    def emit(self, operator: dml.Operator) -> Tensor:
        """Add `operator`, and return its first output."""
        for tensor in (*operator.reads, *operator.writes):
            if not 1 <= tensor.rank <= MAX_RANK:
                raise Unsupported(f"it needs a tensor of rank {tensor.rank}, not 1 to {MAX_RANK}")
            if 0 in tensor.sizes:
                raise Unsupported("an operand is empty")
        self.operators.append(operator)
        return operator.writes[0]

    def tried(self, operator: dml.Operator) -> bool:
        """Add `operator` if the library takes it, as one of a lower feature level may not."""
        return not self.backend.refusal(operator) and bool(self.emit(operator))

    def map(
        self,
        kind: Callable[..., dml.Operator],
        *inputs: Tensor | None,
        dtype: DType | None = None,
        **fields: Any,
    ) -> Tensor:
        """An element-wise operator that broadcasts. `dtype` defaults to the first's."""
        given = [tensor for tensor in inputs if tensor]
        try:
            shape = np.broadcast_shapes(*(tensor.sizes for tensor in given))
        except ValueError as error:
            raise Unsupported(str(error)) from None
        sizes = shape or (1,)
        leader = max(given, key=lambda t: (t.buffer.count, t.buffer.computed)).broadcast(sizes)
        output = self.new(dtype or given[0].dtype, sizes, leader.order)
        self.emit(
            kind(*(tensor and tensor.broadcast(sizes) for tensor in inputs), output, **fields)
        )
        return self.reshape(output, shape)

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        return x if x.dtype == dtype else self.map(dml.Cast, x, dtype=dtype)

    def widened(self, x: Tensor) -> Tensor:
        """float16 as float32. Any other type stays."""
        if x.dtype != FLOAT16:
            return x
        if x.is_constant and x.count == 1:
            return constant(x.array(), FLOAT32)
        wide = self.unrounded.get(x.buffer) or self._converted(x.buffer, FLOAT32)
        return replace(x, buffer=wide)

    def narrowed(self, x: Tensor) -> Tensor:
        buffer = self._converted(x.buffer, FLOAT16)
        self.unrounded[buffer] = x.buffer
        return replace(x, buffer=buffer)

    def _converted(self, buffer: Buffer, dtype: DType) -> Buffer:
        return self.map(dml.Cast, Tensor.dense(buffer, [buffer.count]), dtype=dtype).buffer

    def copy(self, x: Tensor, order: Sequence[int] | None = None) -> Tensor:
        output = self.new(x.dtype, x.sizes, order)
        source, target = merge_axes([x, output])
        self.emit(dml.ElementWiseIdentity(source.with_rank(1), target.with_rank(1)))
        return output

    def arranged(self, x: Tensor, order: Sequence[int] | None = None) -> Tensor:
        """`x` with its axes in `order` in memory. Weights are rearranged once, on the host."""
        if x.is_dense(order):
            return x
        if x.is_constant and x.count == x.buffer.count:
            return x.prepared(order)
        return self.copy(x, order)

    def reshape(self, x: Tensor, sizes: Sequence[int]) -> Tensor:
        return x.viewed(sizes) or Tensor.dense(self.arranged(x).buffer, sizes)

    def reduce(self, function: dml.ReduceFunction, x: Tensor, axes: Sequence[int]) -> Tensor:
        """The result keeps `axes`, with size 1."""
        sizes = [1 if axis in axes else size for axis, size in enumerate(x.sizes)]
        output = self.new(x.dtype, sizes, x.order)
        return self.emit(dml.Reduce(function, x, output, tuple(sorted(axes))))

    def gather(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        """`indices` are flattened, so the result has the rank of `x`."""
        flat = self.reshape(indices, [indices.count]).with_rank(x.rank)
        sizes = [flat.count if index == axis else size for index, size in enumerate(x.sizes)]
        return self.emit(dml.Gather(x, flat, self.new(x.dtype, sizes, x.order), axis))

    def padded(self, x: Tensor, before: Sizes, after: Sizes, fill: float = 0) -> Tensor:
        """`before` and `after` are for the last axes."""
        before, after = ((0,) * (x.rank - len(side)) + side for side in (before, after))
        if not any(before + after):
            return x
        output = self.new(
            x.dtype, list(map(sum, zip(before, x.sizes, after, strict=True))), x.order
        )
        mode, value = dml.PaddingMode.CONSTANT, x.dtype.type(fill)
        return self.emit(dml.Padding1(x, output, mode, value, before, after))

    def slice(self, x: Tensor, ranges: dict[int, range]) -> Tensor:
        """The given indices along some of the axes."""
        chosen = [ranges.get(axis, range(size)) for axis, size in enumerate(x.sizes)]
        if all(part == range(size) for part, size in zip(chosen, x.sizes, strict=True)):
            return x
        if not all(chosen):
            raise Unsupported("the slice is empty")
        return self.emit(
            dml.Slice1(
                x,
                self.new(x.dtype, [len(part) for part in chosen], x.order),
                tuple(min(part[0], part[-1]) for part in chosen),
                tuple(abs(part[-1] - part[0]) + 1 for part in chosen),
                tuple(part.step if len(part) > 1 else 1 for part in chosen),
            )
        )

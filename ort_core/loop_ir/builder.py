"""Making instructions, as far as a provider can take them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ort_core.errors import Unsupported
from ort_core.expressions.expr import Expr, constant, variable, walk
from ort_core.graph.dims import Dim, Shape, bounds
from ort_core.graph.nodes import Node, Value
from ort_core.graph.types import DType, TensorType
from ort_core.loop_ir import ops
from ort_core.loop_ir.dtypes import F64, I64
from ort_core.loop_ir.instructions import FusibleOp, Instruction, LoopOp
from ort_core.loop_ir.substitution import in_float32, renumbered

_MAX_ELEMENTS = 1 << 40
_MAX_STEP = 1 << 20  # so that strides stay within 64 bits


@dataclass(frozen=True)
class Capabilities:
    """What a provider can take. `can_emit` answers for one primitive, at its arguments' types.

    Without float64 among the `dtypes`, sums that would be taken in it are taken in float32.
    Fusion makes no loop nest with more than `max_inputs`. Unless the provider itself
    `divides_rows` among its threads, a long reduction to one value goes by rows first.
    """

    dtypes: Collection[DType]
    ops: Collection[type[LoopOp]]
    can_emit: Callable[[Expr], bool]
    max_inputs: int = 12
    divides_rows: bool = False

    def takes(self, root: Expr) -> bool:
        return all(expr.dtype in self.dtypes and self.can_emit(expr) for expr in walk([root]))

    def require(self, root: Expr) -> None:
        for expr in walk([root]):
            if expr.dtype not in self.dtypes:
                raise Unsupported(f"generated code has no {expr.dtype}")
            if not self.can_emit(expr):
                dtype = (expr.arguments or [expr])[-1].dtype
                raise Unsupported(f"generated code has no {expr.primitive.name} of {dtype}")


class LoopBuilder:
    """Collects the `nodes` that stand for `source`. Each method may raise `Unsupported`."""

    def __init__(self, source: Node, capabilities: Capabilities) -> None:
        self.source, self.capabilities = source, capabilities
        self.nodes: list[Node] = []

    @property
    def shape(self) -> Shape:
        """The shape of the source's first output."""
        return self.source.output.shape

    def emit(self, op: LoopOp, inputs: Sequence[Value], dtype: DTypeLike, shape: Shape) -> Value:
        if type(op) not in self.capabilities.ops:
            raise Unsupported(f"the provider has no {type(op).__name__}")
        output = Value(self.source.output.name, TensorType(np.dtype(dtype), tuple(shape)))
        for value in (*inputs, output):
            if value.dtype not in self.capabilities.dtypes:
                raise Unsupported(f"generated code has no {value.dtype}")
            if 0 in value.shape:
                raise Unsupported(f"it has an empty value, of type {value.type}")
            if math.prod(max(bounds(dim)[0], 1) for dim in value.shape) > _MAX_ELEMENTS:
                raise Unsupported(f"no memory holds {value.type}")
        if isinstance(op, FusibleOp):
            op = replace(op, epilogue=variable(0, output.dtype))
        operands = list(map(self._as_data, inputs))
        self.nodes.append(Instruction.of(op, operands, output, self.source.name))
        return output

    def loop(
        self,
        function: Callable[..., Expr],
        *operands: Value | None,
        shape: Shape | None = None,
        axes: Sequence[int] = (),
        reduces: bool = False,
    ) -> Value:
        """`function` of the operands' expressions, over `shape`, by default the first operand's.

        If it `reduces`, the result has size 1 along `axes`.
        """
        inputs = list(dict.fromkeys(value for value in operands if value is not None))
        shape = inputs[0].shape if shape is None else tuple(shape)
        if any(value.rank > len(shape) for value in inputs):
            raise Unsupported("an input has more axes than its output")
        try:
            expr = function(*(value and _as_expr(value, inputs.index(value)) for value in operands))
        except (TypeError, ValueError) as error:
            raise Unsupported(str(error)) from error
        if F64 not in (*self.capabilities.dtypes, expr.dtype, *(v.dtype for v in inputs)):
            expr = in_float32(expr)
        self.capabilities.require(expr)
        expr, inputs = renumbered(expr, inputs)
        op = ops.LoopNest(expr, shape, tuple(sorted(axes)))
        return self.emit(op, inputs, expr.dtype, op.reduced_shape if reduces else shape)

    def constant(self, data: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        return Value.of(data, dtype)

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return x if x.dtype == dtype else self.loop(lambda e: e.astype(dtype), x)

    def reshape(self, x: Value, shape: Shape) -> Value:
        if x.shape == tuple(shape):
            return x
        sizes = [dim for dim in shape if isinstance(dim, int)]
        if x.constant is not None and len(sizes) == len(shape):
            return Value.of(x.constant.reshape(sizes))
        return self.emit(ops.ReshapeView(), [x], x.dtype, shape)

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """A vector, or a single element, shaped to broadcast along one axis."""
        if all(dim == 1 for dim in vector.shape):
            return self.reshape(vector, ())
        if vector.rank != 1:
            raise Unsupported(f"{vector.name!r} is not a vector")
        return self.reshape(vector, (*vector.shape, *[1] * (rank - axis - 1)))

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        if x.constant is not None:
            return Value.of(x.constant.transpose(perm))
        shape = tuple(x.shape[axis] for axis in perm)
        return self.emit(ops.PermuteView(tuple(perm)), [x], x.dtype, shape)

    def slice(self, x: Value, axis: int, start: Dim, length: Dim, step: int = 1) -> Value:
        if abs(step) > _MAX_STEP:
            raise Unsupported(f"its step is {step}")
        shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
        return self.emit(ops.SliceView(axis, start, step), [x], x.dtype, shape)

    def expand(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == tuple(shape) else self.emit(ops.BroadcastView(), [x], x.dtype, shape)

    def concat(self, parts: Sequence[Value], axis: int, shape: Shape | None = None) -> Value:
        first, parts = parts[0], [part for part in parts if part.shape[axis] != 0]
        *starts, size = accumulate((part.shape[axis] for part in parts), initial=0)
        shape = shape or (*first.shape[:axis], size, *first.shape[axis + 1 :])
        return self.emit(ops.Concatenate(axis, tuple(starts)), parts, first.dtype, shape)

    def pad(
        self,
        x: Value,
        amounts: Sequence[tuple[Dim, Dim]],
        fill: Value,
        order: tuple[int, ...] | None = None,
    ) -> Value:
        shape = tuple(dim + a + b for dim, (a, b) in zip(x.shape, amounts, strict=True))
        return self.emit(ops.PadConstant(tuple(amounts), order), [x, fill], x.dtype, shape)

    def counter(self, origin: Dim, length: Dim | None = None, step: Dim = 1) -> Value:
        """The int64 scalar `origin`, or a range that starts with it. It takes no memory."""
        shape = () if length is None else (length,)
        return self.emit(ops.Iota(origin, (step,) * len(shape)), [], I64, shape)

    def table(self, x: Value, axis: int, shape: Shape) -> Value:
        return self.emit(ops.TableView(axis), [x], x.dtype, shape)

    def _writing(self, results: Sequence[tuple[Value, Value]]) -> list[Node]:
        """The nodes, with each result exchanged for the output that it is paired with."""
        renamed: dict[Value, Value] = {}
        for result, output in results:
            if result.type != output.type:
                raise Unsupported(f"it would give {result.type}, not {output.type}")
            if result in renamed or all(node.output is not result for node in self.nodes):
                result = self.emit(ops.ReshapeView(), [result], result.dtype, result.shape)
            renamed[result] = output
        return [node.substituted(renamed) for node in self.nodes]

    def _as_data(self, value: Value) -> Value:
        """A value that is computed from shapes, as a tensor."""
        if value.content is None:
            return value
        parts = [self.counter(dim, 1) for dim in value.integers]
        joined = self.concat(parts, 0) if len(parts) > 1 else parts[0]
        return self.cast(self.reshape(joined, value.shape), value.dtype)


def reason_for(error: Exception) -> str:
    """Why a node is left as it is. NumPy raises ValueError for constants of the wrong shape."""
    if isinstance(error, Unsupported):
        return str(error)
    return f"compiling it raised {type(error).__name__}: {error}"


def _as_expr(value: Value, position: int) -> Expr:
    data = value.constant
    if data is not None and data.size == 1 and data.dtype != object:
        return constant(data.reshape(()), data.dtype)
    return variable(position, value.dtype)

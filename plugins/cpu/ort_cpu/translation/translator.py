"""What a translation works with, and the table of translations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ort_core.provider import (
    Check,
    Expr,
    Graph,
    Kernel,
    Node,
    OpFunctions,
    TensorType,
    Unsupported,
    Value,
)
from ort_core.provider.expr import INPUT, constant, make_expr, variable, walk
from ort_core.provider.shapes import Assumptions, Dim, Inference, Shape, bounds, provably_at_least
from ort_cpu.codegen.primitives import LOOKUP, can_emit, is_native_dtype
from ort_cpu.codegen.target import Target
from ort_cpu.codegen.values import I64

NATIVE = "ort.cpu"  # the domain of the generated tier's ops
_MAX_ELEMENTS = 1 << 40
_MAX_STEP = 1 << 20  # so that strides stay within 64 bits
HOSTED = "ort.cpu.hosted"  # of nodes whose attribute `kernel` runs in Python, between regions
VIEWS = ("Reshape", "Transpose", "Slice", "Expand", "Table", "Counter")

translations = OpFunctions()
"""`translate(t, *inputs, **attributes)` adds nodes through `t` and returns the output, or a list.

It raises `Unsupported` to leave the node to the array tier.
"""

_Result = TypeVar("_Result")
Pattern = Callable[..., Value | None]
patterns: dict[tuple[str, str], list[Pattern]] = {}


def pattern(op_type: str, domain: str = "") -> Callable[[Pattern], Pattern]:
    """Registers a translation of a chain of nodes that ends in this op. It is tried before the op's
    own, and gives None for any other chain. What only that chain needed is then dropped.
    """

    def register(translate: Pattern) -> Pattern:
        patterns.setdefault((domain, op_type), []).append(translate)
        return translate

    return register


@dataclass(frozen=True)
class LoopBody:
    """What a Loop computes. Its inputs broadcast to `shape`, and reductions run over `axes`."""

    expr: Expr
    shape: Shape
    axes: tuple[int, ...] = ()

    @property
    def reduced_shape(self) -> Shape:
        return tuple(1 if axis in self.axes else dim for axis, dim in enumerate(self.shape))


@dataclass(frozen=True)
class Source:
    """The graph that is being translated. It holds under `assumptions`, which may grow."""

    graph: Graph
    target: Target
    assumptions: Assumptions | None
    _found: dict[Callable[[Graph], Any], Any] = field(default_factory=dict)

    def once(self, survey: Callable[[Graph], _Result]) -> _Result:
        """What a function finds in the whole graph. Asking again costs nothing."""
        if survey not in self._found:
            self._found[survey] = survey(self.graph)
        return cast(_Result, self._found[survey])


class Translator:
    """Collects the nodes that stand for one node of `graph`."""

    def __init__(self, whole: Source, source: Node) -> None:
        self.whole, self.graph, self.target, self.source = whole, whole.graph, whole.target, source
        self.infer = Inference(source, whole.assumptions)
        self.nodes: list[Node] = []
        self.checks = list(source.checks)

    @property
    def shape(self) -> Shape:
        """The shape of the node's first output."""
        return self.source.output.shape

    def node(
        self,
        op_type: str,
        inputs: Sequence[Value],
        dtype: DTypeLike,
        shape: Shape,
        /,
        **attributes: Any,
    ) -> Value:
        output = Value(self.source.output.name, TensorType(np.dtype(dtype), tuple(shape)))
        for value in (*inputs, output):
            if not is_native_dtype(value.dtype, self.target) or 0 in value.shape:
                raise Unsupported(f"it has a value of type {value.type}")
            if math.prod(max(bounds(dim)[0], 1) for dim in value.shape) > _MAX_ELEMENTS:
                raise Unsupported(f"no memory holds {value.type}")
        operands = tuple(map(self._as_data, inputs))
        self.nodes.append(Node(op_type, operands, (output,), attributes, self.source.name, NATIVE))
        return output

    def fusible(
        self,
        op_type: str,
        inputs: Sequence[Value],
        dtype: DTypeLike,
        shape: Shape,
        /,
        **attributes: Any,
    ) -> Value:
        """A node whose kernel can run the element-wise work that follows, as its `epilogue`."""
        result = variable(0, np.dtype(dtype))
        return self.node(op_type, inputs, dtype, shape, epilogue=result, **attributes)

    def hosted(self, kernel: Kernel, inputs: Sequence[Value], kind: TensorType) -> Value:
        output, name = Value(self.source.output.name, kind), self.source.name
        self.nodes.append(Node("", tuple(inputs), (output,), {"kernel": kernel}, name, HOSTED))
        return output

    def finish(self, results: Sequence[Value]) -> list[Node]:
        """The nodes, writing the source's own outputs."""
        renamed: dict[Value, Value] = {}
        for index, output in enumerate(self.source.outputs):
            if not is_used(self.graph, output):
                continue
            if index >= len(results):
                raise Unsupported("it has further outputs")
            result = results[index]
            if result.type != output.type:
                raise Unsupported(f"it would give {result.type}, not {output.type}")
            if result in renamed or all(node.output is not result for node in self.nodes):
                result = self.node("Reshape", [result], result.dtype, result.shape)
            renamed[result] = output
        where = f"{self.source} failed: ".replace("{", "{{").replace("}", "}}")
        checks = tuple(replace(check, message=where + check.message) for check in self.checks)
        return [replace(node.substituted(renamed), checks=checks) for node in self.nodes]

    def absorb(self, *nodes: Node) -> None:
        """Take over the checks of nodes that this translation sees through."""
        self.checks += [check for node in nodes for check in node.checks]

    def expect(self, dim: Dim, floor: Dim, reason: str) -> None:
        """For a limit of generated code alone. Runs beyond it take the array tier for this node."""
        if not self.infer.likely_at_least(dim, floor):
            raise Unsupported(reason)

    def require(self, dim: Dim, floor: Dim, message: str, *shown: Dim) -> None:
        """For what the op itself needs. A run that lacks it fails with the message."""
        if not provably_at_least(dim, floor):
            if isinstance(dim - floor, int):
                raise Unsupported(message.format(*shown))
            self.checks.append(Check(dim - floor, False, message, shown))

    def require_shape(self, x: Value, shape: Shape) -> None:
        if x.rank != len(shape):
            raise Unsupported(f"{x.name!r} has rank {x.rank}")
        infer = Inference(self.source, None)
        for size, wanted in zip(x.shape, shape, strict=True):
            infer.equal(size, wanted, "an input's size and the size that the op needs")
        self.checks += infer.checks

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
        try:
            expr = function(*(value and _as_expr(value, inputs.index(value)) for value in operands))
        except (TypeError, ValueError) as error:
            raise Unsupported(str(error)) from error
        if not can_emit(expr, self.target) or any(value.rank > len(shape) for value in inputs):
            raise Unsupported("its types or its math have no generated form")
        expr, inputs = renumbered(expr, inputs)
        body = LoopBody(expr, shape, tuple(sorted(axes)))
        return self.node(
            "Loop", inputs, expr.dtype, body.reduced_shape if reduces else shape, body=body
        )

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
        return self.node("Reshape", [x], x.dtype, shape)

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
        return self.node("Transpose", [x], x.dtype, shape, perm=tuple(perm))

    def slice(self, x: Value, axis: int, start: Dim, length: Dim, step: int = 1) -> Value:
        if abs(step) > _MAX_STEP:
            raise Unsupported(f"its step is {step}")
        shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
        return self.node("Slice", [x], x.dtype, shape, axis=axis, start=start, step=step)

    def fitted(self, x: Value, shape: Shape) -> Value:
        """`x` under other names for its sizes, which the graph assumes to be equal."""
        for axis, (size, wanted) in enumerate(zip(x.shape, shape, strict=True)):
            if size != wanted:
                self.require(size, wanted, "the sizes {} and {} differ", size, wanted)
                x = self.slice(x, axis, 0, wanted)
        return x

    def expand(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == tuple(shape) else self.node("Expand", [x], x.dtype, shape)

    def concat(self, parts: Sequence[Value], axis: int, shape: Shape | None = None) -> Value:
        first, parts = parts[0], [part for part in parts if part.shape[axis] != 0]
        *starts, size = accumulate((part.shape[axis] for part in parts), initial=0)
        shape = shape or (*first.shape[:axis], size, *first.shape[axis + 1 :])
        return self.node("Concat", parts, first.dtype, shape, axis=axis, starts=tuple(starts))

    def pad(
        self,
        x: Value,
        amounts: Sequence[tuple[Dim, Dim]],
        fill: Value,
        order: tuple[int, ...] | None = None,
    ) -> Value:
        """`order` lists the axes of the result as they lie in memory, the outermost first."""
        shape = tuple(dim + a + b for dim, (a, b) in zip(x.shape, amounts, strict=True))
        return self.node("Pad", [x, fill], x.dtype, shape, amounts=tuple(amounts), order=order)

    def counter(self, origin: Dim, length: Dim | None = None, step: Dim = 1) -> Value:
        """The int64 scalar `origin`, or a range that starts with it. It takes no memory."""
        shape = () if length is None else (length,)
        return self.node("Counter", [], I64, shape, origin=origin, strides=(step,) * len(shape))

    def table(self, x: Value, axis: int, shape: Shape) -> Value:
        """`x` as the table of a `lookup` along `axis`. `shape` has ones in that axis's place."""
        return self.node("Table", [x], x.dtype, shape, axis=axis)

    def _as_data(self, value: Value) -> Value:
        """A value that is computed from shapes, as a tensor."""
        if value.content is None:
            return value
        parts = [self.counter(dim, 1) for dim in value.integers]
        joined = self.concat(parts, 0) if len(parts) > 1 else parts[0]
        return self.cast(self.reshape(joined, value.shape), value.dtype)


def is_used(graph: Graph, value: Value) -> bool:
    return bool(graph.consumers(value)) or graph.is_output(value)


def _as_expr(value: Value, position: int) -> Expr:
    data = value.constant
    if data is not None and data.size == 1 and data.dtype != object:
        return constant(data.reshape(()), data.dtype)
    return variable(position, value.dtype)


def positions_read(expr: Expr) -> list[int]:
    return list(dict.fromkeys(e.payload for e in walk([expr]) if e.primitive in (INPUT, LOOKUP)))


def renumbered(expr: Expr, inputs: Sequence[Value]) -> tuple[Expr, list[Value]]:
    """`expr` and just the inputs that it reads."""
    used = positions_read(expr)
    moved = {old: variable(new, inputs[old].dtype) for new, old in enumerate(used)}
    return with_inputs(expr, moved), [inputs[old] for old in used]


def with_inputs(root: Expr, inputs: dict[int, Expr]) -> Expr:
    """`root` with its inputs exchanged. The table of a lookup can only become another input."""
    done: dict[Expr, Expr] = {}
    for expr in walk([root]):
        if expr.primitive == INPUT:
            done[expr] = inputs[expr.payload]
        else:
            payload = inputs[expr.payload].payload if expr.primitive == LOOKUP else expr.payload
            arguments = tuple(done[part] for part in expr.arguments)
            done[expr] = make_expr(expr.primitive, arguments, expr.dtype, payload)
    return done[root]

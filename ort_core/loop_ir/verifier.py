"""Checking that a graph is what docs/ir.md specifies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ort_core.errors import Unsupported
from ort_core.expressions.expr import INPUT, Expr, walk
from ort_core.graph.dims import Dim, Shape, product
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.loop_ir import ops
from ort_core.loop_ir.builder import Capabilities
from ort_core.loop_ir.dtypes import I64
from ort_core.loop_ir.instructions import FusibleOp, Instruction, LoopOp, is_a
from ort_core.loop_ir.primitives import LOOKUP, REDUCTIONS

_Rules = Iterator[tuple[bool, str]]  # whether each holds, and the fault if it does not


class InvalidIR(Exception):
    """A fault of the compiler, never of the model."""


def verify(graph: Graph, capabilities: Capabilities, stage: str) -> None:
    """Sizes that are symbolic may be equal in a run, so only those that are fixed are compared."""
    defined = set(graph.inputs)
    for node in graph.nodes:
        try:
            for holds, fault in _node_rules(graph, node, defined, capabilities):
                if not holds:
                    raise InvalidIR(f"after {stage}, {node} {fault}")
        except Unsupported as error:
            raise InvalidIR(f"after {stage}, {node} is not valid: {error}") from None
        defined.update(node.outputs)
    for value in graph.outputs:
        if value not in defined and value.constant is None:
            raise InvalidIR(f"after {stage}, nothing writes the output {value.name!r}")


def _node_rules(graph: Graph, node: Node, defined: set[Value], takes: Capabilities) -> _Rules:
    for value in node.reads:
        yield value in defined or value.constant is not None, f"reads {value.name!r} too early"
    yield defined.isdisjoint(node.outputs), "writes a value that is written already"
    if not isinstance(node, Instruction):
        return
    op, inputs, output = node.op, node.reads[: len(node.inputs)], node.output
    yield type(op) in takes.ops, "is an op that the provider lacks"
    for value in (*node.reads, output):
        yield value.dtype in takes.dtypes and 0 not in value.shape, f"has a {value.type}"
    if isinstance(op, FusibleOp):
        takes.require(op.epilogue)
        yield from _expr_rules(op.epilogue, [None, *node.captures], output, output.shape)
        parts = walk([op.epilogue])
        is_pointwise = all(part.primitive not in (*REDUCTIONS, LOOKUP) for part in parts)
        yield is_pointwise, "has an epilogue that is not element-wise"
    else:
        yield not node.captures, "has captures and no epilogue"
    if isinstance(op, ops.LoopNest):
        takes.require(op.expr)
        for table in (inputs[e.payload] for e in walk([op.expr]) if e.primitive == LOOKUP):
            yield is_a(graph.producer(table), ops.TableView), "looks up what is no TableView"
    yield from _shape_rules(op, inputs, output)


def _expr_rules(root: Expr, inputs: Sequence[Value | None], output: Value, shape: Shape) -> _Rules:
    yield root.dtype == output.dtype, f"computes {root.dtype}, and its output is {output.dtype}"
    for expr in walk([root]):
        if expr.primitive in (INPUT, LOOKUP):
            yield expr.payload < len(inputs), f"has no input {expr.payload}"
            if value := inputs[expr.payload]:
                yield value.dtype == expr.dtype, f"reads {value.dtype} as {expr.dtype}"
                yield _broadcasts(value.shape, shape), f"cannot broadcast {value.type}"


def _shape_rules(op: LoopOp, inputs: Sequence[Value], output: Value) -> _Rules:
    shape, misfit = output.shape, f"cannot give {output.type}"
    if isinstance(op, ops.ViewOp | ops.Concatenate | ops.PadConstant | ops.DenseAlong):
        yield all(value.dtype == output.dtype for value in inputs), "changes the element type"
    match op, [value.shape for value in inputs]:
        case ops.LoopNest(), _:
            yield from _expr_rules(op.expr, inputs, output, op.shape)
            yield set(op.axes) <= set(range(len(op.shape))), "reduces an axis that it lacks"
            yield shape in (op.shape, op.reduced_shape), misfit
        case ops.Iota(), []:
            yield output.dtype == I64 and len(op.strides) == len(shape), misfit
        case ops.ReshapeView(), [x]:
            yield _fit([product(x)], [product(shape)]), misfit
        case ops.SplitElements(), [x]:
            parts = inputs[0].dtype.itemsize // output.dtype.itemsize
            yield _fit([product(x) * parts], [product(shape)]), misfit
        case ops.PermuteView(), [x]:
            yield sorted(op.perm) == list(range(len(x))), "has no permutation of its axes"
            yield _fit([x[axis] for axis in op.perm], shape), misfit
        case ops.SliceView(), [x]:
            yield _fit(_without(x, op.axis), _without(shape, op.axis)), misfit
        case ops.BroadcastView(), [x]:
            yield _broadcasts(x, shape), misfit
        case ops.TableView(), [x]:
            ones = [1] * (len(shape) - len(x) + 1)
            yield _fit([*x[: op.axis], *ones, *x[op.axis + 1 :]], shape), misfit
        case ops.DenseAlong(), [x]:
            yield x == shape, misfit
        case ops.Concatenate(), parts if len(parts) == len(op.starts):
            yield all(_fit(_without(x, op.axis), _without(shape, op.axis)) for x in parts), misfit
        case ops.PadConstant(), [x, fill] if len(x) == len(op.amounts):
            padded = [size + a + b for size, (a, b) in zip(x, op.amounts, strict=True)]
            yield _fit(padded, shape) and _fit([product(fill)], [1]), misfit
        case (ops.Dense(weights=w), [a]) | (ops.IntegerDense(weights=w), [a, _]):
            yield _fit([*a, w.shape[1]], [*shape[:-1], len(w), shape[-1]]), misfit
        case ops.BlockDense(), [a]:
            yield _fit([*a[:-1], len(op.weights.packed)], shape), misfit
        case ops.BatchMatMul(), [a, b]:
            yield _fit([*a[-2:], b[-1]], [shape[-2], b[-2], shape[-1]]), misfit
            yield all(_broadcasts(x[:-2], shape[:-2]) for x in (a, b)), misfit
        case ops.Convolution() | ops.IntegerConvolution() | ops.Stencil(), [x, *_]:
            yield _fit([axis.size for axis in op.axes], x[2:]), "has windows for other sizes"
            yield _fit([x[0], shape[1], *(axis.output for axis in op.axes)], shape), misfit
        case ops.FusedAttention(), [q, k, v, *others] if len(others) == len(op.roles):
            yield _fit([q[-1], k[-2], v[-1]], [k[-1], v[-2], shape[-1]]), misfit
        case ops.CacheUpdate(), [new, _, *_]:
            yield _fit(_without(new, 2), _without(shape, 2)), misfit
        case _:
            yield type(op).__module__ != ops.__name__, f"cannot take {len(inputs)} inputs"


def _without(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], *shape[axis + 1 :])


def _fit(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    pairs = zip(a, b, strict=False)
    fixed = ((m, n) for m, n in pairs if isinstance(m, int) and isinstance(n, int))
    return len(a) == len(b) and all(m == n for m, n in fixed)


def _broadcasts(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(m == 1 or _fit([m], [n]) for m, n in pairs)

"""Patterns of float nodes that QNN has one op for, beyond the core's idioms.

A fusion gives the node that stands for its match. If ONNX has no such op, its builder is here too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ort_core.provider import Graph, Match, Node, Op, Pattern, Unit, Unsupported, Value, match
from ort_core.provider.qdq import with_shared_dequantizers
from ort_core.provider.shapes import reduced_axes
from ort_qnn.builders import functions
from ort_qnn.builders.reductions import reduced
from ort_qnn.builders.registry import FUSED, MICROSOFT, ops
from ort_qnn.network.dtypes import SMALLEST
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Tensor
from ort_qnn.precision import has_epsilon

_Fuse = Callable[[Match], Node | None]
_FUSIONS: dict[str, list[tuple[Pattern, _Fuse]]] = {}
_OPSET = 21


def fusions(graph: Graph) -> Iterator[Unit]:
    return with_shared_dequantizers(graph, _disjoint_fusions)


def _disjoint_fusions(graph: Graph) -> Iterator[Unit]:
    """Going backwards finds the longest form of a pattern first."""
    taken: set[Node] = set()
    for root in reversed(graph.nodes):
        for pattern, fuse in _FUSIONS.get(root.op_type, ()):
            found = root not in taken and match(graph, pattern, root.output)
            if found and taken.isdisjoint(found.nodes):
                try:
                    node = fuse(found)
                except Unsupported:
                    continue
                if node:
                    taken.update(found.nodes)
                    yield Unit(node, found.nodes)
        if root not in taken and root.is_op("Div") and has_epsilon(graph, root.input(1)):
            yield Unit(replace(root, attributes={"has_epsilon": True}), (root,))


def _fusion(*patterns: Op) -> Callable[[_Fuse], _Fuse]:
    def register(fuse: _Fuse) -> _Fuse:
        for pattern in patterns:
            _FUSIONS.setdefault(pattern.op_type, []).append((pattern, fuse))
        return fuse

    return register


def _fused(found: Match, op_type: str, *inputs: Value, domain: str = "", **attributes: Any) -> Node:
    root = found.nodes[-1]
    return Node(op_type, inputs, root.outputs, attributes, root.name, domain, _OPSET)


def _member(found: Match, op_type: str) -> Node:
    return next(node for node in found.nodes if node.op_type == op_type)


def _scalar(value: Value) -> float:
    if value.array.size != 1 or value.dtype.kind != "f":
        raise Unsupported(f"{value.name!r} is not one float")
    return float(value.array.item())


def _keeps_shape(found: Match) -> bool:
    """A one-element constant can still add axes by broadcasting."""
    return found["x"].shape == found.nodes[-1].output.shape


@_fusion(Op("Mul", "x", Op("HardSigmoid", "x")))
def hard_swish(found: Match) -> Node | None:
    gate = _member(found, "HardSigmoid").attributes
    fits = math.isclose(gate["alpha"], 1 / 6, rel_tol=1e-5) and gate["beta"] == 0.5
    return _fused(found, "HardSwish", found["x"]) if fits else None


@_fusion(Op("Softmax", Op("Mul", "x", "factor")), Op("Softmax", Op("Div", "x", "factor")))
def scaled_softmax(found: Match) -> Node | None:
    """The HTP gives wrong numbers, and no error, for a negative beta."""
    scaling, softmax = found.nodes
    x, factor = found["x"], found["factor"]
    if scaling.op_type == "Mul" and x.constant is not None:
        x, factor = factor, x
    beta = _scalar(factor)
    if not 0 < beta < math.inf or x.shape != softmax.output.shape:
        return None
    beta = 1 / beta if scaling.op_type == "Div" else beta
    return _fused(found, "Softmax", x, axis=softmax.attributes["axis"], beta=beta)


@_fusion(Op("Where", Op("IsNaN", Op("Softmax", "x", name="shares")), 0.0, "shares"))
def safe_softmax(found: Match) -> Node | None:
    """Zeros for a row that is all minus infinity. On the HTP it has no NaN to be found by."""
    axis = _member(found, "Softmax").attributes["axis"]
    node = _fused(found, "Softmax", found["x"], axis=axis, zeroes_hidden_rows=True)
    return node if _keeps_shape(found) else None


_ONE_PLUS_EXP = Op("Add", Op("Exp", "x"), 1.0)
_SUM_OF_EXP = Op("ReduceSum", Op("Exp", "x", name="terms"), "axes")


@_fusion(Op("Log", _ONE_PLUS_EXP))
def softplus(found: Match) -> Node | None:
    return _fused(found, "Softplus", found["x"]) if _keeps_shape(found) else None


@_fusion(Op("Div", "numerator", _ONE_PLUS_EXP), Op("Reciprocal", _ONE_PLUS_EXP))
def logistic(found: Match) -> Node | None:
    numerators = found.nodes[-1].reads[:-1]
    if _member(found, "Exp").output in numerators:
        return _fused(found, "Sigmoid", found["x"]) if _keeps_shape(found) else None
    if any(node.output in numerators for node in found.nodes):
        return None
    return _fused(found, "OverOnePlusExp", found["x"], *numerators, domain=FUSED)


@ops.lowering("OverOnePlusExp", domain=FUSED)
def over_one_plus_exp(g: Emitter, x: Tensor, numerator: Tensor | None = None) -> Tensor:
    """By `exp(-abs(x))`, which cannot overflow."""
    tail = functions.exponential(g, g.unary("Neg", g.unary("Abs", x)))
    y = g.binary("Divide", g.select(g.compare("Greater", x, 0), tail, 1), g.binary("Add", tail, 1))
    return g.binary("Multiply", numerator, y) if numerator else y


@_fusion(Op("Log", _SUM_OF_EXP))
def log_sum_exp(found: Match) -> Node:
    attributes = _member(found, "ReduceSum").attributes
    return _fused(found, "ReduceLogSumExp", found["x"], found["axes"], **attributes)


@_fusion(Op("Div", Op("Exp", "x", name="terms"), _SUM_OF_EXP))
def spelled_softmax(found: Match) -> Node | None:
    axes, keeps_axes = found["axes"].integers, _member(found, "ReduceSum").attributes["keepdims"]
    return (
        _fused(found, "Softmax", found["x"], axis=axes[0])
        if keeps_axes and len(axes) == 1
        else None
    )


@_fusion(Op("Log", Op("Softmax", "x")))
def log_softmax(found: Match) -> Node:
    return _fused(found, "LogSoftmax", found["x"], **_member(found, "Softmax").attributes)


@_fusion(Op("Log", Op("Sigmoid", "x")))
def log_sigmoid(found: Match) -> Node:
    return _fused(found, "LogSigmoid", found["x"], domain=FUSED)


@ops.lowering("LogSigmoid", domain=FUSED)
def negated_softplus(g: Emitter, x: Tensor) -> Tensor:
    return g.unary("Neg", functions.softplus(g, g.unary("Neg", x)))


_SUM = Op("ReduceSum", "x", "axes")


@_fusion(Op("Div", _SUM, "factor"), Op("Mul", _SUM, "factor"))
def scaled_sum(found: Match) -> Node | None:
    """A mean as a sum, which may overflow, and a factor."""
    total, scaling = found.nodes
    if not 0 < (factor := _scalar(found["factor"])) < math.inf:
        return None
    factor = 1 / factor if scaling.op_type == "Div" else factor
    axes = reduced_axes(total)
    return (
        _fused(found, "ScaledSum", found["x"], domain=FUSED, axes=axes, factor=factor)
        if factor < 1
        else None
    )


@ops.lowering("ScaledSum", domain=FUSED)
def scaled_mean(g: Emitter, x: Tensor, *, axes: Sequence[int], factor: float) -> Tensor:
    mean = reduced(g, "ReduceMean", x, axes)
    return g.binary("Multiply", mean, factor * x.size / mean.size)


@_fusion(Op("Add", Op("MatMul", "x", "weights"), "bias"))
def fully_connected(found: Match) -> Node | None:
    x, weights, bias = found["x"], found["weights"], found["bias"]
    fits = weights.array.ndim == 2 and bias.array.shape == weights.shape[1:] and x.dtype.kind == "f"
    return _fused(found, "FusedMatMul", x, weights, bias, domain=MICROSOFT) if fits else None


_NORM = Op("ReduceL2", "x", "axes")
_LEAST_NORMS = (
    Op("Clip", _NORM, "epsilon"),
    Op("Max", _NORM, "epsilon"),
    Op("Add", _NORM, "epsilon"),
)


@_fusion(
    *(Op("Div", "x", norm) for norm in _LEAST_NORMS),
    *(Op("Div", "x", Op("Expand", norm, "shape")) for norm in _LEAST_NORMS),
)
def l2_normalization(found: Match) -> Node | None:
    """An epsilon that 16 bits cannot hold only keeps 0 / 0 at 0, as LpNormalization does."""
    norm = _member(found, "ReduceL2")
    axes, is_tiny = reduced_axes(norm), 0 < _scalar(found["epsilon"]) < SMALLEST
    fits = is_tiny and len(axes) == 1 and norm.attributes["keepdims"] and _keeps_shape(found)
    return _fused(found, "LpNormalization", found["x"], axis=axes[0], p=2) if fits else None


_REGROUPED = Op("Reshape", Op("Transpose", Op("Reshape", "x", "split", name="groups")), "joined")
_BLOCK_ORDERS = {(0, 3, 5, 1, 2, 4): "DCR", (0, 1, 3, 5, 2, 4): "CRD"}


@_fusion(_REGROUPED)
def space_to_depth(found: Match) -> Node | None:
    x, groups = found["x"].fixed_shape, found["groups"].fixed_shape
    mode = _BLOCK_ORDERS.get(_member(found, "Transpose").attributes.get("perm", ()))
    if not mode or len(x) != 4:
        return None
    batch, channels, rows, size, columns, width = groups
    fits = x == (batch, channels, rows * size, columns * size) and size == width
    fits = fits and found.nodes[-1].output.shape == (batch, channels * size**2, rows, columns)
    return _fused(found, "SpaceToDepth", found["x"], blocksize=size, mode=mode) if fits else None


@_fusion(_REGROUPED)
def channel_shuffle(found: Match) -> Node | None:
    x, groups = found["x"].fixed_shape, found["groups"].fixed_shape
    fits = (
        groups[:1] + groups[3:] == x[:1] + x[2:]
        and len(groups) == len(x) + 1 > 3
        and _member(found, "Transpose").attributes.get("perm") == (0, 2, 1, *range(3, len(groups)))
        and _keeps_shape(found)
    )
    return (
        _fused(found, "ChannelShuffle", found["x"], domain=FUSED, groups=groups[1])
        if fits
        else None
    )


@ops.lowering("ChannelShuffle", domain=FUSED)
def shuffle_channels(g: Emitter, x: Tensor, *, groups: int) -> Tensor:
    x = g.channels_last(x)
    y = g.move("ChannelShuffle", [x], x.shape, num_groups=groups, axis=x.rank - 1)
    return g.channels_first(y)

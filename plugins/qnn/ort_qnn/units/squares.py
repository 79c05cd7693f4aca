"""Chains that sum squares: variances, and norms of any spelling.

A square overflows 16 bits long before the mean or the root that it leads to. So a chain is one
unit, which stands for `max(factor * mean(x ** 2) + offset, floor) ** power`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ort_core.provider import Graph, Node, Unit, Unsupported, Value
from ort_core.provider.shapes import reduced_axes
from ort_qnn.builders.functions import divide
from ort_qnn.builders.normalization import normalized
from ort_qnn.builders.reductions import reduced, scaled_squares
from ort_qnn.builders.registry import FUSED, ops
from ort_qnn.network.dtypes import SMALLEST_NORMAL
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import USUAL_RANK, Tensor

_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")


@dataclass(frozen=True)
class Form:
    """`axes` is None before the reduction. If `is_centred`, `x` is taken less its mean."""

    axes: tuple[int, ...] | None = None
    is_sum: bool = False
    is_centred: bool = False
    factor: float = 1
    offset: float = 0
    floor: float = 0
    power: float = 1


@dataclass(frozen=True)
class _Chain:
    """Several `sources` are squared and added, as the parts of a complex number are."""

    sources: tuple[Value, ...]
    form: Form
    nodes: tuple[Node, ...]

    @property
    def output(self) -> Value:
        return self.nodes[-1].output

    def then(self, *nodes: Node, **changes: Any) -> _Chain:
        return _Chain(self.sources, replace(self.form, **changes), (*self.nodes, *nodes))


def square_units(graph: Graph) -> Iterator[Unit]:
    for node in graph.nodes:
        best = None
        with suppress(Unsupported):
            chain = _start(node)
            while chain:
                if chain.form.axes is not None and chain.form.power in (1, 0.5, -0.5):
                    best = chain
                chain = _longer(graph, chain)
        if best:
            with suppress(Unsupported):
                yield from _rms_normalization(graph, best)
            yield _unit(best, "MeanSquare", best.sources, form=best.form)


def _unit(chain: _Chain, op_type: str, inputs: tuple[Value, ...], **attributes: object) -> Unit:
    last = chain.nodes[-1]
    return Unit(Node(op_type, inputs, last.outputs, attributes, last.name, FUSED), chain.nodes)


def _scalar(value: Value | None) -> float | None:
    is_scalar = value and value.constant is not None and value.constant.size == 1
    return float(value.array.item()) if value and is_scalar else None


def _squared(node: Node | None) -> Value | None:
    """What `node` squares, if it does."""
    if node and node.is_op("Mul", "Pow") and node.input(0).dtype.kind == "f":
        x, other = node.reads
        is_square = x is other if node.op_type == "Mul" else _scalar(other) == 2
        return x if is_square and x.shape == node.output.shape else None
    return None


def _start(node: Node) -> _Chain | None:
    if node.is_op("ReduceSumSquare") and node.input(0).dtype.kind == "f":
        return _Chain((node.input(0),), Form(tuple(reduced_axes(node)), is_sum=True), (node,))
    return _Chain((x,), Form(), (node,)) if (x := _squared(node)) else None


def _longer(graph: Graph, chain: _Chain) -> _Chain | None:
    value, form = chain.output, chain.form
    node = graph.only_consumer(value)
    if node is None or node.domain or node.output.dtype.kind != "f":
        return None
    is_first = node.inputs[0] is value
    other = node.optional_input(1) if is_first else node.input(0)
    number, is_plain = _scalar(other), form.power == 1
    is_scaled_only = is_plain and not (form.offset or form.floor)
    if node.op_type == "Cast" or (node.op_type in _RESHAPES and form.axes is not None):
        return chain.then(node) if all(v.constant is not None for v in node.reads[1:]) else None
    if node.is_op("ReduceMean", "ReduceSum") and form.axes is None and is_scaled_only:
        fits = value.shape == chain.sources[0].shape
        return (
            chain.then(node, axes=tuple(reduced_axes(node)), is_sum=node.is_op("ReduceSum"))
            if fits
            else None
        )
    if node.is_op("Sqrt") or (node.is_op("Pow") and is_first and number in (0.5, -0.5, -1)):
        return chain.then(node, power=form.power * (number or 0.5))
    if node.is_op("Reciprocal") or (node.is_op("Div") and not is_first and number == 1):
        return chain.then(node, power=-form.power)
    if number is None:
        return (
            _joined(graph, chain, node, other)
            if other and form.factor == 1 and is_scaled_only
            else None
        )
    if not (is_plain and 0 <= number < math.inf):
        return None
    if number and (node.is_op("Mul") or (node.is_op("Div") and is_first)):
        by = number if node.is_op("Mul") else 1 / number
        return chain.then(
            node, factor=form.factor * by, offset=form.offset * by, floor=form.floor * by
        )
    if node.is_op("Add") and len(node.reads) == 2:
        return chain.then(
            node, offset=form.offset + number, floor=form.floor and form.floor + number
        )
    if node.is_op("Max", "Clip") and len(node.reads) == 2 and (is_first or node.is_op("Max")):
        return chain.then(node, floor=max(form.floor, number))
    return None


def _joined(graph: Graph, chain: _Chain, node: Node, other: Value) -> _Chain | None:
    """The chain plus another square, or less the square of the mean."""
    square, form, first = graph.producer(other), chain.form, chain.sources[0]
    if not (square and (x := _squared(square)) and graph.only_consumer(other)):
        return None
    if node.is_op("Add") and not form.axes and x.shape == first.shape:
        return replace(chain.then(square, node, axes=(), is_sum=True), sources=(*chain.sources, x))
    mean = graph.producer(x)
    is_variance = (
        node.is_op("Sub")
        and node.input(1) is other
        and mean is not None
        and mean.is_op("ReduceMean")
        and (mean.input(0), tuple(reduced_axes(mean))) == (first, form.axes)
        and x.shape == chain.output.shape
        and not (form.is_sum or form.is_centred)
    )
    own = [mean] if mean and graph.only_consumer(x) else []
    return chain.then(*own, square, node, is_centred=True) if is_variance else None


def _rms_normalization(graph: Graph, chain: _Chain) -> Iterator[Unit]:
    """The chain with the division of `x` by its root, which QNN has one op for."""
    form, x, node = chain.form, chain.sources[0], graph.only_consumer(chain.output)
    is_plain = (form.is_sum, form.is_centred, form.factor, form.floor) == (False, False, 1, 0)
    if not (node and is_plain and form.axes == (x.rank - 1,) and x.rank <= USUAL_RANK):
        return
    divides = node.is_op("Div") and form.power == 0.5 and node.input(0) is x
    multiplies = node.is_op("Mul") and form.power == -0.5 and x in node.inputs
    if (divides or multiplies) and chain.output.shape == (*x.shape[:-1], 1):
        yield _unit(chain.then(node), "RmsNorm", (x,), epsilon=float(form.offset))


@ops.lowering("RmsNorm", domain=FUSED)
def rms_normalization(g: Emitter, x: Tensor, *, epsilon: float) -> Tensor:
    return normalized(g, "RmsNorm", x, epsilon)


@ops.lowering("MeanSquare", domain=FUSED)
def mean_square(g: Emitter, *sources: Tensor, form: Form) -> Tensor:
    x, axes = _stacked(g, sources) if len(sources) > 1 else (sources[0], list(form.axes or ()))
    if form.is_centred:
        x = g.binary("Subtract", x, reduced(g, "ReduceMean", x, axes))
    count = math.prod(x.shape[axis] for axis in axes)
    gain = math.sqrt(form.factor * (count if form.is_sum else 1))
    offset, floor = math.sqrt(form.offset) / gain, math.sqrt(form.floor) / gain
    unit, mean = scaled_squares(g, x, axes, max(offset, floor))
    for name, root in ("Add", offset), ("Maximum", floor):
        if root:  # in steps, as it may be too small for 16 bits
            least = max(offset, floor, SMALLEST_NORMAL)
            ratio = g.binary("Divide", g.constant(least, x), unit)
            ratio = g.binary("Multiply", ratio, root / least)
            mean = g.binary(name, mean, g.binary("Multiply", ratio, ratio))
    root_of_mean = g.binary("Multiply", g.unary("SquareRoot", mean), gain)
    if form.power == -0.5:
        return divide(g, divide(g, g.constant(1, x), root_of_mean), unit)
    y = g.binary("Multiply", root_of_mean, unit)
    return g.binary("Multiply", y, y) if form.power == 1 else y


def _stacked(g: Emitter, sources: Sequence[Tensor]) -> tuple[Tensor, list[int]]:
    return g.concat([g.reshape(x, (1, x.size)) for x in sources], 0), [0]

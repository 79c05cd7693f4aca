"""Chains that sum squares: variances, and norms of any spelling.

A square overflows 16 bits long before the mean or the root that it leads to, so a narrow device
wants the chain as one unit. Its node is `MeanSquare(*sources)`, with the attribute `form`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.passes.idioms.means import Mean, averages, is_reshape, mean_behind, summed_axes
from ort_core.passes.idioms.polynomials import number
from ort_core.passes.idioms.units import unit_of
from ort_core.plugins.records import Unit
from ort_core.shapes.math_rules import reduced_axes


@dataclass(frozen=True)
class MeanSquare:
    """`max(factor * mean(x ** 2) + offset, floor) ** power`, in the shape of the node's output.

    If `is_sum`, the squares are summed, and if `is_centred`, `x` is taken less its mean. `axes` is
    None before the reduction, and empty where the squares of several sources are added.
    """

    axes: tuple[int, ...] | None = None
    is_sum: bool = False
    is_centred: bool = False
    factor: float = 1
    offset: float = 0
    floor: float = 0
    power: float = 1


@dataclass(frozen=True)
class SquareChain:
    """Several `sources` are squared and added, as the parts of a complex number are.

    `mean` is that of a variance written as the mean square less the square of the mean.
    """

    sources: tuple[Value, ...]
    form: MeanSquare
    nodes: tuple[Node, ...]
    mean: Mean | None = None

    @property
    def output(self) -> Value:
        return self.nodes[-1].output

    def then(self, *nodes: Node, **changes: Any) -> SquareChain:
        return replace(self, form=replace(self.form, **changes), nodes=(*self.nodes, *nodes))


def mean_square_units(graph: Graph, square: Node) -> Iterator[Unit]:
    if chain := longest_chain(graph, square):
        yield unit_of(chain.nodes, "MeanSquare", *chain.sources, form=chain.form)


def longest_chain(graph: Graph, square: Node) -> SquareChain | None:
    """The one that starts at `square`, and ends in a mean, its root or the inverse of that."""
    best = None
    with suppress(Unsupported):
        chain = _start(square)
        while chain:
            if chain.form.axes is not None and chain.form.power in (1, 0.5, -0.5):
                best = chain
            chain = _longer(graph, chain)
    return best


def _squared(node: Node | None) -> Value | None:
    """What `node` squares, if it does."""
    if node and node.is_op("Mul", "Pow") and node.input(0).dtype.kind == "f":
        x, other = node.reads
        is_square = x is other if node.op_type == "Mul" else number(other) == 2
        return x if is_square and x.shape == node.output.shape else None
    return None


def _start(node: Node) -> SquareChain | None:
    if node.is_op("ReduceSumSquare") and node.input(0).dtype.kind == "f":
        return SquareChain(
            (node.input(0),), MeanSquare(tuple(reduced_axes(node)), is_sum=True), (node,)
        )
    return SquareChain((x,), MeanSquare(), (node,)) if (x := _squared(node)) else None


def _longer(graph: Graph, chain: SquareChain) -> SquareChain | None:
    value, form = chain.output, chain.form
    node = graph.only_consumer(value)
    if node is None or node.domain or node.function or node.output.dtype.kind != "f":
        return None
    is_first = node.inputs[0] is value
    other = node.optional_input(1) if is_first else node.input(0)
    constant, is_plain = number(other), form.power == 1
    is_scaled_only = is_plain and not (form.offset or form.floor)
    if node.is_op("Cast") or (is_reshape(node) and form.axes is not None):
        return chain.then(node)
    axes = summed_axes(node)
    if axes is not None:
        fits = form.axes is None and is_scaled_only and value.shape == chain.sources[0].shape
        return chain.then(node, axes=axes, is_sum=node.is_op("ReduceSum")) if fits else None
    if node.is_op("Sqrt") or (node.is_op("Pow") and is_first and constant in (0.5, -0.5, -1)):
        return chain.then(node, power=form.power * (constant or 0.5))
    if node.is_op("Reciprocal") or (node.is_op("Div") and not is_first and constant == 1):
        return chain.then(node, power=-form.power)
    if constant is None:
        return _joined(graph, chain, node, other) if other and is_scaled_only else None
    if not (is_plain and 0 <= constant < math.inf):
        return None
    if constant and (node.is_op("Mul") or (node.is_op("Div") and is_first)):
        by = constant if node.is_op("Mul") else 1 / constant
        return chain.then(
            node, factor=form.factor * by, offset=form.offset * by, floor=form.floor * by
        )
    if node.is_op("Add") and len(node.reads) == 2:
        return chain.then(
            node, offset=form.offset + constant, floor=form.floor and form.floor + constant
        )
    if node.is_op("Max", "Clip") and len(node.reads) == 2 and (is_first or node.is_op("Max")):
        return chain.then(node, floor=max(form.floor, constant))
    return None


def _joined(graph: Graph, chain: SquareChain, node: Node, other: Value) -> SquareChain | None:
    """The chain plus another square, or less the square of the mean."""
    square, form, first = graph.producer(other), chain.form, chain.sources[0]
    if not (square and (x := _squared(square)) and graph.only_consumer(other)):
        return None
    if node.is_op("Add") and not form.axes and form.factor == 1 and x.shape == first.shape:
        return replace(chain.then(square, node, axes=(), is_sum=True), sources=(*chain.sources, x))
    mean = mean_behind(graph, x)
    if not (mean and node.is_op("Sub") and node.input(1) is other) or form.is_centred:
        return None
    is_alike = (mean.x, mean.axes, x.shape) == (first, form.axes, chain.output.shape)
    if not (is_alike and averages(first, mean.axes, form.is_sum, form.factor)):
        return None
    is_own = all(graph.only_consumer(each.output) for each in mean.nodes)
    return replace(chain.then(*mean.nodes * is_own, square, node, is_centred=True), mean=mean)

"""A mean, as a reduction, a pool or a scaled sum, with any reshapes after it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ort_core.graph.dims import product
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.passes.idioms.polynomials import is_close, number
from ort_core.shapes.math_rules import reduced_axes

_MAX_NODES = 4


@dataclass(frozen=True)
class Mean:
    x: Value
    axes: tuple[int, ...]
    nodes: tuple[Node, ...]

    @property
    def output(self) -> Value:
        return self.nodes[-1].output


def mean_behind(graph: Graph, value: Value) -> Mean | None:
    nodes: list[Node] = []
    factor = 1.0
    while len(nodes) < _MAX_NODES and (node := graph.producer(value)) and not node.function:
        nodes.insert(0, node)
        if (axes := summed_axes(node)) is not None:
            x = node.input(0)
            fits = x.dtype.kind == "f" and averages(x, axes, node.is_op("ReduceSum"), factor)
            return Mean(x, axes, tuple(nodes)) if fits else None
        if is_reshape(node):
            value = node.input(0)
        elif node.is_op("Mul") and (by := number(node.input(0))):
            value, factor = node.input(1), factor * by
        elif node.is_op("Mul", "Div") and (by := number(node.input(1))):
            value, factor = node.input(0), factor * by if node.is_op("Mul") else factor / by
        else:
            break
    return None


def summed_axes(node: Node) -> tuple[int, ...] | None:
    """Those of a sum or a mean. TensorFlow's exporter may write the latter as a pool."""
    if node.is_op("GlobalAveragePool"):
        return tuple(range(2, node.input(0).rank))
    return tuple(reduced_axes(node)) if node.is_op("ReduceMean", "ReduceSum") else None


def averages(x: Value, axes: Sequence[int], is_sum: bool, factor: float) -> bool:
    """Whether `factor` times the sum, or else the mean, of `x` over `axes` is that mean."""
    count = product(x.shape[axis] for axis in axes) if is_sum else 1
    return isinstance(count, int) and is_close(factor * count, 1, x)


def is_reshape(node: Node) -> bool:
    """To a shape that no run's values decide."""
    is_known = all(v.constant is not None or v.content is not None for v in node.reads[1:])
    return node.is_op("Reshape", "Squeeze", "Unsqueeze") and is_known

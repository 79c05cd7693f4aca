"""QDQ units: an op together with the DequantizeLinear nodes before it and the QuantizeLinear after.

Accelerators run such a unit as one op on integers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ort_core.errors import Unsupported
from ort_core.expressions import expr
from ort_core.expressions.formula import Formula
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import Array, DType, is_float
from ort_core.plugins.records import Unit

QDQ_DOMAIN = "ort.qdq"


def qdq_domain(domain: str) -> str:
    """The domain of the QDQ units around ops of `domain`. For ONNX's own it is `QDQ_DOMAIN`."""
    return f"{QDQ_DOMAIN}/{domain}" if domain else QDQ_DOMAIN


def is_quantize(node: Node) -> bool:
    return node.op_type == "QuantizeLinear" and node.domain in ("", "com.microsoft")


def is_dequantize(node: Node) -> bool:
    return node.op_type == "DequantizeLinear" and node.domain in ("", "com.microsoft")


@dataclass(frozen=True, eq=False)
class Quantization:
    """A real number is `(integer - zero_point) * scale`.

    The two arrays have one shape: rank 0 if `axis` is None, and otherwise an entry for each index
    along `axis`, or for each block of `block_size` indices. `zero_point` has the integers' dtype.
    """

    scale: Array
    zero_point: Array
    axis: int | None = None
    block_size: int = 0

    @staticmethod
    def of(node: Node) -> Quantization:
        """The parameters of a QuantizeLinear or DequantizeLinear, which must be constants."""
        integers = node.output if is_quantize(node) else node.input(0)
        if is_float(integers.dtype):
            raise Unsupported(
                f"{integers.name!r} is quantized to {integers.dtype}, not to integers"
            )
        scale, given = node.input(1).array, node.optional_input(2)
        zero_point = np.zeros(scale.shape, integers.dtype) if given is None else given.array
        if zero_point.size != scale.size:
            raise Unsupported(f"it has {scale.size} scales and {zero_point.size} zero points")
        if scale.size == 1:
            return Quantization(scale.reshape(()), zero_point.reshape(()))
        axis, block_size = node.attributes.get("axis", 1), node.attributes.get("block_size", 0)
        if not -integers.rank <= axis < integers.rank:
            raise Unsupported(f"axis {axis} is out of range for rank {integers.rank}")
        return Quantization(
            scale, zero_point.reshape(scale.shape), axis % integers.rank, block_size
        )

    @property
    def dtype(self) -> DType:
        return self.zero_point.dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def _key(self) -> tuple[object, ...]:
        numbers = self.scale.astype(np.float32).tobytes(), self.zero_point.tobytes()
        return type(self), self.dtype, self.axis, self.block_size, *numbers

    def quantize(self, reals: Array) -> Array:
        """What QuantizeLinear gives, for integers of 8 bits or more."""
        limits = np.iinfo(self.dtype)
        wide = np.dtype(np.float64 if self.dtype.itemsize > 2 else np.float32)
        scale, zero_point = self._spread(reals.shape, wide)
        low, high = np.array([limits.min], wide), np.array([limits.max], wide)
        rounded = _QUANTIZE(reals.astype(wide, copy=False), scale, zero_point, low, high)
        return rounded.astype(self.dtype).reshape(reals.shape)

    def dequantize(self, integers: Array) -> Array:
        """What DequantizeLinear gives, in the type of the scale."""
        reals = _DEQUANTIZE(integers, *self._spread(integers.shape, np.dtype(np.float32)))
        return reals.astype(self.scale.dtype, copy=False)

    def _spread(self, shape: tuple[int, ...], dtype: DType) -> list[Array]:
        """The scale and the zero point, such that they broadcast to `shape`."""
        arrays = [self.scale.astype(dtype), self.zero_point.astype(dtype)]
        if self.axis is None:
            return arrays
        if self.block_size:
            blocks = np.arange(shape[self.axis]) // self.block_size
            return [array.take(blocks, self.axis) for array in arrays]
        return [array.reshape(-1, *[1] * (len(shape) - 1 - self.axis)) for array in arrays]


_QUANTIZE = Formula(
    lambda x, scale, zero, low, high: expr.minimum(
        expr.maximum(expr.rint(x / scale) + zero, low), high
    ),
    {},
)
_DEQUANTIZE = Formula(lambda x, scale, zero: (x.astype(np.float32) - zero) * scale, {})


@dataclass(frozen=True)
class Quantized:
    """The integers that stand for some floats. `node` converts between the two."""

    integers: Value
    quantization: Quantization
    node: Node

    @staticmethod
    def of(node: Node) -> Quantized:
        """Of a QuantizeLinear or DequantizeLinear, whose parameters must be constants."""
        integers = node.output if is_quantize(node) else node.input(0)
        return Quantized(integers, Quantization.of(node), node)


def integers_behind(graph: Graph, value: Value | None) -> Quantized | None:
    """What `value` is dequantized from, if a DequantizeLinear with constant scales makes it."""
    node = graph.producer(value)
    try:
        return Quantized.of(node) if node and is_dequantize(node) else None
    except Unsupported:
        return None


@dataclass(frozen=True, eq=False)
class QdqUnit(Unit):
    """`node` is `target` in its `qdq_domain`, reading and writing the integers at the unit's edge.

    `inputs` and `outputs` say how each operand of `node` is quantized. They hold None for one that
    is not: an omitted input, a float constant, or integers and booleans in their own right.
    """

    target: Node
    inputs: tuple[Quantization | None, ...]
    outputs: tuple[Quantization | None, ...]

    @staticmethod
    def around(
        target: Node, quantized: Mapping[Value, Quantized], members: Iterable[Node]
    ) -> QdqUnit:
        """`quantized` has what stands for some of the floats that `target` reads and writes."""

        def schemes(values: Iterable[Value | None]) -> tuple[Quantization | None, ...]:
            return tuple(
                quantized[v].quantization if v and v in quantized else None for v in values
            )

        node = target.substituted({value: each.integers for value, each in quantized.items()})
        node, nodes = replace(node, domain=qdq_domain(node.domain)), tuple(dict.fromkeys(members))
        return QdqUnit(node, nodes, target, schemes(target.inputs), schemes(target.outputs))


def qdq_units(graph: Graph, fused: Iterable[Unit] = ()) -> Iterator[QdqUnit]:
    """A unit for each node whose variable float operands are all quantized, with constant scales.

    A Relu or Clip before a QuantizeLinear joins the unit if saturation already does its work.
    Each of `fused` counts as one node, unless it overlaps an earlier one.
    """
    return _units(graph, fused, _unit_around)


def weight_units(graph: Graph, fused: Iterable[Unit] = ()) -> Iterator[QdqUnit]:
    """A unit for each node that reads quantized constants, in which all else stays float."""
    return _units(graph, fused, _unit_with_weights)


def with_shared_dequantizers(
    graph: Graph, find: Callable[[Graph], Iterable[Unit]]
) -> Iterator[Unit]:
    """The units that `find` gives if the copies of `separate_dequantizers` are one value again."""
    firsts: dict[object, Value] = {}
    same = {
        node.output: firsts.setdefault((node.inputs, *node.attributes.items()), node.output)
        for node in filter(is_dequantize, graph.nodes)
    }
    if not (copies := {value: first for value, first in same.items() if value is not first}):
        yield from find(graph)
        return
    originals = {
        node.substituted(copies) if any(v in copies for v in node.inputs) else node: node
        for node in graph.nodes
    }
    for unit in find(replace(graph, nodes=tuple(originals))):
        members = tuple(map(originals.__getitem__, unit.members))
        own = {same[value]: value for node in members for value in node.reads if value in same}
        yield Unit(unit.node.substituted(own), members)


def separate_dequantizers(graph: Graph) -> Graph:
    """`graph` with a DequantizeLinear of its own for each consumer, as units cannot share one."""
    shared = {
        node.output: node
        for node in graph.nodes
        if is_dequantize(node) and graph.only_consumer(node.output) is None
    }
    if not any(map(graph.consumers, shared)):
        return graph
    nodes: list[Node] = []
    keeper = {v: graph.consumers(v)[0] for v in shared if not graph.is_output(v)}
    for node in graph.nodes:
        copies: dict[Value, Value] = {}
        for value in dict.fromkeys(node.reads):
            if value in shared and keeper.get(value) is not node:
                suffix, original = f"/copy_{len(nodes)}", shared[value]
                copies[value] = replace(value, name=value.name + suffix)
                nodes.append(
                    replace(original, name=original.name + suffix, outputs=(copies[value],))
                )
        nodes.append(node.substituted(copies) if copies else node)
    return Graph(graph.inputs, graph.outputs, tuple(nodes))


def _units(
    graph: Graph, fused: Iterable[Unit], around: Callable[[Graph, Node], QdqUnit | None]
) -> Iterator[QdqUnit]:
    graph, members = _with_fused(graph, fused)
    for node in graph.nodes:
        try:
            unit = None if node.bodies else around(graph, node)
        except Unsupported:
            continue
        if unit:
            parts = (part for member in unit.members for part in members.get(member, [member]))
            yield replace(unit, members=tuple(parts))


def _with_fused(graph: Graph, fused: Iterable[Unit]) -> tuple[Graph, dict[Node, tuple[Node, ...]]]:
    """`graph` with each unit's node in place of its members, and the members of those nodes."""
    members: dict[Node, tuple[Node, ...]] = {}
    stand_ins: dict[Node, Node | None] = {}
    for unit in fused:
        if stand_ins.keys().isdisjoint(unit.members):
            members[unit.node] = unit.members
            stand_ins |= {**dict.fromkeys(unit.members), unit.members[-1]: unit.node}
    nodes = filter(None, (stand_ins.get(node, node) for node in graph.nodes))
    return replace(graph, nodes=tuple(nodes)) if members else graph, members


def _unit_with_weights(graph: Graph, target: Node) -> QdqUnit | None:
    sources = ((value, integers_behind(graph, value)) for value in target.reads)
    weights = {v: each for v, each in sources if each and each.integers.constant is not None}
    members = *(each.node for each in weights.values()), target
    return QdqUnit.around(target, weights, members) if weights else None


def _unit_around(graph: Graph, target: Node) -> QdqUnit | None:
    if is_quantize(target) or is_dequantize(target):
        return None
    quantized: dict[Value, Quantized] = {}
    for value in target.reads:
        if graph.only_consumer(value) and (source := integers_behind(graph, value)):
            quantized[value] = source
        elif value.constant is None and is_float(value.dtype):
            return None
    if not quantized:
        return None
    members = [*(source.node for source in quantized.values()), target]
    for value in target.outputs:
        if (graph.consumers(value) or graph.is_output(value)) and is_float(value.dtype):
            if not (chain := _quantizing_chain(graph, value)):
                return None
            quantized[value] = Quantized.of(chain[-1])
            members += chain
    return QdqUnit.around(target, quantized, members)


def _quantizing_chain(graph: Graph, value: Value) -> list[Node]:
    """The nodes from `value` up to its QuantizeLinear, or none if anything else sees the floats."""
    first = graph.only_consumer(value)
    if first is None or first.inputs[0] is not value:
        return []
    if is_quantize(first):
        return [first]
    second = graph.only_consumer(first.output) if first.is_op("Relu", "Clip") else None
    if second and is_quantize(second) and _never_clips(first, Quantization.of(second)):
        return [first, second]
    return []


def _never_clips(clip: Node, quantization: Quantization) -> bool:
    if quantization.axis is not None or quantization.dtype.kind not in "iu":
        return False
    bounds = [0.0 if clip.op_type == "Relu" else -np.inf, np.inf]
    for index, bound in enumerate(clip.inputs[1:3]):
        if bound is not None:
            bounds[index] = float(bound.array.ravel()[0])
    limits = np.iinfo(quantization.dtype)
    return bool(quantization.quantize(np.array(bounds)).tolist() == [limits.min, limits.max])

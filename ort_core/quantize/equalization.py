"""Moving outliers between channels.

An activation has one scale, so its small channels get few steps. Where channels run from the
products that write them to those that read them through ops that commute with a positive factor,
each can be divided by a factor of its own, which the readers' weights take back.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ort_core.graph.dims import product
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import Array
from ort_core.quantize.data import Feed
from ort_core.quantize.interpreter import Interpreter
from ort_core.quantize.observation import observed
from ort_core.quantize.op_kinds import RESHAPES, has_weights, output_channels, scalar
from ort_core.quantize.products import matrices, rescaled
from ort_core.shapes.math_rules import reduced_axes

_NORMS = ("LayerNormalization", "RMSNormalization")
_POOLS = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")
_FAINTEST = 1 / 16  # of the largest channel. One that is fainter may wake up in other feeds
_ROUNDING_GAIN = 0.25  # the share of the weights' squared error that GPTQ leaves


@dataclass(frozen=True)
class _Channels:
    """Where a value has its channels, and the number of each one's factor."""

    axis: int
    ids: Array


@dataclass
class _Extent:
    """By channel, over all feeds."""

    low: Array | float = 0.0
    high: Array | float = 0.0
    squares: Array | float = 0.0


def equalized(graph: Graph, feeds: Iterable[Feed], bits: int, weight_bits: int) -> Graph:
    groups = _free_groups(graph)
    channels = {value: each for group in groups for value, each in group.items()}
    if not channels:
        return graph
    extents: dict[Value, _Extent] = defaultdict(_Extent)
    counts: dict[Value, int] = defaultdict(int)
    for value, array in observed(graph, channels, feeds, Interpreter()):
        rows = np.moveaxis(array, channels[value].axis, 0).reshape(len(channels[value].ids), -1)
        extent, counts[value] = extents[value], counts[value] + 1
        extent.low = np.minimum(extent.low, rows.min(1))
        extent.high = np.maximum(extent.high, rows.max(1))
        squares = np.vecdot(rows, rows).astype(np.float64) / rows.shape[1]
        extent.squares += (squares - extent.squares) / counts[value]
    factors: dict[Value, Array] = {}
    for group in groups:
        if all(value in extents for value in group):
            factors |= _best_factors(graph, group, extents, bits, weight_bits)
    return replace(graph, nodes=tuple(_with_factors(node, factors) for node in graph.nodes))


def _with_factors(node: Node, factors: dict[Value, Array]) -> Node:
    if has_weights(node):
        return rescaled(node, factors.get(node.input(0), 1), 1 / factors.get(node.output, 1))
    if node.is_op(*_NORMS) and node.output in factors:
        x, *vectors = node.reads
        divided = (Value.of(v.array / factors[node.output], v.dtype, v.name) for v in vectors)
        return replace(node, inputs=(x, *divided))
    return node


def _free_groups(graph: Graph) -> list[dict[Value, _Channels]]:
    """Sets of values that share factors, and that nothing sees which would notice them."""
    channels: dict[Value, _Channels] = {}
    same: list[tuple[Array, Array]] = []
    pinned, count = set(graph.outputs), 0
    for node in graph.nodes:
        carried: Sequence[Value] = ()
        if has_weights(node):
            carried = [v for v in node.reads[:1] if v in channels and channels[v].axis == 1]
        if source := _written_channels(node):
            channels[node.output] = _Channels(source[0], np.arange(count, count + source[1]))
            count += source[1]
        elif passed := _passed_channels(node, channels):
            carried, channels[node.output] = passed
            if node.is_op("Add", "Sub"):
                same.append((channels[node.input(0)].ids, channels[node.input(1)].ids))
        if not node.is_op("Shape"):
            pinned.update(value for value in node.reads if value not in carried)
    shared = _components(count, same)
    together = [(each.ids, each.ids[:1].repeat(len(each.ids))) for each in channels.values()]
    labels = _components(count, same + together)
    groups: dict[int, dict[Value, _Channels]] = defaultdict(dict)
    for value, each in channels.items():
        groups[labels[each.ids[0]]][value] = replace(each, ids=shared[each.ids])
    return [group for group in groups.values() if pinned.isdisjoint(group)]


def _written_channels(node: Node) -> tuple[int, int] | None:
    """The axis and the number of the channels, if the node's constants can scale each."""
    if has_weights(node):
        return 1, output_channels(node)
    if node.is_op(*_NORMS) and node.output.has_shape:
        vectors = node.reads[1:]
        if all(v.constant is not None and v.shape == node.output.shape[-1:] for v in vectors):
            return node.output.rank - 1, vectors[0].array.size
    return None


def _passed_channels(
    node: Node, channels: dict[Value, _Channels]
) -> tuple[Sequence[Value], _Channels] | None:
    """The inputs whose factors reach the output, and its channels."""
    known = [value for value in node.reads if value in channels]
    if not known or len(node.outputs) > 1 or not node.output.has_shape:
        return None
    x, y, first = known[0], node.output, channels[known[0]]
    if node.is_op("Add", "Sub", "Concat"):
        if known != node.reads or any(
            (v.rank, channels[v].axis) != (y.rank, first.axis) for v in known
        ):
            return None
        if node.op_type == "Concat":
            ids = np.concatenate([channels[value].ids for value in known])
            is_along = node.attributes["axis"] % y.rank == first.axis
            return (known, replace(first, ids=ids)) if is_along else None
        return (known, first) if len({len(channels[v].ids) for v in known}) == 1 else None
    if node.is_op("Mul"):  # of a gate and its data, the data is taken to come last or be alone
        x, first = known[-1], channels[known[-1]]
        if node.inputs[0] is node.inputs[1] or x.rank != y.rank:
            return None
        axis: int | None = first.axis
    else:
        axis = _moved_axis(node, first.axis) if x is node.inputs[0] else None
    if axis is None or y.shape[axis] != len(first.ids):
        return None
    return [x], replace(first, axis=axis)


def _moved_axis(node: Node, axis: int) -> int | None:
    x, y = node.input(0), node.output
    if node.is_op("LeakyRelu", "PRelu", "Relu") or (node.is_op(*_POOLS) and axis == 1):
        return axis
    if node.is_op("Resize") and axis == 1:
        is_cropping = node.attributes["coordinate_transformation_mode"] == "tf_crop_and_resize"
        return None if is_cropping else axis
    if node.is_op("Pad") and node.input(1).constant is not None and not node.optional_input(3):
        fill = node.optional_input(2)
        is_plain = not node.input(1).array[axis :: x.rank].any() and not (
            fill and scalar(fill) != 0
        )
        return axis if is_plain else None
    if node.is_op("Transpose"):
        return list(node.attributes.get("perm") or range(x.rank)[::-1]).index(axis)
    if node.is_op("ReduceMean") and all(v.constant is not None for v in node.reads[1:]):
        reduced = reduced_axes(node)
        gone = 0 if node.attributes["keepdims"] else sum(other < axis for other in reduced)
        return None if axis in reduced else axis - gone
    if node.is_op(*RESHAPES):
        place = x.shape[axis], product(x.shape[axis + 1 :])
        places = [(size, product(y.shape[i + 1 :])) for i, size in enumerate(y.shape)]
        return places.index(place) if place in places else None
    return None


def _components(count: int, links: Sequence[tuple[Array, Array]]) -> Array:
    """For each of `count` numbers, the least that is linked to it, directly or not."""
    labels = np.arange(count)
    while links:
        a, b = (labels[np.concatenate(ends)] for ends in zip(*links, strict=True))
        if np.array_equal(a, b):
            break
        np.minimum.at(labels, np.maximum(a, b), np.minimum(a, b))
        while not np.array_equal(shorter := labels[labels], labels):
            labels = shorter
    return labels


def _best_factors(
    graph: Graph,
    group: dict[Value, _Channels],
    extents: dict[Value, _Extent],
    bits: int,
    weight_bits: int,
) -> dict[Value, Array]:
    """Of powers of the channels' sizes and weights, those with the least noise in the readers."""
    ids = np.unique(np.concatenate([each.ids for each in group.values()]))
    places = {value: np.searchsorted(ids, each.ids) for value, each in group.items()}
    readers = [node for value in group for node in graph.consumers(value) if has_weights(node)]
    rounded = [v for v in group if not ((n := graph.only_consumer(v)) and n.is_op("Relu"))]
    sizes, gains = np.zeros((2, len(ids)))
    for value in rounded:
        np.maximum.at(sizes, places[value], np.maximum(-extents[value].low, extents[value].high))
    peaks = {node: abs(matrices(node)).max(3) for node in readers}
    energies = {node: np.square(matrices(node)).sum((1, 3)).ravel() for node in readers}
    for node, energy in energies.items():
        np.add.at(gains, places[node.input(0)], energy / (energy.sum() or 1))
    if not (sizes.any() and gains.any()):
        return {}

    def noise(factors: Array) -> float:
        """The sum of each reader's squared error, as a share of its squared output."""
        steps = {v: _step(extents[v], factors[places[v]], bits) for v in rounded}
        typical, total = np.mean(np.square(list(steps.values()))), 0.0
        for node in readers:
            x, peak = node.input(0), peaks[node]
            own, squares = factors[places[x]], np.asarray(extents[x].squares)
            by_group = np.float32(own).reshape(len(peak), 1, -1)
            weight_steps = (peak * by_group).max(2) / (2 ** (weight_bits - 1) - 1)
            inputs = (squares / own**2).reshape(len(peak), -1).sum(1) * matrices(node).shape[3]
            of_weights = _ROUNDING_GAIN * np.square(weight_steps).sum(1) @ inputs
            of_inputs = (steps[x] ** 2 + typical) * (energies[node] @ own**2)
            total += (of_inputs + of_weights) / (energies[node] @ squares or math.inf)
        return float(total)

    sizes, gains = ((v / v.max()).clip(_FAINTEST) for v in (sizes, np.sqrt(gains)))
    candidates = (sizes**a / gains**b for a in (0, 0.25, 0.5, 0.75) for b in (0, 0.25, 0.5))
    best = min(candidates, key=noise)
    return {value: np.asarray(best[place], np.float32) for value, place in places.items()}


def _step(extent: _Extent, factors: Array, bits: int) -> float:
    return math.ldexp((extent.high / factors).max() - (extent.low / factors).min(), -bits)

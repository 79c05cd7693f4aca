"""The range of each activation, chosen for the error that it causes in what is computed next."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import Array
from ort_core.quantize.coverage import Coverage
from ort_core.quantize.data import Feed
from ort_core.quantize.interpreter import Interpreter
from ort_core.quantize.masks import HUGE, softmax_after, sole_reader, tested_values
from ort_core.quantize.observation import Histogram, observed
from ort_core.quantize.op_kinds import operands, output_bounds, scalar

_POINTWISE = (
    *("Abs", "Add", "Clip", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Max"),
    *("Min", "Mish", "Mul", "Neg", "Relu", "Selu", "Sigmoid", "Softplus", "Sub", "Tanh"),
)
_CLIPPING_COST = 4  # against rounding, whose errors are unbiased and cancel in sums
_HEADROOM = {8: 1.0, 16: 2.0}  # for values beyond those of the calibration feeds


@dataclass(frozen=True)
class Range:
    low: float
    high: float

    @property
    def span(self) -> float:
        return self.high - self.low

    @property
    def reach(self) -> float:
        return max(-self.low, self.high)

    def __mul__(self, factor: float) -> Range:
        return Range(self.low * factor, self.high * factor)


class Ranges:
    """Observes the roots of `coverage` once, and then answers for any width."""

    def __init__(self, coverage: Coverage, feeds: Iterable[Feed], interpreter: Interpreter) -> None:
        self._coverage, self._graph, self._interpreter = coverage, coverage.graph, interpreter
        roots = dict.fromkeys(root for root, _ in coverage.roots.values() if root.constant is None)
        softmaxes = (found[0] for root in roots if (found := softmax_after(self._graph, root)))
        axes = {node.input(0): node.attributes["axis"] for node in softmaxes}
        self._histograms = {
            value: Histogram(value in coverage.masked, axes.get(value)) for value in (*roots, *axes)
        }
        for value, array in observed(self._graph, self._histograms, feeds, interpreter):
            self._histograms[value].add(array)
        tested = filter(coverage.roots.__contains__, tested_values(self._graph))
        self._tested = {coverage.roots[value][0] for value in tested}
        self._chosen: dict[tuple[Value, int], Range] = {}

    def of(self, root: Value, bits: int) -> Range:
        if (root, bits) not in self._chosen:
            self._chosen[root, bits] = self._first_choice(root, bits)
        return self._chosen[root, bits]

    def choose(self, root: Value, bits: int, extent: Range) -> None:
        self._chosen[root, bits] = extent

    def coarseness(self, bits: int) -> dict[Value, float]:
        """Each root's step against its mean magnitude, but for those around a Softmax."""
        found = {}
        for root, histogram in self._histograms.items():
            points, counts = histogram.points()
            producer = self._graph.producer(root)
            is_scores = self._masking(root) or softmax_after(self._graph, root)
            if points.any() and not (is_scores or (producer and producer.is_op("Softmax"))):
                mean = abs(points) @ counts / counts[points != 0].sum()
                found[root] = self.of(root, bits).span / 2**bits / mean
        return found

    def _first_choice(self, root: Value, bits: int) -> Range:
        graph, seen = self._graph, self._extremes(root)
        if root in self._tested and graph.producer(root) in self._coverage.units and not seen.span:
            return Range(-2 * HUGE, 0)
        if masking := self._masking(root):
            scores = self.of(masking[0].output, bits)
            if masking[0].op_type == "Where":
                return scores * (1 / masking[1])
            if root in self._coverage.masked:  # it must take the highest score below the range
                return self._for_mask(root, masking[0], scores.span)
            others = [self._extremes(v) for v in operands(masking[0]) if v in self._coverage.masked]
            if others == [Range(0, 0)]:  # so the sum needs no new rounding
                return scores * (1 / masking[1])
        if root.constant is not None:
            return seen
        producer = graph.producer(root)
        if softmax := softmax_after(graph, root):
            return self._for_softmax(root, *softmax, bits)
        if not (producer and producer.is_op("Softmax")):
            histogram = self._histograms[root]
            points, counts = histogram.points()
            seen = _least_error(points, counts, self._responses(root, points), bits)
        seen = seen * _HEADROOM[bits] if seen.span else Range(-1, 1)
        low, high = output_bounds(producer)
        return Range(min(max(seen.low, low), 0), max(min(seen.high, high), 0))

    def _for_mask(self, mask: Value, reader: Node, span: float) -> Range:
        """`span` is that of the reader's result."""
        seen, maker = self._extremes(mask), self._graph.producer(mask)
        if maker and maker.is_op("ReduceMax") and maker.input(0) in reader.reads:
            mask = maker.input(0)  # the top of its row, which recentres it
        depth = span * self._mask_count(mask) / self._mask_count(reader.output)
        if reader.is_op("Sub") and reader.input(0) is not mask:
            return Range(seen.low, seen.high + depth)
        return Range(seen.low - depth, seen.high)

    def _mask_count(self, value: Value) -> int:
        """How many masks add up to it. Where they overlap, the sum must be deeper than each."""
        node = self._graph.producer(value)
        if not (node and node.is_op("Add")) or softmax_after(self._graph, value):
            return 1
        return sum(self._mask_count(v) for v in node.reads if v in self._coverage.masked) or 1

    def _extremes(self, value: Value) -> Range:
        if (data := value.constant) is None:
            histogram = self._histograms[self._coverage.roots[value][0]]
            return Range(histogram.low, histogram.high)
        data = data[data > -HUGE] if value in self._coverage.masked else data
        return Range(float(data.min(initial=0)), float(data.max(initial=0)))

    def _masking(self, value: Value) -> tuple[Node, float] | None:
        """The unit that applies a mask and alone reads `value`, and the factor on the way there."""
        coverage = self._coverage
        if value.constant is not None or value in coverage.masked:
            readers = list(self._graph.consumers(value))
        else:
            while (node := sole_reader(self._graph, value)) in coverage.moves and node:
                value = node.output
            readers = [node] if node and node.is_op("Add", "Where") else []
        units = [node for node in readers if node.output in coverage.masked]
        units = [node for node in units if node in coverage.units]
        if not units:
            return None
        widest = max(units, key=lambda node: self._extremes(node.output).span)
        return widest, coverage.roots.get(value, (value, 1.0))[1]

    def _for_softmax(self, root: Value, softmax: Node, factor: float, bits: int) -> Range:
        """Scores far enough below their row's peak add up to less than a step of the output."""
        seen, rows = self._extremes(root), self._histograms[softmax.input(0)]
        slack = (_HEADROOM[bits] - 1) / 2 * seen.span
        peak = rows.lowest_peak if math.isfinite(rows.lowest_peak) else 0
        floor = (peak - math.log(rows.row_length * 2**bits)) / factor
        low = floor if root in self._coverage.masked else max(floor, seen.low)
        return Range(min(low - slack, 0), seen.high + slack)

    def _responses(self, root: Value, points: Array) -> list[Array]:
        """What the rest of the graph gets to see of `points`, after the pointwise ops on `root`."""
        graph = self._graph
        nodes = _pointwise_region(graph, root)
        values = {root: points}
        made = [root, *(node.output for node in nodes)]
        self._interpreter.run(nodes, values, made)
        seen = (v for v in made if graph.is_output(v) or not {*graph.consumers(v)} <= {*nodes})
        responses = [values[value].ravel().astype(np.float64) for value in seen]
        return responses if np.isfinite(responses).all() else [points.astype(np.float64)]


def _pointwise_region(graph: Graph, root: Value) -> list[Node]:
    """The nodes whose each element depends on one element of `root` and on nothing else."""
    values, nodes = [root], []
    for value in values:
        for node in graph.consumers(value):
            is_closed = all(v in values or scalar(v) is not None for v in node.reads)
            if node.is_op(*_POINTWISE) and is_closed and node not in nodes:
                nodes.append(node)
                values.append(node.output)
    return nodes


def _least_error(points: Array, counts: Array, responses: list[Array], bits: int) -> Range:
    """The bounds among `points` with the least squared error, from clipping and from rounding."""
    if len(points) < 2 or not responses:
        return Range(float(points[0]), float(points[-1]))
    x = points.astype(np.float64)
    is_candidate = (abs(x) >= abs(x).max() / 256) | (x == 0)
    is_candidate[[0, -1]] = True
    (lows,), (highs,) = (is_candidate & (x <= 0)).nonzero(), (is_candidate & (x >= 0)).nonzero()
    below, above, gain = np.zeros((3, len(x)))
    for y in responses:
        below += _tail_errors(y, counts)
        above += _tail_errors(y[::-1], counts[::-1])[::-1]
        gain += np.gradient(y, x) ** 2 * counts * (x != 0)
    step = (x[highs] - x[lows, None]) / (2**bits - 1)
    errors = _CLIPPING_COST * (below[lows, None] + above[highs]) + gain.sum() * step**2 / 12
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return Range(float(x[lows[low]]), float(x[highs[high]]))


def _tail_errors(y: Array, counts: Array) -> Array:
    """For each point, the squared error if all before it give its `y`."""
    n, total, squares = (np.cumsum(counts * y**power) for power in range(3))
    errors: Array = squares - 2 * total * y + n * y**2
    return errors

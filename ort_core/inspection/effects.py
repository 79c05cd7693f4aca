"""Which values' errors reach the outputs.

Take the observed values up to some point, and let an exact graph compute the rest. Moving that
cut past one more value changes the outputs by that value's own error, and by nothing that it
inherited. The changes add up to the whole error.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from ort_core.errors import SESSION_ERRORS
from ort_core.graph.nodes import Graph, Value
from ort_core.inspection.probing import Values
from ort_core.quantize.differences import distance
from ort_core.quantize.interpreter import Interpreter

_MOST_FOUND = 20
_FAINTEST = 0.01  # of the largest effect
_MOST_RUNS = 300  # after which only the larger half of each stretch is followed
_MENDING = 0.5  # a change that takes this share of itself off the error is no fault


class Replay:
    """Runs a graph on the cpu provider's array tier, with some of its values given."""

    def __init__(
        self, graph: Graph, names: Sequence[str], feeds: Values, interpreter: Interpreter
    ) -> None:
        self.graph, self._interpreter = graph, interpreter
        self._outputs = dict(zip(names, graph.outputs, strict=True))
        self._feeds = {value: feeds.get(value.name) for value in graph.inputs}

    def outputs(self, given: Mapping[Value, Any]) -> Values:
        """None of them, if the graph cannot run on what is given."""
        nodes = [node for node in self.graph.nodes if not all(v in given for v in node.outputs)]
        needed = Graph.pruned((), self.graph.outputs, nodes).nodes
        values = {**self._feeds, **given}
        try:
            for value, array in self._interpreter.trace(needed, values, self.graph.outputs):
                values[value] = given.get(value, array)
        except SESSION_ERRORS:
            return {}
        return {name: values.get(value, value.constant) for name, value in self._outputs.items()}

    def values(self, observed: Values) -> Values:
        """What each node computes, if it reads the `observed` values where there are any."""
        return self.traced(lambda value, array: observed.get(value.name, array))

    def traced(self, observe: Callable[[Value, Any], Any]) -> Values:
        """What each node computes. Its readers get what `observe` makes of that."""
        values, computed = dict(self._feeds), {}
        with suppress(*SESSION_ERRORS):  # after an observed value of the wrong shape
            for value, array in self._interpreter.trace(self.graph.nodes, values):
                computed[value.name], values[value] = array, observe(value, array)
        return computed


def effects(
    replay: Replay, observed: Values, reference: Values, floor: float, report: Callable[[], None]
) -> dict[str, float]:
    """The largest effects above `floor`, by value, as shares of the `reference` outputs' norms.

    Bisection finds them, so one fault among n values takes about log n runs.
    """
    points = [v for node in replay.graph.nodes for v in node.outputs if v.name in observed]

    @cache
    def outputs(cut: int) -> Values:
        report()
        return replay.outputs({value: observed[value.name] for value in points[:cut]})

    def stretch(start: int, end: int) -> tuple[float, int, int]:
        return -distance(outputs(end), outputs(start), reference), start, end

    found: dict[str, float] = {}
    heap = [stretch(0, len(points))] if points else []
    while heap and len(found) < _MOST_FOUND:
        negated, start, end = heapq.heappop(heap)
        if (effect := -negated) <= floor:
            break
        if end - start > 1:
            middle = (start + end) // 2
            halves = sorted([stretch(start, middle), stretch(middle, end)])
            for half in halves[: 1 if outputs.cache_info().currsize > _MOST_RUNS else 2]:
                heapq.heappush(heap, half)
            continue
        before, after = (distance(outputs(cut), reference, reference) for cut in (start, end))
        if not before - after >= _MENDING * effect:
            found[points[start].name] = effect
            floor = max(floor, _FAINTEST * min(effect, 1))
    return found

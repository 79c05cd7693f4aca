"""Finding few nodes to widen, so that the error on the provider meets a limit.

Each source of error, an activation or a product's weights, is tried alone in the float graph. That
orders the nodes. How many of them are needed is then found by bisection, on the provider itself.
"""

from __future__ import annotations

import bisect
import math
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from ort_core.graph.nodes import Node, Value
from ort_core.quantize.data import Feed
from ort_core.quantize.encodings import Encodings
from ort_core.quantize.insertion import Weights
from ort_core.quantize.interpreter import Interpreter
from ort_core.quantize.sensitivity import Baseline

Widths: TypeAlias = Mapping[Node, int]
_LEAST_MARGIN = 0.1  # since a few feeds can agree by chance


@dataclass(frozen=True)
class Source:
    """A rounding that goes if all of `nodes` are widened, and the squared error that it causes."""

    nodes: frozenset[Node]
    variance: float


def is_safely_within(errors: Sequence[float], limit: float) -> bool:
    """Whether the mean is so far below `limit` that other feeds are likely to meet it too."""
    if not all(map(math.isfinite, errors)):
        return False
    mean = statistics.fmean(errors)
    standard_error = statistics.stdev(errors) / math.sqrt(len(errors)) if len(errors) > 1 else 0
    return mean + max(2 * standard_error, _LEAST_MARGIN * mean) <= limit


def error_sources(
    encodings: Encodings,
    bits: int,
    weights: Mapping[Node, Weights],
    feeds: Sequence[Feed],
    progress: Callable[[str], None],
) -> list[Source]:
    """One for each activation and body if it had so many bits, and one for each of `weights`."""
    graph, interpreter = encodings.coverage.graph, Interpreter()
    neighbours = encodings.coverage.neighbours()
    causes: dict[Value | Node, Collection[Node]] = {
        **{root: nodes for root, nodes in neighbours.items() if nodes and root.constant is None},
        **{node: [node] for node in (*weights, *encodings.bodies)},
    }
    variances = dict.fromkeys(causes, 0.0)
    for number, feed in enumerate(feeds):
        baseline = Baseline(graph, feed, interpreter)
        for done, cause in enumerate(causes, number * len(causes)):
            progress(f"Ranking sources of error, {done + 1} of {len(feeds) * len(causes)}")
            if isinstance(cause, Node):
                node = (
                    weights[cause].in_float(cause)
                    if cause in weights
                    else encodings.bodies[cause](bits)
                )
                variances[cause] += baseline.with_node(node)
            else:
                variances[cause] += baseline.with_rounded(cause, encodings.of(cause, bits))
        del baseline  # before the next is made
    return [Source(frozenset(causes[cause]), variance) for cause, variance in variances.items()]


def fewest_widened(
    narrow: Widths, wide: Widths, sources: Sequence[Source], suffices: Callable[[Widths], bool]
) -> Widths:
    """`narrow`, with the widths of `wide` for as few nodes as it finds. At worst for all."""
    batches = _ranked({node for node in narrow if narrow[node] != wide[node]}, sources)

    def widened(count: int) -> Widths:
        if count == len(batches):
            return wide
        return {**narrow, **{node: wide[node] for batch in batches[:count] for node in batch}}

    # The error falls with the count but for noise, and bisection only returns a count that passed.
    key = cache(lambda count: suffices(widened(count)))
    return widened(bisect.bisect_left(range(len(batches)), True, key=key))


def _ranked(left: set[Node], sources: Sequence[Source]) -> list[frozenset[Node]]:
    """Greedily, the nodes that remove the most error for their number."""
    batches = []
    while sources := [Source(s.nodes & left, s.variance) for s in sources if s.nodes & left]:
        gains = (sum(s.variance for s in sources if s.nodes <= each.nodes) for each in sources)
        pairs = zip(gains, sources, strict=True)
        batches.append(max(pairs, key=lambda pair: pair[0] / len(pair[1].nodes))[1].nodes)
        left = left - batches[-1]
    return batches + [frozenset(left)] * bool(left)

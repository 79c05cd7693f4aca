"""Holding a large model's weights once.

A program that has packed its weights needs its graph again only for the rare run that makes it
compile. If it has `release_graph`, it lets go of the graph, and is told how to get it back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ort_core.execution.sequence import Program
from ort_core.partitioning.plan import CompiledPartition

LARGE = 16 << 20  # bytes of weights


def release_graphs(
    partitions: Sequence[CompiledPartition], programs_again: Callable[[], Sequence[Program]]
) -> bool:
    """`programs_again` gives new programs for the same partitions. Returns whether any let go."""
    reads = {value for part in partitions for node in part.graph.nodes for value in node.reads}
    if sum(value.constant.nbytes for value in reads if value.constant is not None) < LARGE:
        return False
    for index, part in enumerate(partitions):
        if release := getattr(part.program, "release_graph", None):
            release(partial(_twin, programs_again, index))
    return any(hasattr(part.program, "release_graph") for part in partitions)


def _twin(programs_again: Callable[[], Sequence[Program]], index: int) -> Program:
    return programs_again()[index]

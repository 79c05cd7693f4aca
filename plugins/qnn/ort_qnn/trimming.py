"""Results whose length depends on the values.

The device writes as many indices as there can be, with -1 for those that it did not find. The host
drops these at the partition's edge.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from ort_core.provider import Array, BuildContext, Node, TensorType, Unit, Unsupported, Value
from ort_qnn.network.assembly import Fragment
from ort_qnn.program import HostStep
from ort_qnn.provider import QnnProvider

_AXES = {"NonMaxSuppression": 0, "NonZero": 1}  # whose length varies
_MOST_INDICES = 2**24  # the HTP can pass larger integers through float32


def build_untrimmed(unit: Unit, context: BuildContext) -> Fragment | None:
    """For a unit whose shapes are not known before a run. None defers it to that run's shapes."""
    provider: QnnProvider = context.provider
    if not (node := unit.node).is_op(*_AXES) or unit.members != (node,):
        raise Unsupported("its shapes depend on values that are only known in a run")
    if provider.settings.cpu_fallback:
        raise Unsupported("its length depends on the values, which the host handles better")
    if provider.is_on("ep.context_enable") or not provider.is_htp:
        raise Unsupported("its length depends on the values, which needs the HTP and no context")
    if not all(isinstance(size, int) for value in node.reads for size in value.shape):
        return None
    padded = Value(node.output.name, TensorType(node.output.dtype, _capacity(node)))
    built: Fragment = context.build(Unit.of(replace(node, outputs=(padded,))))
    return replace(built, outputs={node.output: built.outputs[padded]}, note="trimmed on the host")


def _capacity(node: Node) -> tuple[int, int]:
    if node.is_op("NonZero"):
        shape = node.input(0).fixed_shape
        if not shape or max(shape) > _MOST_INDICES:
            raise Unsupported(f"QNN has no NonZero for the shape {list(shape)}")
        return len(shape), math.prod(shape)
    images, classes, boxes = node.input(1).fixed_shape
    most = limit.array.item() if (limit := node.optional_input(2)) else 0
    return images * classes * min(boxes, max(most, 0)), 3


def split_after_trimming(units: Sequence[Unit]) -> Iterator[list[Unit]]:
    """What reads a trimmed result starts a new group."""
    group: list[Unit] = []
    trimmed: set[Value] = set()
    for unit in units:
        if not trimmed.isdisjoint(unit.node.reads):
            yield group
            group, trimmed = [], set()
        group.append(unit)
        if unit.node.is_op(*_AXES):
            trimmed.add(unit.node.output)
    yield group


def trimmer(node: Node | None) -> HostStep | None:
    return partial(_trimmed, _AXES[node.op_type]) if node and node.is_op(*_AXES) else None


def _trimmed(axis: int, indices: Array) -> Array:
    return indices.compress(indices.take(0, 1 - axis) >= 0, axis)

"""From a value that is off to the node that made it so."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ort_core.graph.nodes import Node
from ort_core.graph.types import is_float
from ort_core.inspection.causes import Symptom, diagnose
from ort_core.inspection.pairing import Twin
from ort_core.inspection.probing import Probe, Trace, Values, unmasked
from ort_core.passes.qdq import is_dequantize, is_quantize
from ort_core.quantize.differences import Difference, difference
from ort_core.quantize.op_kinds import RESHAPES

_PRODUCTS = ("Conv", "Gemm", "MatMul")


@dataclass(frozen=True)
class Suspect:
    """`effect` is how far the node's own error moves the worst output, as a share of its norm.

    `error` is that own error, in `value`. `covers` has all the nodes that were measured as one.
    """

    node: str
    op_type: str
    provider: str | None
    value: str
    effect: float
    error: float
    cause: str
    evidence: str
    covers: Sequence[str]


@dataclass(frozen=True)
class Run:
    """A traced run of a model. `masks` are the points that may hold an attention mask."""

    probe: Probe
    trace: Trace
    masks: Container[str]

    def row(self, point: str, ends: Container[str], got: Any, want: Any) -> Difference:
        """It is named after the nodes from `ends` to the point."""
        row = difference(point, *self._unmasked(point, got, want))
        if not (nodes := self.probe.behind(point, ends)):
            return row
        node = self.probe.in_file(_foremost(nodes))
        provider = self.trace.providers.get(node.name)
        return replace(row, node=node.name, op_type=node.op_type, provider=provider)

    def suspect(self, point: str, effect: float, exact: Any) -> Suspect:
        """`exact` is what the point should be, given the run's own values before it."""
        nodes = self.probe.behind(point, self.probe.points)
        return self._suspect(point, effect, nodes, *self._own(point, exact), is_changed=False)

    def suspect_among(
        self, twin: Twin, ends: Container[str], effect: float, exact: Values
    ) -> Suspect:
        """Of the nodes from `ends` to a value that is not the other model's.

        Either their rounding or the device accounts for that, or they compute something else.
        """
        nodes = self.probe.behind(twin.point, ends)
        points = [v.name for node in nodes for v in node.outputs if v.name in self.probe.points]
        own = {name: difference(name, *self._own(name, exact.get(name))).error for name in points}
        got, want = self._unmasked(twin.point, twin.real, twin.exact)
        if math.hypot(*own.values()) < difference("", got, want).error / 2:
            return self._suspect(twin.point, effect, nodes, got, want, is_changed=True)
        worst = max(own, key=own.__getitem__)
        return replace(self.suspect(worst, effect, exact.get(worst)), covers=self._names(nodes))

    def _suspect(
        self, point: str, effect: float, nodes: list[Node], got: Any, want: Any, is_changed: bool
    ) -> Suspect:
        known = self.probe.feeds | self.trace.values
        peak = max((_peak(known.get(v.name)) for node in nodes for v in node.reads), default=0.0)
        encoding, has_mask = self.probe.encoding(point), point in self.masks
        cause = diagnose(Symptom(got, want, nodes, encoding, peak, has_mask, is_changed))
        node = self.probe.in_file(_foremost(nodes, is_changed))
        return Suspect(
            node.name,
            node.op_type,
            self.trace.providers.get(node.name),
            point,
            effect,
            difference(point, got, want).error,
            cause.kind,
            cause.evidence,
            self._names(nodes),
        )

    def _own(self, point: str, exact: Any) -> tuple[Any, Any]:
        reals = (self.probe.real(point, array) for array in (self.trace.values[point], exact))
        return self._unmasked(point, *reals)

    def _unmasked(self, point: str, got: Any, want: Any) -> tuple[Any, Any]:
        return unmasked(got, want) if point in self.masks else (got, want)

    def _names(self, nodes: Sequence[Node]) -> list[str]:
        return [self.probe.in_file(node).name for node in reversed(nodes)]


def _foremost(nodes: Sequence[Node], for_weights: bool = False) -> Node:
    """Of nodes that are measured as one, the last that computes, or else that has weights."""
    computing = [node for node in nodes if not (is_quantize(node) or is_dequantize(node))]
    computing.sort(key=lambda node: node.is_op(*RESHAPES))
    products = [n for n in computing if for_weights and any(op in n.op_type for op in _PRODUCTS)]
    return (products or computing or nodes)[0]


def _peak(array: Any) -> float:
    if not (isinstance(array, np.ndarray) and is_float(array.dtype)):
        return 0.0
    return float(abs(array[np.isfinite(array)]).max(initial=0))

"""Comparing two runs value by value, and ranking the nodes that part them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ort_core.errors import InvalidArgument
from ort_core.graph.nodes import Graph
from ort_core.inspection.effects import Replay, effects
from ort_core.inspection.pairing import pair_values, unrounded
from ort_core.inspection.probing import Loader, Probe, Trace, Values, mask_names, outputs_of
from ort_core.inspection.suspects import Run, Suspect
from ort_core.quantize.differences import Difference, difference, distance
from ort_core.quantize.interpreter import Interpreter
from ort_core.session.inference_session import InferenceSession


@dataclass(frozen=True)
class Side:
    """`load` makes another session with the providers of `session`."""

    session: InferenceSession
    load: Loader


@dataclass(frozen=True)
class Comparison:
    """`traced_error` is the outputs' error in the run in which every value was an output."""

    outputs: Sequence[Difference]
    values: Sequence[Difference]
    ranking: Sequence[Suspect]
    traced_error: float


def compare_runs(
    reference: Side,
    candidate: Side,
    feeds: Mapping[str, Any],
    floor: float,
    now: Callable[[str], None],
) -> Comparison:
    """Effects up to `floor` are not looked into. `now` is told of each stage."""
    now("Comparing the outputs")
    expected = outputs_of(reference.session, feeds)
    got = outputs_of(candidate.session, feeds)
    if not (shared := {name: array for name, array in expected.items() if name in got}):
        raise InvalidArgument(f"the models share no output: they have {[*expected]} and {[*got]}")
    now("Comparing every value")
    search = _Search(shared, got, floor, now)
    sides = (reference, candidate)
    if len({side.session.model_files.source() for side in sides}) == 1:
        values, suspects, trace = search.between_providers(*sides, feeds)
    else:
        values, suspects, trace = search.between_models(*sides, feeds)
    outputs = [difference(name, got[name], want) for name, want in shared.items()]
    return Comparison(outputs, values, _merged(suspects), distance(trace.values, shared, shared))


_Findings: TypeAlias = tuple[list[Difference], list[Suspect], Trace]


class _Search:
    def __init__(
        self, expected: Values, got: Values, floor: float, now: Callable[[str], None]
    ) -> None:
        self._expected, self._got, self._floor, self._now = expected, got, floor, now
        self._interpreter, self._runs = Interpreter(), itertools.count(1)

    def between_providers(
        self, reference: Side, candidate: Side, feeds: Mapping[str, Any]
    ) -> _Findings:
        probe = Probe(candidate.session, feeds, self._interpreter.policy)
        want, got = probe.trace(reference.load), self._trace(probe, candidate)
        replay, masks = self._replay(probe, probe.graph), mask_names(unrounded(probe, probe))
        run = Run(probe, got, masks)
        values = [
            run.row(name, probe.points, *(probe.real(name, t.values[name]) for t in (got, want)))
            for name in dict.fromkeys([*probe.points, *probe.output_names])
        ]
        if not (exact := replay.outputs({})):
            return values, [], got
        # Either side may be the one at fault.
        worse = max(got, want, key=lambda trace: distance(trace.values, exact, exact))
        observed, run = (
            {name: worse.values[name] for name in probe.points},
            Run(probe, worse, masks),
        )
        found = effects(replay, observed, exact, self._floor, self._report)
        local = replay.values(observed)
        return values, [run.suspect(name, found[name], local.get(name)) for name in found], got

    def between_models(
        self, reference: Side, candidate: Side, feeds: Mapping[str, Any]
    ) -> _Findings:
        policy = self._interpreter.policy
        original, probe = (Probe(side.session, feeds, policy) for side in (reference, candidate))
        want, got = original.trace(reference.load), self._trace(probe, candidate)
        first = self._replay(original, original.graph)
        second = self._replay(probe, unrounded(probe, original))
        observed = {
            value.name: probe.as_type_of(value, value.name, got.values[value.name])
            for node in second.graph.nodes
            for value in node.outputs
            if value.name in probe.points
        }
        paired = pair_values(original, probe, first, second, observed)
        masks = mask_names(first.graph)
        masks = mask_names(second.graph) | {paired[name].point for name in masks & paired.keys()}
        run, ends = Run(probe, got, masks), {twin.point for twin in paired.values()}
        reals = {name: original.real(name, array) for name, array in want.values.items()}
        values = [
            replace(run.row(twin.point, ends, twin.real, reals[name]), value=name)
            for name, twin in paired.items()
            if name in reals
        ]
        given = {name: twin.given for name, twin in paired.items()}
        found = effects(first, given, self._expected, self._floor, self._report)
        local = second.values(observed)
        suspects = [
            replace(run.suspect_among(paired[name], ends, effect, local), value=name)
            for name, effect in found.items()
        ]
        return values, suspects, got

    def _trace(self, probe: Probe, candidate: Side) -> Trace:
        """As an output, a sum of squares that a device never holds can make it refuse the run."""
        trace = None
        with suppress(InvalidArgument):
            trace = probe.trace(candidate.load)
            if distance(trace.values, self._got, self._expected) <= self._floor:
                return trace
        has_fewer = probe.drop_huge_points(self._interpreter)
        return trace if trace and not has_fewer else probe.trace(candidate.load)

    def _replay(self, probe: Probe, graph: Graph) -> Replay:
        return Replay(graph, probe.output_names, probe.feeds, self._interpreter)

    def _report(self) -> None:
        self._now(f"Following errors to the outputs, run {next(self._runs)}")


def _merged(suspects: Iterable[Suspect]) -> list[Suspect]:
    """One for each node, with the cause of its larger effect. The largest is first."""
    by_node: dict[str, Suspect] = {}
    for suspect in sorted(suspects, key=lambda each: -each.effect):
        if (first := by_node.setdefault(suspect.node, suspect)) is not suspect:
            by_node[suspect.node] = replace(first, effect=math.hypot(first.effect, suspect.effect))
    return sorted(by_node.values(), key=lambda each: -each.effect)

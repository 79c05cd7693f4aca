"""Handing a partition to the next providers, for shapes that its own refuses during a run."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ort_core.context.request import is_on
from ort_core.errors import SESSION_ERRORS, Fail
from ort_core.execution.sequence import Program
from ort_core.graph.nodes import Graph
from ort_core.partitioning.plan import CompiledPartition
from ort_core.per_shape.program import PerShapeProgram
from ort_core.plugins.discovery import CPU
from ort_core.plugins.records import Settings
from ort_core.plugins.started import StartedProvider

_INFO, _WARNING = 1, 2


def add_fallbacks(
    partitions: Iterable[CompiledPartition],
    providers: Sequence[StartedProvider],
    settings: Settings,
) -> None:
    cpu = next(provider for provider in providers if provider.name == CPU)
    excluded = cpu if is_on(settings.config, "session.disable_cpu_ep_fallback") else None
    for part in partitions:
        if isinstance(part.program, PerShapeProgram):
            later = providers[providers.index(part.provider) + 1 :]
            if takers := [provider for provider in later if provider is not excluded]:
                with_host = takers if cpu in takers else [*takers, cpu]
                part.program.fallback = _Fallback(
                    part.provider.name, part.graph, with_host, settings
                )


@dataclass
class _Fallback:
    """The graph is compiled once, with its free dimensions. The caller holds a lock."""

    refuser: str
    graph: Graph
    providers: Sequence[StartedProvider]
    settings: Settings
    program: Program | None = None
    takers: str = ""

    def __call__(self, reason: str) -> Program:
        severity = _INFO if self.program else _WARNING
        self.program = self.program or self._compiled(reason)
        if self.settings.log_severity <= severity:
            print(f"ort-core: {self.refuser} {reason}. {self.takers} took over", file=sys.stderr)
        return self.program

    def _compiled(self, reason: str) -> Program:
        from ort_core.partitioning.planner import Planner  # imports onnx

        planner = Planner(self.providers, self.settings)
        try:
            program = planner.plan(self.graph).program()
        except SESSION_ERRORS as error:
            raise Fail(f"{self.refuser} {reason}. Nor can the next providers: {error}") from error
        add_fallbacks(planner.partitions, self.providers, self.settings)
        self.takers = " and ".join(dict.fromkeys(p.provider.name for p in planner.partitions))
        return program

"""Handing a partition to the next providers, for inputs that its own refuses during a run."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from ort_core.errors import SESSION_ERRORS, Fail
from ort_core.execution.sequence import Program
from ort_core.graph.nodes import Graph
from ort_core.plugins.records import Settings
from ort_core.plugins.started import StartedProvider

_INFO, _WARNING = 1, 2


@dataclass
class Fallback:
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
        self.takers = " and ".join(dict.fromkeys(p.provider.name for p in planner.partitions))
        return program

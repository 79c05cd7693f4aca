"""A provider that has been started for one session."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import pluggy

from ort_core.errors import SESSION_ERRORS, EPFail, InvalidArgument, RuntimeException, Unsupported
from ort_core.execution.sequence import Program
from ort_core.graph.nodes import Graph, Node
from ort_core.plugins.discovery import load_provider
from ort_core.plugins.records import BuildContext, Partition, Settings, Unit
from ort_core.plugins.registry import OpRegistry

_MEANT = (Unsupported, *SESSION_ERRORS)


class StartedProvider:
    """Its capability hooks are captured here, so that building later needs no plugin manager."""

    def __init__(self, name: str, options: Mapping[str, str], settings: Settings) -> None:
        self.name, self.options = name, dict(options)
        self.hooks, self.plugins = load_provider(name)
        try:
            self.state: Any = self.hooks.ort_create_provider(options=options, settings=settings)
        except Exception as error:
            kind = InvalidArgument if isinstance(error, InvalidArgument) else EPFail
            raise kind(f"{name} cannot start: {error}") from error
        self._registrars = self.hooks.ort_op_builders.get_hookimpls()[::-1]
        self._groupers = self.hooks.ort_group_nodes.get_hookimpls()[::-1]
        self._checkers = self.hooks.ort_check_unit.get_hookimpls()[::-1]

    @cached_property
    def registries(self) -> list[OpRegistry]:
        """They are asked for late, since a session from the start-up cache needs no builders."""
        return [registry for registry in map(self._call, self._registrars) if registry is not None]

    def knows(self, node: Node) -> bool:
        return any(registry.find(node) for registry in self.registries)

    def refused_nodes(self, graph: Graph) -> Mapping[Node, str]:
        try:
            return self.hooks.ort_refuse_nodes(provider=self.state, graph=graph) or {}
        except Exception as error:
            raise self._fault("refuse nodes", error) from error

    def fused_units(self, graph: Graph) -> list[Unit]:
        try:
            return [unit for hook in self._groupers for unit in self._call(hook, graph=graph) or ()]
        except Unsupported:
            return []
        except Exception as error:
            raise self._fault("group nodes", error) from error

    def partition(self, proposed: Sequence[Sequence[Unit]]) -> list[list[Unit]]:
        try:
            chosen = self.hooks.ort_partition(provider=self.state, proposed=[*map(list, proposed)])
            return [*map(list, chosen)]
        except Exception as error:
            raise self._fault("choose its partitions", error) from error

    def compile(self, partition: Partition) -> Program:
        try:
            program: Program = self.hooks.ort_compile(provider=self.state, partition=partition)
        except _MEANT:
            raise
        except Exception as error:
            raise self._fault(f"compile from {partition.graph.nodes[0]} on", error) from error
        return program

    def build(self, unit: Unit, context: BuildContext) -> Any:
        """What the first builder that accepts `unit` makes of it."""
        try:
            return self._build(unit, context)
        except _MEANT:
            raise
        except Exception as error:
            raise self._fault(f"build {unit.node}", error) from error

    def _fault(self, task: str, error: Exception) -> Exception:
        kind = RuntimeException if isinstance(error, MemoryError) else EPFail
        return kind(f"{self.name} failed to {task}: {type(error).__name__}: {error}")

    def _build(self, unit: Unit, context: BuildContext) -> Any:
        for checker in self._checkers:
            if reason := self._call(checker, unit=unit):
                raise Unsupported(reason)
        node, reasons = unit.node, []
        for builder in filter(None, (registry.find(node) for registry in self.registries)):
            try:
                return builder.build(unit, context)
            except Unsupported as refusal:
                reasons.append(str(refusal))
        if reasons:
            raise Unsupported("; ".join(reasons))
        is_too_old = any((node.domain, node.op_type) in r.entries for r in self.registries)
        version = f"version {node.version} of " if is_too_old else ""
        raise Unsupported(
            f"no builder for {version}{node.domain}{node.domain and '.'}{node.op_type}"
        )

    def _call(self, implementation: pluggy.HookImpl, **arguments: Any) -> Any:
        arguments["provider"] = self.state
        return implementation.function(*(arguments[name] for name in implementation.argnames))

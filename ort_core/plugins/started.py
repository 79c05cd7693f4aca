"""A provider that has been started for one session."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import pluggy

from ort_core.errors import EPFail, InvalidArgument, Unsupported
from ort_core.graph.nodes import Graph, Node
from ort_core.plugins.discovery import load_provider
from ort_core.plugins.records import BuildContext, Settings, Unit
from ort_core.plugins.registry import OpRegistry


class StartedProvider:
    """Its capability hooks are captured here, so that building later needs no plugin manager."""

    def __init__(self, name: str, options: Mapping[str, str], settings: Settings) -> None:
        self.name, self.options = name, dict(options)
        self.hooks, self.plugins = load_provider(name)
        try:
            self.state: Any = self.hooks.ort_create_provider(options=options, settings=settings)
            self.registries: list[OpRegistry] = self.hooks.ort_op_builders(provider=self.state)
        except Exception as error:
            kind = InvalidArgument if isinstance(error, InvalidArgument) else EPFail
            raise kind(f"{name} cannot start: {error}") from error
        self._groupers = self.hooks.ort_group_nodes.get_hookimpls()[::-1]
        self._checkers = self.hooks.ort_check_unit.get_hookimpls()[::-1]

    def knows(self, node: Node) -> bool:
        return any(registry.find(node) for registry in self.registries)

    def fused_units(self, graph: Graph) -> Iterator[Unit]:
        for grouper in self._groupers:
            yield from self._call(grouper, graph=graph) or ()

    def build(self, unit: Unit, context: BuildContext) -> Any:
        """What the first builder that accepts `unit` makes of it."""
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

"""A provider that has been started for one session."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import pluggy

from ort_core.errors import SESSION_ERRORS, EPFail, InvalidArgument, RuntimeException, Unsupported
from ort_core.execution.sequence import Program
from ort_core.graph.nodes import Graph, Node, TypeRule
from ort_core.plugins.discovery import load_provider
from ort_core.plugins.hookspecs import ShapeStrategy
from ort_core.plugins.quantization import QuantizationRules
from ort_core.plugins.records import BuildContext, Partition, Settings, Unit
from ort_core.plugins.registry import OpRegistry

_MEANT = (Unsupported, *SESSION_ERRORS)


class StartedProvider:
    """Its capability hooks are captured here, so that building later needs no plugin manager."""

    def __init__(self, name: str, options: Mapping[str, str], settings: Settings) -> None:
        self.name, self.options, self._settings = name, dict(options), settings
        self.hooks, self.plugins = load_provider(name)
        try:
            self.state: Any = self.hooks.ort_create_provider(options=options, settings=settings)
        except Exception as error:
            kind = InvalidArgument if isinstance(error, InvalidArgument) else EPFail
            raise kind(f"{name} cannot start: {error}") from error
        self._registrars = self.hooks.ort_op_builders.get_hookimpls()[::-1]
        self._groupers = self.hooks.ort_group_nodes.get_hookimpls()[::-1]
        self._checkers = self.hooks.ort_check_unit.get_hookimpls()[::-1]
        self._queries = self.hooks.ort_query_support.get_hookimpls()[::-1]
        self._declarers = self.hooks.ort_fixed_shapes.get_hookimpls()[::-1]

    @cached_property
    def fixed_shapes(self) -> ShapeStrategy | None:
        declared: ShapeStrategy | None = self._first(self._declarers)
        return declared

    @property
    def pickles_programs(self) -> bool:
        is_declared = self.fixed_shapes and self.fixed_shapes.pickles
        return bool(is_declared or self.hooks.ort_save_cached.get_hookimpls())

    @cached_property
    def registries(self) -> list[OpRegistry]:
        """They are asked for late, since a session from the start-up cache needs no builders."""
        found = [registry for registry in map(self._call, self._registrars) if registry is not None]
        return self.fixed_shapes.builders(found) if self.fixed_shapes else found

    def type_rule(self, node: Node) -> TypeRule | None:
        rules = (registry.type_rules.find(node) for registry in self.registries)
        return next(filter(None, rules), None)

    def knows(self, node: Node) -> bool:
        return any(registry.find(node) for registry in self.registries)

    def refused_nodes(self, graph: Graph) -> Mapping[Node, str]:
        costly = self.fixed_shapes.refusals(graph, self._settings) if self.fixed_shapes else {}
        refused = {node: reason for node, reason in costly.items() if not self.knows(node)}
        try:
            return {
                **refused,
                **(self.hooks.ort_refuse_nodes(provider=self.state, graph=graph) or {}),
            }
        except Exception as error:
            raise self._fault("refuse nodes", error) from error

    def query_support(self, graph: Graph) -> Mapping[Node, str] | None:
        """The nodes that the provider's own query refuses, or None if it has no such query."""
        try:
            refusals: Mapping[Node, str] | None = self._first(self._queries, graph=graph)
        except Unsupported as refusal:
            return dict.fromkeys(graph.nodes, str(refusal))
        except Exception as error:
            raise self._fault("say which nodes it supports", error) from error
        return refusals

    def quantization_rules(self) -> QuantizationRules | None:
        try:
            rules: QuantizationRules | None = self.hooks.ort_quantization(provider=self.state)
        except Exception as error:
            raise self._fault("say what it runs on integers", error) from error
        return rules

    def fused_units(self, graph: Graph) -> list[Unit]:
        first = list(self.fixed_shapes.units(graph)) if self.fixed_shapes else []
        try:
            return first + [u for f in self._groupers for u in self._call(f, graph=graph) or ()]
        except Unsupported:
            return first
        except Exception as error:
            raise self._fault("group nodes", error) from error

    def partition(self, proposed: Sequence[Sequence[Unit]]) -> list[list[Unit]]:
        try:
            chosen = self.hooks.ort_partition(provider=self.state, proposed=[*map(list, proposed)])
            if self.fixed_shapes:
                return self.fixed_shapes.groups(chosen, self._settings)
            return [*map(list, chosen)]
        except Exception as error:
            raise self._fault("choose its partitions", error) from error

    def compile(self, partition: Partition) -> Program:
        try:
            if self.fixed_shapes:
                return self.fixed_shapes.compile(partition)
            program: Program = self.hooks.ort_compile(provider=self.state, partition=partition)
        except _MEANT:
            raise
        except Exception as error:
            raise self._fault(f"compile from {partition.graph.nodes[0]} on", error) from error
        return program

    def build(
        self, unit: Unit, context: BuildContext, refusals: Mapping[Node, str] | None = None
    ) -> Any:
        """What the first builder that accepts `unit` makes of it.

        With the `refusals` of a support query, those decide for a node that has no builder.
        """
        try:
            return self._build(unit, context, refusals)
        except _MEANT:
            raise
        except Exception as error:
            raise self._fault(f"build {unit.node}", error) from error

    def _fault(self, task: str, error: Exception) -> Exception:
        kind = RuntimeException if isinstance(error, MemoryError) else EPFail
        return kind(f"{self.name} failed to {task}: {type(error).__name__}: {error}")

    def _build(self, unit: Unit, context: BuildContext, refusals: Mapping[Node, str] | None) -> Any:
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
        if refusals is not None and node.function is None:  # a function is asked for by its parts
            if node in refusals:
                raise Unsupported(refusals[node])
            return None
        is_too_old = any((node.domain, node.op_type) in r.entries for r in self.registries)
        version = f"version {node.version} of " if is_too_old else ""
        raise Unsupported(
            f"no builder for {version}{node.domain}{node.domain and '.'}{node.op_type}"
        )

    def _first(self, implementations: Sequence[pluggy.HookImpl], **arguments: Any) -> Any:
        answers = (self._call(implementation, **arguments) for implementation in implementations)
        return next((answer for answer in answers if answer is not None), None)

    def _call(self, implementation: pluggy.HookImpl, **arguments: Any) -> Any:
        arguments["provider"] = self.state
        return implementation.function(*(arguments[name] for name in implementation.argnames))

"""The core's side of `BuildContext`."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from ort_core.errors import Unsupported
from ort_core.execution.sequence import Program, as_outputs
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.partitioning.claims import claim_nodes
from ort_core.partitioning.fallback import Fallback
from ort_core.partitioning.units import in_running_order
from ort_core.passes.qdq import separate_dequantizers
from ort_core.plugins.records import Partition, Settings, ShapeStore, ShapeStores, Unit
from ort_core.plugins.started import StartedProvider

stage_listener: ContextVar[Callable[[str, str, Callable[[], str]], None]] = ContextVar("listener")
"""It is told a provider's name, a stage that it has reached, and how to print that."""


class SessionBuildContext:
    """`host` is the context of the cpu provider, whose kernels fold constants. `later` are the
    providers that may take what this one refuses in a run.
    """

    def __init__(
        self,
        started: StartedProvider,
        settings: Settings,
        compile_graph: Callable[[Graph], Program],
        host: SessionBuildContext | None = None,
        later: Sequence[StartedProvider] = (),
        shape_stores: ShapeStores | None = None,
    ) -> None:
        self.started, self.provider, self.settings = started, started.state, settings
        self._host, self._later, self._shape_stores = host, later, shape_stores
        self._bodies: dict[Graph, Program] = {}
        self._compile_graph: weakref.WeakMethod[Callable[[Graph], Program]] | None
        self._compile_graph = weakref.WeakMethod(compile_graph)  # programs outlive the planner

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_compile_graph": None, "_shape_stores": None}

    def build(self, unit: Unit) -> Any:
        return self.started.build(unit, self)

    def rebuild(self, graph: Graph) -> Partition:
        graph = graph if self._host is None else separate_dequantizers(graph)
        claims = claim_nodes(self.started, self, graph, graph.nodes)
        for node, reason in claims.refusals.items():
            raise Unsupported(f"{node}: {reason}")
        ordered = tuple(unit for group in in_running_order(graph, claims.built) for unit in group)
        return Partition(graph, ordered, tuple(claims.built[unit] for unit in ordered), self)

    def fold(self, node: Node) -> Sequence[Any] | None:
        if node.op_type == "DequantizeLinear":
            return None
        try:
            kernel = (self._host or self).build(Unit.of(node))
            with np.errstate(all="ignore"):
                results = as_outputs(kernel(*(value and value.constant for value in node.operands)))
        except Exception:
            return None  # the node stays, and says what is wrong if it is ever run
        results = results[: len(node.outputs)]
        is_whole = len(results) == len(node.outputs)
        return results if is_whole and all(isinstance(r, np.ndarray) for r in results) else None

    def specialize(self, graph: Graph, inputs: Sequence[Value]) -> Graph:
        from ort_core.passes.simplify import specialize  # imports onnx

        return specialize(graph, inputs, self.fold)

    def compile_body(self, body: Graph) -> Program:
        if body not in self._bodies:
            if not (compile_graph := self._compile_graph and self._compile_graph()):
                raise Unsupported("a new body cannot be compiled once the session is made")
            self._bodies[body] = compile_graph(body)
        return self._bodies[body]

    def dump(self, stage: str, render: Callable[[], str]) -> None:
        if listener := stage_listener.get(None):
            listener(self.started.name, stage, render)

    def fallback(self, graph: Graph) -> Fallback | None:
        if not self._later:
            return None
        folder = (self._host or self).started
        providers = list(dict.fromkeys([*self._later, folder]))
        return Fallback(self.started.name, graph, providers, self.settings)

    def shape_store(self, graph: Graph) -> ShapeStore | None:
        if self._shape_stores and self.started.pickles_programs:
            return self._shape_stores(graph)
        return None

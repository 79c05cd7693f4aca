"""Translating a whole graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from ort_core.errors import Unsupported
from ort_core.expressions.definitions import formula_of
from ort_core.expressions.formula import Formula, definitions
from ort_core.graph.dims import Dim, is_symbol, symbols_of
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.op_table import call_with_node
from ort_core.loop_ir import translation
from ort_core.loop_ir.builder import Capabilities, reason_for
from ort_core.loop_ir.instructions import HostCall, Instruction, is_a
from ort_core.loop_ir.ops import ViewOp
from ort_core.loop_ir.translation.translator import Translations, Translator, is_used, translations
from ort_core.shapes.assumptions import Assumptions

for _module in iter_modules(translation.__path__, f"{translation.__name__}."):
    import_module(_module.name)  # which registers what it has

_Attempt = Callable[[Translator], Any]


def dims_of(values: Sequence[Value]) -> list[Dim]:
    """Every size and every known element of `values`."""
    shapes = (value.shape for value in values if value.has_shape)
    contents = (value.integers for value in values if value.content is not None)
    return [dim for dims in (*shapes, *contents) for dim in dims]


def has_translation(node: Node, *own: Translations) -> bool:
    return any(table.find(node) for table in (*own, translations)) or bool(formula_of(node))


def translated_ops(*own: Translations) -> set[tuple[str, str, int]]:
    """The domain, the name and the first version of each op that may have a translation."""
    entries = (
        item for table in (*own, translations, definitions) for item in table.entries.items()
    )
    found = {(domain, name, min(versions)) for (domain, name), versions in entries}
    return found | {("", "Cast", 6), ("", "CastLike", 1)}


@dataclass(frozen=True)
class GraphTranslator:
    """A provider's `own` translations are tried before the toolkit's, and `last_resorts` after."""

    graph: Graph
    capabilities: Capabilities
    own: Translations
    assumptions: Assumptions | None
    last_resorts: Translations = field(default_factory=Translations)

    def translate(self, refused: Mapping[str, str]) -> tuple[Graph, dict[str, str]]:
        """The graph in instructions, and why each other node is left, by name.

        What those nodes give is added to its outputs, since one may be needed just for its size.
        """
        graph, reasons = self.graph, dict(refused)
        bound: set[Dim] = set(symbols_of(*dims_of(graph.inputs)))
        translated: dict[Node, list[Node]] = {}
        for node in graph.nodes:
            if node.output.content is None and node.name not in refused:
                try:
                    translated[node] = self._translated(node, bound)
                except Unsupported as refusal:
                    reasons.setdefault(node.name, str(refusal))
            shapes = (value.shape for value in node.outputs if value.has_shape)
            bound.update(dim for shape in shapes for dim in shape if is_symbol(dim))
        for node in _drop_idle_views(graph, translated):
            reasons[node.name] = "it is a view between nodes that are not generated"
        nodes = [part for node in graph.nodes for part in translated.get(node, [node])]
        left = (n for n in nodes if not isinstance(n, Instruction) and n.output.content is None)
        outputs = [*graph.outputs, *(value for node in left for value in node.outputs)]
        return Graph.pruned(graph.inputs, outputs, nodes), reasons

    def _translated(self, node: Node, bound: set[Dim]) -> list[Node]:
        """Generated code needs its sizes before it runs. Only a host call can set a new one."""

        def are_sized(values: Sequence[Value], hosted: Sequence[Value] = ()) -> bool:
            return all(s in bound or s in dims_of(hosted) for s in symbols_of(*dims_of(values)))

        attempts = self._attempts(node)
        outputs = [value for value in node.outputs if is_used(self.graph, value)]
        for value in (*node.reads, *outputs):
            if not (value.has_shape and value.has_dtype):
                raise Unsupported("an input or an output is no tensor of a known type and rank")
        if not are_sized(node.reads):
            raise Unsupported("the size of an input is known only in a run")
        reason = "generated code has no form of this op"
        for attempt in attempts:
            t = Translator(self.graph, node, self.capabilities, self.assumptions)
            try:
                if not (results := attempt(t)):
                    continue
                nodes = t.finish([results] if isinstance(results, Value) else results)
            except (Unsupported, ValueError) as error:
                reason = reason_for(error)
                continue
            generated = [part.output for part in nodes if isinstance(part, Instruction)]
            hosted = [part.output for part in nodes if not isinstance(part, Instruction)]
            if nodes and (are_sized(outputs) or are_sized(generated, hosted)):
                return nodes
            reason = "the size of its output depends on data" if nodes else "nothing reads it"
        raise Unsupported(reason)

    def _attempts(self, node: Node) -> list[_Attempt]:
        if isinstance(node, HostCall):
            if not isinstance(node.kernel, Formula):
                raise Unsupported("its kernel comes from an extension")
            return [partial(_inlined, node.kernel)]
        tables, key = (self.own, translations), (node.domain, node.op_type)
        patterns = [pattern for table in tables for pattern in table.patterns.get(key, ())]
        found = [function for table in tables if (function := table.find(node))]
        attempts: list[_Attempt] = [partial(call_with_node, f, node=node) for f in patterns + found]
        if not found and (formula := formula_of(node)):
            attempts.append(partial(_inlined, formula))
        if function := self.last_resorts.find(node):
            attempts.append(partial(call_with_node, function, node=node))
        if not attempts:
            raise Unsupported("generated code has no form of this op")
        return attempts


def _inlined(formula: Formula, t: Translator) -> Value:
    """An element-wise op needs no translation: its definition is one."""
    t.require_broadcast()
    return t.loop(lambda *operands: formula.apply(operands), *t.source.inputs, shape=t.shape)


def _drop_idle_views(graph: Graph, translated: dict[Node, list[Node]]) -> list[Node]:
    """Between two kernels on the host, NumPy's views are free and generated code would copy."""
    on_host: set[Value] = set()
    views, dropped = [], []
    for node in graph.nodes:
        parts = translated.get(node)
        is_view = parts is not None and all(is_a(part, ViewOp) for part in parts)
        if parts is None or (is_view and node.reads[:1] and node.reads[0] in on_host):
            on_host.update(node.outputs)
            views += [node] * is_view
    for node in reversed(views):
        if not any(user in translated for value in node.outputs for user in graph.consumers(value)):
            del translated[node]
            dropped.append(node)
    return dropped

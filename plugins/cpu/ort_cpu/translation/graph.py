"""Translating a whole graph."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress

from ort_core.provider import (
    BuildContext,
    Check,
    Formula,
    Graph,
    Node,
    Unit,
    Unsupported,
    Value,
    call_with_node,
)
from ort_core.provider.shapes import Dim, Inference, is_symbol, symbols_of
from ort_cpu.translation.translator import (
    NATIVE,
    VIEWS,
    Source,
    Translator,
    is_used,
    patterns,
    translations,
)


def dims_of(values: Sequence[Value]) -> list[Dim]:
    """Every size and every known element of `values`."""
    shapes = (value.shape for value in values if value.has_shape)
    contents = (value.integers for value in values if value.content is not None)
    return [dim for dims in (*shapes, *contents) for dim in dims]


def translate(source: Source, context: BuildContext, foreign: Collection[str]) -> Graph:
    """The graph in the generated tier's ops, as far as they go. `foreign` op types stay.

    What array kernels give is added to its outputs, since one may be needed just for its size.
    """
    graph = source.graph
    bound: set[Dim] = set(symbols_of(*dims_of(graph.inputs)))
    translated: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        is_offered = node.op_type not in foreign and node.output.content is None
        if is_offered and (nodes := _translated(source, node, context, bound)):
            translated[node] = nodes
        shapes = (value.shape for value in node.outputs if value.has_shape)
        bound.update(dim for shape in shapes for dim in shape if is_symbol(dim))
    _leave_idle_views(graph, translated)
    nodes = [part for node in graph.nodes for part in translated.get(node, [node])]
    sized = [v for n in nodes if n.domain != NATIVE and n.output.content is None for v in n.outputs]
    return Graph.pruned(graph.inputs, [*graph.outputs, *sized], nodes)


def _translated(source: Source, node: Node, context: BuildContext, bound: set[Dim]) -> list[Node]:
    """Generated code needs its sizes before it runs. Only a hosted kernel can set a new one."""

    def are_sized(values: Sequence[Value], hosted: Sequence[Value] = ()) -> bool:
        return all(s in bound or s in dims_of(hosted) for s in symbols_of(*dims_of(values)))

    outputs = [value for value in node.outputs if is_used(source.graph, value)]
    is_typed = all(value.has_shape and value.has_dtype for value in (*node.reads, *outputs))
    if not (is_typed and are_sized(node.reads)):
        return []
    own = translations.find(node)
    for translation in (*patterns.get((node.domain, node.op_type), ()), own):
        t = Translator(source, node)
        with suppress(Unsupported, ValueError):
            results = call_with_node(translation, t, node) if translation else _formula(t, context)
            nodes = (
                t.finish([results] if isinstance(results, Value) else results) if results else []
            )
            generated = [part.output for part in nodes if part.domain == NATIVE]
            hosted = [part.output for part in nodes if part.domain != NATIVE]
            if nodes and (are_sized(outputs) or are_sized(generated, hosted)):
                return nodes
    return []


def _formula(t: Translator, context: BuildContext) -> Value | None:
    """An element-wise op needs no translation: its definition on the array tier is one."""
    node = t.source
    if node.bodies or not isinstance(formula := context.build(Unit.of(node)), Formula):
        return None
    t.checks += broadcast_checks(node)
    return t.loop(lambda *operands: formula.apply(operands), *node.inputs, shape=t.shape)


def broadcast_checks(node: Node) -> list[Check]:
    """For element-wise ops whose shapes onnx inferred, which leaves no checks."""
    infer = Inference(node, None)
    if not node.checks:
        for value in node.reads if node.op_type != "CastLike" else ():
            infer.broadcast_to(value.shape, node.output.shape, "an input")
    return infer.checks


def _leave_idle_views(graph: Graph, translated: dict[Node, list[Node]]) -> None:
    """Between two array kernels, NumPy's views are free and generated code would have to copy."""
    on_array_tier: set[Value] = set()
    views = []
    for node in graph.nodes:
        parts = translated.get(node)
        is_view = parts is not None and all(part.op_type in VIEWS for part in parts)
        if parts is None or (is_view and node.reads[:1] and node.reads[0] in on_array_tier):
            on_array_tier.update(node.outputs)
            views += [node] * is_view
    for node in reversed(views):
        if not any(user in translated for value in node.outputs for user in graph.consumers(value)):
            del translated[node]

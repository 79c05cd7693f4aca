"""Translating a whole graph."""

from __future__ import annotations

from collections.abc import Collection, Iterable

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
    TRIMMED,
    VIEWS,
    Source,
    Translator,
    is_used,
    translations,
)


def dims_of(values: Iterable[Value]) -> list[Dim]:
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
        if node.op_type not in foreign and node.output.content is None:
            values = [*node.reads, *(value for value in node.outputs if is_used(graph, value))]
            is_typed = all(value.has_shape and value.has_dtype for value in values)
            is_sized = is_typed and bound.issuperset(
                symbols_of(*dims_of(node.reads if node.op_type in TRIMMED else values))
            )
            if is_sized and (nodes := _translated(Translator(source, node), context)):
                translated[node] = nodes
        shapes = (value.shape for value in node.outputs if value.has_shape)
        bound.update(dim for shape in shapes for dim in shape if is_symbol(dim))
    _leave_idle_views(graph, translated)
    nodes = [part for node in graph.nodes for part in translated.get(node, [node])]
    sized = [v for n in nodes if n.domain != NATIVE and n.output.content is None for v in n.outputs]
    return Graph.pruned(graph.inputs, [*graph.outputs, *sized], nodes)


def _translated(t: Translator, context: BuildContext) -> list[Node] | None:
    node = t.source
    try:
        if translation := translations.find(node):
            results = call_with_node(translation, t, node)
        elif not node.bodies and isinstance(formula := context.build(Unit.of(node)), Formula):
            t.checks += _broadcast_checks(node)
            results = t.loop(lambda *operands: formula.apply(operands), *node.inputs, shape=t.shape)
        else:
            return None
        return t.finish([results] if isinstance(results, Value) else results)
    except (Unsupported, ValueError):
        return None


def _broadcast_checks(node: Node) -> list[Check]:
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

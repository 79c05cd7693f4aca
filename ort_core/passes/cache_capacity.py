"""Giving a decoder's key-value caches a capacity, so that they can be updated in place."""

from __future__ import annotations

from ort_core.graph.nodes import Graph, Node, Value
from ort_core.passes.builder import GraphBuilder, Policy
from ort_core.passes.decompositions.shorthand import cast, integers, size_of, sliced

_MICROSOFT = "com.microsoft"
_TOKENS = 2  # the axis, in [batch, heads, tokens, size]


def with_capacity(graph: Graph, held: Value, policy: Policy) -> Graph | None:
    """Each past input and its present output get the same length, which may be any that suffices.

    The new last input `held` has the shape [0, tokens that the pasts hold]. None if some cache is
    extended by neither Concat nor GroupQueryAttention. A cache of a sliding window holds all the
    tokens too, so that it can be rewound.
    """
    graph = with_concats(graph, policy)
    caches = caches_of(graph)
    updates = {node: past for past in caches if (node := update_of(graph, past))}
    if not caches or not all(update_of(graph, past) for past in caches):
        return None
    g, whole = GraphBuilder(policy, held.name), dict[Value, Value]()
    start = size_of(g, held, 1)
    values = {past: sliced(g, past, _TOKENS, 0, start) for past in caches}
    for node in graph.nodes:
        if node.is_op("Shape") and node.input(0) in caches:  # so that nothing else reads the past
            values[node.output] = _held_shape(g, node, start)
            continue
        if node not in updates:
            values.update(zip(node.outputs, g.add(node.substituted(values)), strict=True))
            continue
        given = [v and (v if v in caches else values.get(v, v)) for v in node.inputs]
        if node.is_op("Concat"):
            new = values.get(node.input(1), node.input(1))
            starts = g.op("Expand", start, size_of(g, new, 0))
            results = g.replace(node, "TensorScatter", [*given, starts], {"axis": _TOKENS}, 24)
            presents, stop = slice(0, 1), g.op("Add", start, size_of(g, new, _TOKENS))
        else:
            form = {k: v for k, v in node.attributes.items() if k != "sliding_window_cache"}
            results = g.replace(node, node.op_type, given, form, node.version)
            total = cast(g, values.get(node.input(6), node.input(6)), "int64")
            presents, stop = slice(1, 3), g.op("Reshape", total, integers(g, 1))
        values.update(zip(node.outputs, results, strict=True))
        for present in node.outputs[presents]:
            whole[present] = values[present]
            values[present] = sliced(g, whole[present], _TOKENS, 0, stop)
    outputs = [whole.get(value) or values.get(value, value) for value in graph.outputs]
    return g.finish([*graph.inputs, held], outputs)


def _held_shape(g: GraphBuilder, node: Node, held: Value) -> Value:
    past, span = node.input(0), node.attributes
    shape = integers(g, g.op("Shape", past, end=_TOKENS), held, size_of(g, past, -1))
    return sliced(g, shape, 0, span.get("start", 0), span.get("end", past.rank))


def only_counts_mask(graph: Graph, held: Value) -> bool:
    """Whether a graph from `with_capacity` takes its lengths from the sum of its mask alone.

    The mask may then go on with zeros, so that no shape changes from one token to the next.
    """
    attentions = [n for n in graph.nodes if n.is_op("GroupQueryAttention", domain=_MICROSOFT)]
    totals = {
        node.input(6).integers if node.input(6).content is not None else () for node in attentions
    }
    masks = [v for v in graph.inputs if v.has_shape and totals == {v.shape[1:]} and v.rank == 2]

    def is_total(value: Value, user: Node) -> bool:
        if user in attentions:
            return user.reads.count(value) == 1 and user.input(6) is value
        size = user.output
        return size.content is not None and all(is_total(size, n) for n in graph.consumers(size))

    return (
        len(masks) == 1
        and not graph.consumers(held)
        and all(n.is_op("ReduceSum") or is_total(masks[0], n) for n in graph.consumers(masks[0]))
    )


def caches_of(graph: Graph) -> dict[Value, None]:
    return dict.fromkeys(v for v in graph.inputs if v.has_shape and v.rank == 4)


def update_of(graph: Graph, past: Value) -> Node | None:
    for node in graph.consumers(past):
        if node.is_op("GroupQueryAttention", domain=_MICROSOFT):
            is_update = past in node.inputs[3:5]
            presents = node.outputs[1:3]
        else:
            is_update = node.is_op("Concat") and node.attributes["axis"] in (_TOKENS, _TOKENS - 4)
            is_update &= len(node.inputs) == 2 and node.inputs[0] is past
            presents = node.outputs
        if is_update and presents and all(map(graph.is_output, presents)):
            return node
    return None


def with_concats(graph: Graph, policy: Policy) -> Graph:
    """Other attention ops hide their Concats."""
    readers = {node for past in caches_of(graph) for node in graph.consumers(past)}
    hiding = {node for node in readers if node.op_type in ("Attention", "MultiHeadAttention")}
    if not hiding:
        return graph
    values: dict[Value, Value] = {}
    nodes: list[Node] = []
    for node in graph.nodes:
        g = GraphBuilder(policy, node.name)
        if node in hiding and (results := g.expand(node.substituted(values))):
            values.update(
                (old, new) for old, new in zip(node.outputs, results, strict=False) if new
            )
            nodes += g.finish((), filter(None, results)).nodes
        else:
            nodes.append(node.substituted(values))
    return Graph.pruned(graph.inputs, [values.get(v, v) for v in graph.outputs], nodes)

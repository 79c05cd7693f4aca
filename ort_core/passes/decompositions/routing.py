"""Choosing the experts for each token."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ort_core.graph.nodes import Value
from ort_core.passes.decompositions.shorthand import cast, integers, plus, reshaped, size_of
from ort_core.passes.decompositions.table import MICROSOFT, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


@decompositions.register("MoEGroupRouter", domain=MICROSOFT)
def group_router(
    g: GraphBuilder,
    x: Value,
    bias: Value,
    projection: Value | None = None,
    *,
    top_k: int,
    n_group: int = 1,
    topk_group: int = 1,
    group_topk: int = 2,
    router_sentinel: float = -1e4,
) -> list[Value]:
    """The best experts of the best groups get their log score, and the others the sentinel."""
    (experts,) = bias.fixed_shape
    if min(top_k, n_group, topk_group, group_topk) < 1 or experts % n_group:
        raise ValueError("its counts must be positive, and n_group must divide the experts")
    logits = cast(g, x, np.float32)
    if projection is not None:
        logits = g.op("Gemm", logits, cast(g, projection, np.float32), transB=1)
    weights = g.op("Sigmoid", reshaped(g, logits, -1, experts))
    scores, members = plus(g, weights, bias), experts // n_group
    groups = reshaped(g, scores, size_of(g, scores, 0), n_group, members)
    leaders, _ = g.ops("TopK", groups, integers(g, min(group_topk, members)), outputs=2)
    merits = g.op("ReduceSum", leaders, integers(g, 2))
    hidden = g.constant(-np.inf, np.float32)
    allowed = g.op("Where", _is_among_best(g, merits, topk_group), groups, hidden)
    is_chosen = _is_among_best(g, g.op("Flatten", allowed), top_k)
    logs = g.op("Log", g.op("Max", weights, g.constant(1e-20, np.float32)))
    routed = g.op("Where", is_chosen, logs, g.constant(router_sentinel, np.float32))
    return [g.op("CastLike", routed, x), scores, weights]


def _is_among_best(g: GraphBuilder, scores: Value, count: int) -> Value:
    """Along axis 1. Of equal scores, the first wins."""
    _, best = g.ops("TopK", scores, integers(g, count), outputs=2, axis=1)
    none, chosen = (
        g.op("ConstantOfShape", g.op("Shape", like), value=np.array([flag]))
        for like, flag in ((scores, False), (best, True))
    )
    return g.op("ScatterElements", none, best, chosen, axis=1)

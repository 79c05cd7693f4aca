"""The layers of language models whose residual stream has several branches."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ort_core.graph.nodes import Value
from ort_core.passes.decompositions.shorthand import (
    cast,
    integers,
    plus,
    reshaped,
    size_of,
    split_last,
    times,
    unsqueezed,
)
from ort_core.passes.decompositions.table import MICROSOFT, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


def _by_branch(g: GraphBuilder, x: Value, branches: int) -> Value:
    """As float32 [..., branches, width]. If `branches` is given, those two axes come as one."""
    x = cast(g, x, np.float32)
    return split_last(g, x, branches) if branches else x


def _gates(g: GraphBuilder, gates: Value, streams: Value) -> Value:
    """To broadcast with `streams`, from a gate for each branch or for each of its features."""
    gates = cast(g, gates, np.float32)
    return gates if gates.rank == streams.rank else split_last(g, gates, size_of(g, streams, -2))


def _shaped_like(g: GraphBuilder, y: Value, x: Value) -> Value:
    return g.op("CastLike", reshaped(g, y, g.op("Shape", x)), x)


def _rms_normalized(g: GraphBuilder, x: Value, scale: Value | None, epsilon: float) -> Value:
    ones = g.op("Expand", g.constant(1, np.float32), size_of(g, x, -1))
    y = g.op("RMSNormalization", cast(g, x, np.float32), ones, epsilon=epsilon)
    if scale is None:
        return y
    return g.op("Mul", y, reshaped(g, cast(g, scale, np.float32), -1, size_of(g, x, -1)))


@decompositions.register("BranchwiseRMSNorm", domain=MICROSOFT)
def branchwise_rms_norm(
    g: GraphBuilder,
    x: Value,
    scale: Value | None = None,
    *,
    num_branches: int = 0,
    epsilon: float = 1e-5,
) -> Value:
    return _shaped_like(g, _rms_normalized(g, _by_branch(g, x, num_branches), scale, epsilon), x)


@decompositions.register("HyperConnectionPreMix", domain=MICROSOFT)
def pre_mix(
    g: GraphBuilder, x: Value, gates: Value, *, num_branches: int = 0, reduction_scale: float = 1.0
) -> Value:
    streams = _by_branch(g, x, num_branches)
    gated = g.op("Mul", streams, _gates(g, gates, streams))
    y = g.op("ReduceSum", gated, integers(g, -2), keepdims=0)
    return g.op("CastLike", times(g, y, reduction_scale), x)


@decompositions.register("HyperConnectionPostMix", domain=MICROSOFT)
def post_mix(
    g: GraphBuilder,
    x: Value,
    update: Value,
    gates: Value,
    mix: Value | None = None,
    *,
    num_branches: int = 0,
) -> Value:
    streams = _by_branch(g, x, num_branches)
    added = g.op("Mul", _gates(g, gates, streams), unsqueezed(g, cast(g, update, np.float32), -2))
    if mix is not None:
        streams = g.op("FusedMatMul", cast(g, mix, np.float32), streams, domain=MICROSOFT, transA=1)
    return _shaped_like(g, plus(g, streams, added), x)


@decompositions.register("EngramGate", domain=MICROSOFT)
def engram_gate(
    g: GraphBuilder,
    key: Value,
    query: Value,
    value: Value,
    key_scale: Value,
    query_scale: Value,
    value_scale: Value | None = None,
    *,
    epsilon: float = 1e-5,
) -> list[Value | None]:
    keys = _rms_normalized(g, key, key_scale, epsilon)
    products = g.op("Mul", keys, _rms_normalized(g, query, query_scale, epsilon))
    root = g.op("Sqrt", cast(g, size_of(g, key, -1), np.float32))
    score = g.op("Div", g.op("ReduceSum", products, integers(g, -1)), root)
    size = g.op("Sqrt", g.op("Max", g.op("Abs", score), g.constant(1e-6, np.float32)))
    gate = g.op("Sigmoid", g.op("Mul", g.op("Sign", score), size))
    y = g.op("Mul", gate, unsqueezed(g, cast(g, value, np.float32), -2))
    normalized = value_scale and g.op("CastLike", _rms_normalized(g, y, value_scale, epsilon), key)
    return [g.op("CastLike", y, key), normalized]

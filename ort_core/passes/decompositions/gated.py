"""The layers of gated recurrent language models, as onnxruntime's GenAI builder writes them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Node, Value
from ort_core.passes.decompositions.shorthand import (
    cast,
    channels_at_end,
    channels_first,
    plus,
    reshaped,
    size_of,
)
from ort_core.passes.decompositions.table import MICROSOFT, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder

_STANDARD_SINCE = 29


def standard_op(
    g: GraphBuilder, op_type: str, *inputs: Value | None, outputs: int = 2, **attributes: Any
) -> list[Value]:
    """One of ONNX's recurrent ops, which are newer than the opset that `g.op` adds."""
    return list(g.ops(op_type, *inputs, outputs=outputs, version=_STANDARD_SINCE, **attributes))


def _require_unset(node: Node, *names: str) -> None:
    for name in filter(node.attributes.get, names):
        raise Unsupported(f"{name} is set")


@decompositions.register("LinearAttention", domain=MICROSOFT)
def linear_attention(
    g: GraphBuilder,
    query: Value,
    key: Value,
    *_: Value | None,
    node: Node,
    q_num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
) -> list[Value]:
    """Here `kv_num_heads` counts the values' heads, and the keys may have fewer."""
    _require_unset(node, "state_window")
    heads = {"q_num_heads": q_num_heads, "kv_num_heads": kv_num_heads}
    if q_num_heads < kv_num_heads:
        key_heads = q_num_heads if key.shape[-1] == query.shape[-1] else kv_num_heads
        heads |= {"kv_num_heads": key_heads, "v_num_heads": kv_num_heads}
    return standard_op(g, node.op_type, *node.inputs, scale=scale, update_rule=update_rule, **heads)


@decompositions.register("CausalConvWithState", domain=MICROSOFT)
def causal_convolution(
    g: GraphBuilder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    state: Value | None = None,
    *,
    node: Node,
    activation: str = "none",
    dilation: int = 1,
    channels_last: int = 0,
) -> list[Value]:
    _require_unset(node, "input_channels", "state_length", "state_window")
    if node.attributes.get("state_channels_last", -1) not in (-1, channels_last):
        raise Unsupported("its state has another layout than its input")
    if node.attributes.get("ndim", 1) != 1:
        raise Unsupported("it has more than one spatial axis")
    convolve = partial(standard_op, g, node.op_type, activation=activation, dilation=dilation)
    if not channels_last:
        return convolve(x, w, bias, state)

    def planes(rows: Value) -> Value:
        return channels_first(g, reshaped(g, rows, g.op("Shape", rows, end=2), size_of(g, w, 0)), 3)

    results = (
        channels_at_end(g, y, 3) for y in convolve(planes(x), w, bias, state and planes(state))
    )
    return [reshaped(g, y, g.op("Shape", y, end=2), g.op("Shape", x, start=2)) for y in results]


@decompositions.register("LinearAttentionGate", domain=MICROSOFT)
def linear_attention_gate(
    g: GraphBuilder, a: Value, bias: Value, scale: Value, b: Value | None = None
) -> list[Value | None]:
    decay = g.op("Mul", scale, g.op("Softplus", plus(g, cast(g, a, np.float32), bias)))
    return [g.op("CastLike", decay, a), b and g.op("Sigmoid", b)]


@decompositions.register("GatedRMSNorm", domain=MICROSOFT)
def gated_rms_norm(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    gate: Value,
    *,
    activation: str = "silu",
    epsilon: float = 1e-5,
) -> Value:
    if activation not in ("sigmoid", "silu", "swish"):
        raise Unsupported(f"the activation is {activation!r}, not sigmoid, silu or swish")
    wide, scale, gate = (cast(g, value, np.float32) for value in (x, scale, gate))
    groups = g.op("Div", size_of(g, x, -1), size_of(g, scale, 0))
    split = reshaped(g, wide, g.op("Shape", x, end=-1), groups, size_of(g, scale, 0))
    y = reshaped(g, g.op("RMSNormalization", split, scale, epsilon=epsilon), g.op("Shape", x))
    factor = g.op("Sigmoid", gate)
    factor = factor if activation == "sigmoid" else g.op("Mul", gate, factor)
    return g.op("CastLike", g.op("Mul", y, factor), x)


@decompositions.register("GatedAdd", domain=MICROSOFT)
def gated_add(
    g: GraphBuilder, x: Value, y: Value, gate: Value, weight: Value | None = None
) -> Value:
    factor = g.op("Sigmoid", g.op("MatMul", gate, weight)) if weight else gate
    return plus(g, x, g.op("Mul", y, factor))

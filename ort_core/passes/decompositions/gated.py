"""The layers of gated recurrent language models, as onnxruntime's GenAI builder writes them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Node, Value
from ort_core.passes.decompositions.idioms import cast, plus, reshaped, size_of
from ort_core.passes.decompositions.table import MICROSOFT, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder

_STANDARD_SINCE = 29


def _standard(g: GraphBuilder, node: Node, **attributes: Any) -> list[Value]:
    """ONNX's op of the same name, which is newer than the opset that `g.op` adds."""
    outputs = Value(f"{node.name}:0"), Value(f"{node.name}:1")
    template = Node(node.op_type, (), outputs, name=f"{node.name}/{node.op_type}")
    return list(g.replace(template, node.op_type, node.inputs, attributes, _STANDARD_SINCE))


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
    return _standard(g, node, scale=scale, update_rule=update_rule, **heads)


@decompositions.register("CausalConvWithState", domain=MICROSOFT)
def causal_convolution(
    g: GraphBuilder,
    x: Value,
    *_: Value | None,
    node: Node,
    activation: str = "none",
    dilation: int = 1,
) -> list[Value]:
    _require_unset(node, "channels_last", "input_channels", "state_length", "state_window")
    if node.attributes.get("ndim", 1) != 1:
        raise Unsupported("it has more than one spatial axis")
    return _standard(g, node, activation=activation, dilation=dilation)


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

"""The attributes of com.microsoft's GroupQueryAttention, which has no schema in onnx."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Self

from ort_core.graph.nodes import Node


@dataclass(frozen=True)
class GroupedAttentionAttributes:
    num_heads: int
    kv_num_heads: int
    scale: float = 0.0
    softcap: float = 0.0
    causal: int = 1
    local_window_size: int = -1
    do_rotary: int = 0
    rotary_interleaved: int = 0
    smooth_softmax: int = 0
    qk_output: int = 0
    qk_norm_epsilon: float = 1e-6
    q_norm_epsilon: float = 0.0
    k_norm_epsilon: float = 0.0

    @classmethod
    def of(cls, node: Node) -> Self:
        names = {field.name for field in fields(cls)}
        return cls(**{k: v for k, v in node.attributes.items() if k in names})

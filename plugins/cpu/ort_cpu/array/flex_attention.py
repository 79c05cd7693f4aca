"""Attention whose scores and probabilities pass through bodies."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ort_core.provider import Array, BuildContext, Kernel, Node, dtype_from_code
from ort_cpu.array.control_flow import Body
from ort_cpu.array.matrices import blocked_product
from ort_cpu.array.precision import wide
from ort_cpu.array.reductions import softmax
from ort_cpu.array.registry import ops


@dataclass(frozen=True)
class _FlexAttention:
    bodies: dict[str, Body]
    scale: float | None
    precision: int

    def __call__(self, query: Array, key: Array, value: Array, *captures: Any) -> Array:
        key, value = (wide(x).repeat(query.shape[1] // x.shape[1], 1) for x in (key, value))
        scale = query.shape[-1] ** -0.5 if self.scale is None else self.scale
        scores = blocked_product(wide(query), key.mT) * scale
        if self.precision:
            scores = scores.astype(dtype_from_code(self.precision))
        probabilities = softmax(self._modified("score_mod", scores, captures), axis=-1)
        y = blocked_product(wide(self._modified("prob_mod", probabilities, captures)), value)
        return np.asarray(y, query.dtype)

    def _modified(self, name: str, x: Array, captures: tuple[Any, ...]) -> Array:
        return self.bodies[name](x, *captures)[0] if name in self.bodies else x


@ops.builder("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    node: Node, *, context: BuildContext, scale: float | None = None, softmax_precision: int = 0
) -> Kernel:
    bodies = {name: Body.of(node, body, context, 1, 1) for name, body in node.bodies.items()}
    return _FlexAttention(bodies, scale, softmax_precision)

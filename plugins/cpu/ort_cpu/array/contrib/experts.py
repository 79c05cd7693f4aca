"""Mixtures of experts: each token passes through the few small networks that its router picks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from ort_core.provider import Array, Node, Unsupported
from ort_cpu.array.contrib.blocks import MatMulNBits, unpack_bits
from ort_cpu.array.registry import MICROSOFT, ops

Layer = Callable[[Array, int], Array]
"""Applies one expert's matrix and bias to some rows."""

_ACTIVATIONS = ("gelu", "identity", "relu", "silu", "swiglu")
_GELU_SLOPE = (8 / np.pi) ** 0.5


def _swish(x: Array, logits: Array) -> Array:
    return np.asarray(x / (1 + np.exp(-logits)))


@dataclass(frozen=True)
class Mixture:
    """The fields are the attributes that MoE and QMoE share."""

    k: int = 1
    normalize_routing_weights: int = 0
    activation_type: str = "relu"
    activation_alpha: float = 1.0
    activation_beta: float = 0.0
    swiglu_fusion: int = 0
    swiglu_limit: float = np.inf
    expert_weight_bits: int = 4

    def of_floats(
        self,
        x: Array,
        logits: Array,
        first: Array,
        first_bias: Array | None,
        second: Array,
        second_bias: Array | None = None,
    ) -> Array:
        def layer(weights: Array, bias: Array | None) -> Layer:
            def apply(rows: Array, expert: int) -> Array:
                y = rows @ weights[expert].reshape(-1, rows.shape[1]).astype(np.float32).T
                return np.asarray(y if bias is None else y + bias[expert])

            return apply

        return self._mix(x, logits, None, layer(first, first_bias), layer(second, second_bias))

    def of_levels(self, x: Array, logits: Array, *others: Array | None) -> Array:
        """`others` are the weights, scales and bias of three layers, and then their zero points."""
        given = dict(enumerate(others))
        first = self._quantized_layer(*map(given.get, (0, 1, 2, 9)))
        second = self._quantized_layer(*map(given.get, (3, 4, 5, 10)))
        return self._mix(x, logits, given.get(12), first, second)

    def _quantized_layer(
        self, packed: Array | None, scales: Array | None, bias: Array | None, zeros: Array | None
    ) -> Layer:
        if packed is None or scales is None:
            raise ValueError("a layer's weights or scales are missing")
        bits, columns = self.expert_weight_bits, packed.shape[1]
        if zeros is not None and scales.ndim == 2:  # packed along the columns
            zeros = unpack_bits(zeros, bits)[:, :columns].astype(np.float32)
        depth, blocks = packed.shape[2] * 8 // bits, scales[0].size // columns
        product = MatMulNBits(
            {"K": depth, "N": columns, "block_size": depth // blocks, "bits": bits}
        )

        def apply(rows: Array, expert: int) -> Array:
            zero, offset = (None if part is None else part[expert] for part in (zeros, bias))
            return product(rows, packed[expert], scales[expert], zero, None, offset)

        return apply

    def _mix(
        self, x: Array, logits: Array, shares: Array | None, first: Layer, second: Layer
    ) -> Array:
        tokens, logits = x.reshape(len(logits), x.shape[-1]).astype(np.float32), logits.astype("f4")
        if not 0 < self.k <= logits.shape[1]:
            raise ValueError(f"it picks {self.k} of {logits.shape[1]} experts")
        if shares is None:
            shares = np.exp(logits - logits.max(1, keepdims=True))
            shares /= shares.sum(1, keepdims=True)
        chosen = np.argsort(-logits, axis=1, kind="stable")[:, : self.k]
        shares = np.take_along_axis(shares, chosen, 1).astype(np.float32)
        if self.normalize_routing_weights:
            shares /= shares.sum(1, keepdims=True)
        y = np.zeros_like(tokens)
        for expert in np.unique(chosen).tolist():
            rows, ranks = np.nonzero(chosen == expert)
            hidden = self._activated(first(tokens[rows], expert))
            y[rows] += shares[rows, ranks, None] * second(hidden, expert)
        return y.reshape(x.shape).astype(x.dtype, copy=False)

    def _activated(self, x: Array) -> Array:
        match self.activation_type:
            case "relu":
                return np.asarray(np.maximum(x, 0))
            case "gelu":
                return _swish(x, _GELU_SLOPE * (x + 0.044715 * x**3))
            case "silu":
                return _swish(x, x)
            case "swiglu":
                is_interleaved, limit = self.swiglu_fusion != 2, self.swiglu_limit
                gate, linear = (x[:, ::2], x[:, 1::2]) if is_interleaved else np.split(x, 2, 1)
                gate, linear = np.minimum(gate, limit), linear.clip(-limit, limit)
                factor = linear + self.activation_beta
                return _swish(gate * factor, self.activation_alpha * gate)
        return x


@ops.builder("MoE", "QMoE", domain=MICROSOFT)
def mixture_of_experts(node: Node, *, quant_type: str = "int") -> Callable[..., Array]:
    attributes, is_quantized = node.attributes, node.op_type == "QMoE"
    mixture = Mixture(
        **{f.name: attributes[f.name] for f in fields(Mixture) if f.name in attributes}
    )
    for name in filter(attributes.get, ("use_sparse_mixer", "swiglu_limit_after_activation")):
        raise Unsupported(f"{name} is set")
    if node.optional_input(8 if is_quantized else 6):
        raise Unsupported("its gate has a matrix of its own (fc3)")
    if mixture.activation_type not in _ACTIVATIONS:
        raise Unsupported(f"its activation is {mixture.activation_type!r}, not in {_ACTIVATIONS}")
    widths = {value for name, value in attributes.items() if name.endswith("expert_weight_bits")}
    if quant_type != "int" or widths - {mixture.expert_weight_bits} or widths - {2, 4, 8}:
        raise Unsupported("its weights are not all integers of 2, of 4 or of 8 bits")
    if attributes.get("weights_prepacked") == 1:
        raise Unsupported("its weights are packed for one of onnxruntime's GPU kernels")
    return partial(Mixture.of_levels if is_quantized else Mixture.of_floats, mixture)

"""Mixtures of experts: each token passes through the few small networks that its router picks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np

from ort_core.provider import Array, Expr, Formula, Node, Unsupported
from ort_core.provider import expr as e
from ort_core.provider.elementwise import gelu, swish
from ort_core.provider.qdq import BlockWeights, block_weights, unpack_bits
from ort_cpu.array.contrib.block_products import multiplied
from ort_cpu.array.matrices import blocked_product
from ort_cpu.array.registry import MICROSOFT, ops

SHARES = 14  # the input of QMoE that takes the place of the router's softmax
_ACTIVATIONS = ("gelu", "identity", "relu", "silu", "swiglu")


@dataclass(frozen=True)
class FloatLayer:
    """`weights` is [experts, columns, depth], however its last two axes are declared."""

    weights: Array

    def matrix(self, expert: int, depth: int) -> Array:
        return np.asarray(self.weights[expert], np.float32).reshape(-1, depth).T

    def apply(self, rows: Array, expert: int) -> Array:
        return np.asarray(blocked_product(rows, self.matrix(expert, rows.shape[1])))


@dataclass(frozen=True)
class QuantizedLayer:
    """`packed` is [experts, columns, bytes]. The scales are for whole columns, or for blocks."""

    packed: Array
    scales: Array
    zeros: Array | None
    bits: int

    def blocks(self, expert: int) -> BlockWeights:
        columns, depth = self.packed.shape[1], self.packed.shape[2] * 8 // self.bits
        scales, zeros = self.scales[expert], None if self.zeros is None else self.zeros[expert]
        if zeros is not None and scales.ndim == 1:  # packed along the columns, not the blocks
            zeros = unpack_bits(zeros, self.bits)[:columns]
        size = depth // max(scales.size // columns, 1)
        return block_weights(
            self.packed[expert], scales, zeros, K=depth, N=columns, block_size=size, bits=self.bits
        )

    def apply(self, rows: Array, expert: int) -> Array:
        return multiplied(rows, self.blocks(expert))


Layer = FloatLayer | QuantizedLayer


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
    is_quantized: bool = False

    @staticmethod
    def of(node: Node) -> Mixture:
        given = {
            f.name: node.attributes[f.name] for f in fields(Mixture) if f.name in node.attributes
        }
        return replace(Mixture(**given), is_quantized=node.op_type == "QMoE")

    @property
    def biases(self) -> tuple[int, int]:
        """The positions of the two layers' biases among the inputs."""
        return (4, 7) if self.is_quantized else (3, 5)

    def layers(self, inputs: Callable[[int], Array | None]) -> list[Layer]:
        """From a function that gives an input by its position."""

        def needed(position: int) -> Array:
            if (array := inputs(position)) is None:
                raise ValueError("a layer's weights or scales are missing")
            return array

        if not self.is_quantized:
            return [FloatLayer(needed(2)), FloatLayer(needed(4))]
        return [
            QuantizedLayer(needed(first), needed(first + 1), inputs(zeros), self.expert_weight_bits)
            for first, zeros in ((2, 11), (5, 12))
        ]

    def activation(self, x: Expr, linear: Expr | None = None) -> Expr:
        """swiglu takes two of the first layer's columns for each result."""
        if linear is not None:
            limit = self.swiglu_limit
            linear = e.maximum(e.minimum(linear, limit), -limit) + self.activation_beta
            return swish(e.minimum(x, limit), alpha=self.activation_alpha) * linear
        match self.activation_type:
            case "relu":
                return e.maximum(x, 0)
            case "gelu":
                return gelu(x, approximate="tanh")
            case "silu":
                return swish(x, alpha=1)
        return x

    def activated_columns(self, width: int) -> list[range]:
        """The columns of the first layer that make each argument of `activation`."""
        if self.activation_type != "swiglu":
            return [range(width)]
        if width % 2:
            raise ValueError(f"swiglu takes pairs of columns, and there are {width}")
        if self.swiglu_fusion == 2:
            return [range(width // 2), range(width // 2, width)]
        return [range(0, width, 2), range(1, width, 2)]

    def __call__(self, x: Array, logits: Array, *others: Array | None) -> Array:
        inputs = dict(enumerate(others, 2)).get
        layers, shares = self.layers(inputs), inputs(SHARES) if self.is_quantized else None
        activation = Formula(self.activation, {})

        def through(number: int, rows: Array, expert: int) -> Array:
            y, bias = layers[number].apply(rows, expert), inputs(self.biases[number])
            return y if bias is None else np.asarray(y + bias[expert].astype(np.float32))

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
            inner = through(0, tokens[rows], expert)
            parts = self.activated_columns(inner.shape[1])
            hidden = activation(*(inner[:, p.start : p.stop : p.step] for p in parts))
            y[rows] += shares[rows, ranks, None] * through(1, hidden, expert)
        return y.reshape(x.shape).astype(x.dtype, copy=False)


@ops.builder("MoE", "QMoE", domain=MICROSOFT)
def mixture_of_experts(node: Node, *, quant_type: str = "int") -> Mixture:
    attributes, mixture = node.attributes, Mixture.of(node)
    for name in filter(attributes.get, ("use_sparse_mixer", "swiglu_limit_after_activation")):
        raise Unsupported(f"{name} is set")
    if node.optional_input(8 if mixture.is_quantized else 6):
        raise Unsupported("its gate has a matrix of its own (fc3)")
    if mixture.activation_type not in _ACTIVATIONS:
        raise Unsupported(f"its activation is {mixture.activation_type!r}, not in {_ACTIVATIONS}")
    widths = {value for name, value in attributes.items() if name.endswith("expert_weight_bits")}
    if quant_type != "int" or widths - {mixture.expert_weight_bits} or widths - {2, 4, 8}:
        raise Unsupported("its weights are not all integers of 2, of 4 or of 8 bits")
    if attributes.get("weights_prepacked") == 1:
        raise Unsupported("its weights are packed for one of onnxruntime's GPU kernels")
    return mixture

"""The Gelu family, and the activations that fused ops name in an attribute."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Value
from ort_core.passes.decompositions.shorthand import cast, plus, scalar, times
from ort_core.passes.decompositions.table import MICROSOFT, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


# The parameters of each, in the order in which FusedConv and FusedGemm list them.
_PARAMETERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Gelu", "HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ParametricSoftplus", "ScaledTanh"), ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def activated(
    g: GraphBuilder, x: Value, activation: str, *listed: float, **named: float | None
) -> Value:
    """`x` after the activation, if one is named. Parameters that it lacks are passed over."""
    if not activation:
        return x
    if activation not in _PARAMETERS:
        raise Unsupported(f"the activation is {activation!r}, not one of {sorted(_PARAMETERS)}")
    names = _PARAMETERS[activation]
    given = {name: value for name in names if (value := named.get(name)) is not None}
    parameters: dict[str, Any] = given | dict(zip(names, listed, strict=False))
    if activation == "Clip":
        return g.op("Clip", x, *(g.constant(bound, like=x) for bound in parameters.values()))
    return g.op(activation, x, **parameters)


@decompositions.register("Gelu", "BiasGelu", domain=MICROSOFT)
def gelu(g: GraphBuilder, x: Value, bias: Value | None = None) -> Value:
    return g.op("Gelu", plus(g, x, bias))


@decompositions.register("FastGelu", domain=MICROSOFT)
def fast_gelu(g: GraphBuilder, x: Value, bias: Value | None = None) -> Value:
    return g.op("Gelu", plus(g, x, bias), approximate="tanh")


@decompositions.register("GemmFastGelu", domain=MICROSOFT)
def gemm_fast_gelu(g: GraphBuilder, x: Value, w: Value, bias: Value | None = None) -> Value:
    return fast_gelu(g, g.op("MatMul", x, w), bias)


@decompositions.register("QuickGelu", domain=MICROSOFT)
def quick_gelu(g: GraphBuilder, x: Value, *, alpha: float = 1.702) -> Value:
    return g.op("Mul", x, g.op("Sigmoid", times(g, x, alpha)))


@decompositions.register("ScaledSiLU", domain=MICROSOFT)
def scaled_silu(
    g: GraphBuilder, x: Value, scale: Value | None = None, *, alpha: float = 1.0
) -> Value:
    factor = cast(g, scalar(g, scale), np.float32) if scale else g.constant(alpha, np.float32)
    return quick_gelu(g, g.op("CastLike", g.op("Mul", cast(g, x, np.float32), factor), x), alpha=1)


@decompositions.register("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(g: GraphBuilder, x: Value, bias: Value) -> Value:
    kept, gate = g.ops("Split", plus(g, x, bias), outputs=2, axis=-1, num_outputs=2)
    return g.op("Mul", kept, g.op("Gelu", gate))


@decompositions.register("BiasAdd", domain=MICROSOFT)
def bias_add(g: GraphBuilder, x: Value, bias: Value, skip: Value) -> Value:
    return plus(g, x, bias, skip)


# The ops below were experiments of ONNX's first releases. Old files still hold them.


@decompositions.register("ScaledTanh")
def scaled_tanh(g: GraphBuilder, x: Value, *, alpha: float, beta: float) -> Value:
    return times(g, g.op("Tanh", times(g, x, beta)), alpha)


@decompositions.register("ParametricSoftplus")
def parametric_softplus(g: GraphBuilder, x: Value, *, alpha: float, beta: float) -> Value:
    return times(g, g.op("Softplus", times(g, x, beta)), alpha)


@decompositions.register("Affine")
def affine(g: GraphBuilder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return plus(g, times(g, x, alpha), g.constant(beta, like=x))


@decompositions.register("Scale", "ImageScaler")
def image_scaler(
    g: GraphBuilder, x: Value, *, scale: float = 1.0, bias: tuple[float, ...] = ()
) -> Value:
    per_channel = g.constant(np.reshape(bias, (-1, 1, 1)), like=x) if bias else None
    return plus(g, times(g, x, scale), per_channel)

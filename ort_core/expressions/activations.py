"""Activation functions, as expressions."""

from __future__ import annotations

import math

import numpy as np

from ort_core.expressions import expr as e
from ort_core.expressions.expr import Expr
from ort_core.expressions.formula import definitions
from ort_core.expressions.special import erf, expm1, log1p, sigmoid
from ort_core.graph.types import is_float


@definitions.register("Relu")
def relu(x: Expr) -> Expr:
    return e.maximum(x, 0)


@definitions.register("LeakyRelu")
def leaky_relu(x: Expr, *, alpha: float) -> Expr:
    return e.where(x < 0, alpha * x, x)


@definitions.register("PRelu", since=7)
def parametric_relu(x: Expr, slope: Expr) -> Expr:
    return e.where(x < 0, slope * x, x)


@definitions.register("ThresholdedRelu")
def thresholded_relu(x: Expr, *, alpha: float) -> Expr:
    return e.where(x > alpha, x, 0)


@definitions.register("Elu")
def elu(x: Expr, *, alpha: float) -> Expr:
    return e.where(x < 0, alpha * expm1(x), x)


@definitions.register("Selu")
def selu(x: Expr, *, alpha: float, gamma: float) -> Expr:
    return gamma * elu(x, alpha=alpha)


@definitions.register("Celu")
def celu(x: Expr, *, alpha: float) -> Expr:
    return e.where(x < 0, alpha * expm1(x / alpha), x)


@definitions.register("Gelu")
def gelu(x: Expr, *, approximate: str) -> Expr:
    if approximate == "tanh":
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


@definitions.register("HardSigmoid")
def hard_sigmoid(x: Expr, *, alpha: float, beta: float) -> Expr:
    return e.minimum(e.maximum(alpha * x + beta, 0), 1)


@definitions.register("HardSwish")
def hard_swish(x: Expr) -> Expr:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@definitions.register("Swish")
def swish(x: Expr, *, alpha: float) -> Expr:
    return x * sigmoid(x if alpha == 1 else alpha * x)


@definitions.register("Softplus")
def softplus(x: Expr) -> Expr:
    return e.maximum(x, 0) + log1p(e.exp(-abs(x)))


@definitions.register("Softsign")
def softsign(x: Expr) -> Expr:
    return x / (1 + abs(x))


@definitions.register("Mish")
def mish(x: Expr) -> Expr:
    return x * e.tanh(softplus(x))


@definitions.register("Shrink")
def shrink(x: Expr, *, bias: float, lambd: float) -> Expr:
    real = x if is_float(x.dtype) else x.astype(np.float64)
    return e.where(real < -lambd, real + bias, e.where(real > lambd, real - bias, 0)).astype(
        x.dtype
    )

"""Element-wise ops. Each is one expression, which both tiers compute."""

from __future__ import annotations

import math
from functools import reduce

from ort_core.provider import Expr
from ort_core.provider import expr as e
from ort_cpu.array.registry import ops
from ort_cpu.array.special import erf, sigmoid


@ops.elementwise("Add", "Sum", since=6)
def add(*terms: Expr) -> Expr:
    return reduce(e.add, terms)


@ops.elementwise("Sub", since=6)
def subtract(a: Expr, b: Expr) -> Expr:
    return a - b


@ops.elementwise("Mul", since=6)
def multiply(a: Expr, b: Expr) -> Expr:
    return a * b


@ops.elementwise("Div", since=6)
def divide(a: Expr, b: Expr) -> Expr:
    return a / b


@ops.elementwise("Relu", since=6)
def relu(x: Expr) -> Expr:
    return e.maximum(x, 0)


@ops.elementwise("Sigmoid", since=6)
def logistic(x: Expr) -> Expr:
    return sigmoid(x)


@ops.elementwise("Gelu")
def gelu(x: Expr, *, approximate: str) -> Expr:
    if approximate == "tanh":
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))

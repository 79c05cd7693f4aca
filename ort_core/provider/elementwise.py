"""ONNX's element-wise ops as expressions, and the rarer primitives in them."""

from ort_core.expressions.activations import (
    elu,
    gelu,
    hard_sigmoid,
    leaky_relu,
    relu,
    softplus,
    softsign,
    swish,
    thresholded_relu,
)
from ort_core.expressions.definitions import formula_of
from ort_core.expressions.formula import definitions
from ort_core.expressions.special import SHORT_SUM, integer_power, remainder, sigmoid
from ort_core.graph.types import is_plain

__all__ = [
    "SHORT_SUM",
    "definitions",
    "elu",
    "formula_of",
    "gelu",
    "hard_sigmoid",
    "integer_power",
    "is_plain",
    "leaky_relu",
    "relu",
    "remainder",
    "sigmoid",
    "softplus",
    "softsign",
    "swish",
    "thresholded_relu",
]

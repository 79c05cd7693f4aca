"""Symbolic dimensions, and the geometry of ops."""

from ort_core.graph.dim_function import DimFunction, evaluate_dims
from ort_core.graph.dims import (
    Dim,
    Shape,
    SymbolicDim,
    TooComplex,
    bounds,
    ceil_div,
    exact_quotient,
    max_dim,
    min_dim,
    opaque,
    product,
    provably_at_least,
    symbol,
    symbols_of,
    terms_of,
)
from ort_core.graph.nodes import Check
from ort_core.graph.windows import Window, transposed_windows, windows
from ort_core.shapes.body_rules import DECLARED_SHAPE
from ort_core.shapes.contrib_rules import GroupedAttentionAttributes
from ort_core.shapes.inference import (
    Inference,
    distinct_axes,
    fixed_integers,
    normal_axes,
    normal_axis,
    shape_rules,
    with_dim,
)
from ort_core.shapes.layout_rules import (
    adds_nothing,
    axis_slices,
    pad_amounts,
    permutation,
    slice_end,
)
from ort_core.shapes.math_rules import einsum_labels, reduced_axes

__all__ = [
    "DECLARED_SHAPE",
    "Check",
    "Dim",
    "DimFunction",
    "GroupedAttentionAttributes",
    "Inference",
    "Shape",
    "SymbolicDim",
    "TooComplex",
    "Window",
    "adds_nothing",
    "axis_slices",
    "bounds",
    "ceil_div",
    "distinct_axes",
    "einsum_labels",
    "evaluate_dims",
    "exact_quotient",
    "fixed_integers",
    "max_dim",
    "min_dim",
    "normal_axes",
    "normal_axis",
    "opaque",
    "pad_amounts",
    "permutation",
    "product",
    "provably_at_least",
    "reduced_axes",
    "shape_rules",
    "slice_end",
    "symbol",
    "symbols_of",
    "terms_of",
    "transposed_windows",
    "windows",
    "with_dim",
]

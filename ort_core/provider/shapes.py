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
    is_symbol,
    max_dim,
    min_dim,
    opaque,
    product,
    provably_at_least,
    symbol,
    symbols_of,
    terms_of,
)
from ort_core.graph.windows import Window, transposed_windows, windows
from ort_core.shapes.assumptions import Assumptions
from ort_core.shapes.inference import (
    Inference,
    fixed_integers,
    normal_axes,
    normal_axis,
    shape_rules,
    with_dim,
)
from ort_core.shapes.layout_rules import (
    AxisSlice,
    axis_slices,
    fitted_sizes,
    pad_amounts,
    permutation,
    scaled_size,
)
from ort_core.shapes.math_rules import einsum_labels, reduced_axes

__all__ = [
    "Assumptions",
    "AxisSlice",
    "Dim",
    "DimFunction",
    "Inference",
    "Shape",
    "SymbolicDim",
    "TooComplex",
    "Window",
    "axis_slices",
    "bounds",
    "ceil_div",
    "einsum_labels",
    "evaluate_dims",
    "exact_quotient",
    "fitted_sizes",
    "fixed_integers",
    "is_symbol",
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
    "scaled_size",
    "shape_rules",
    "symbol",
    "symbols_of",
    "terms_of",
    "transposed_windows",
    "windows",
    "with_dim",
]

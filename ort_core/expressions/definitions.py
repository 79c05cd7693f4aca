"""The element-wise ops of ONNX, each as one expression that any provider can compute."""

from __future__ import annotations

from ort_core.expressions import activations, arithmetic  # noqa: F401 (each registers its ops)
from ort_core.expressions.expr import Expr
from ort_core.expressions.formula import Formula, definitions
from ort_core.graph.nodes import Node
from ort_core.graph.op_table import bind_attributes, check_arity
from ort_core.graph.types import DType, dtype_from_code, is_plain


def formula_of(node: Node) -> Formula | None:
    """None if the node is not element-wise, or casts a type that is not NumPy's own."""
    if function := definitions.find(node):
        check_arity(function, node)
        return Formula(function, bind_attributes(function, node))
    is_cast = node.is_op("Cast", "CastLike") and node.version >= 6
    if not is_cast or not all(value.has_dtype and is_plain(value.dtype) for value in node.reads):
        return None
    if node.op_type == "CastLike":
        return Formula(_converted_like, {}, widen=False)
    dtype = dtype_from_code(node.attributes["to"])
    return Formula(_converted, {"dtype": dtype}, widen=False) if is_plain(dtype) else None


def _converted(x: Expr, *, dtype: DType) -> Expr:
    return x.astype(dtype)


def _converted_like(x: Expr, like: Expr) -> Expr:
    return x.astype(like.dtype)

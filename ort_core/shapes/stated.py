"""The types that a plugin states for the outputs of its own op."""

from __future__ import annotations

from typing import Any

import numpy as np

from ort_core.errors import EPFail, Unsupported
from ort_core.graph.dims import Dim, SymbolicDim
from ort_core.graph.nodes import TypeRule
from ort_core.graph.op_table import bind_attributes, check_arity
from ort_core.graph.types import TensorType, ValueType
from ort_core.shapes.inference import Inference


def stated_types(infer: Inference, rule: TypeRule) -> list[ValueType]:
    """A size that the rule gives as None is one that only a run can tell."""
    node = infer.node

    def size(dim: Any) -> Dim:
        return dim if isinstance(dim, SymbolicDim) else infer.fresh() if dim is None else int(dim)

    def normal(kind: Any) -> ValueType:
        if not isinstance(kind, TensorType):
            raise EPFail(f"the output_types of {node} gave {kind!r}, and must give a TensorType")
        dtype = None if kind.dtype is None else np.dtype(kind.dtype)
        return TensorType(dtype, None if kind.shape is None else tuple(map(size, kind.shape)))

    check_arity(rule, node)
    try:
        found = rule(*node.inputs, **bind_attributes(rule, node))
    except (ValueError, Unsupported):
        raise
    except Exception as error:
        raise EPFail(f"the output_types of {node} failed: {error!r}") from error
    return list(map(normal, found if isinstance(found, list | tuple) else [found]))

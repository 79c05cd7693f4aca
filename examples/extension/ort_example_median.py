"""Adds a custom op, example.Median, to the cpu provider."""

import numpy as np

from ort_core.provider import Array, OpRegistry, TensorType, Value, hookimpl

ops = OpRegistry()


@ops.kernel("Median", domain="example")
def median(x: Array) -> Array:
    return np.median(x, axis=-1).astype(x.dtype)


@ops.output_types("Median", domain="example")
def median_type(x: Value) -> TensorType:
    """Without this, nothing is known of its output, and the nodes after it run on NumPy."""
    return TensorType(x.dtype, x.shape[:-1])


@hookimpl
def ort_op_builders() -> OpRegistry:
    return ops

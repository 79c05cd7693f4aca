"""Adds Sqrt to the example provider. Installing this package is all that it takes."""

import numpy as np

from ort_core.provider import Array, OpRegistry, hookimpl

ops = OpRegistry()


@ops.kernel("Sqrt")
def sqrt(x: Array) -> Array:
    return np.sqrt(x)


@hookimpl
def ort_op_builders() -> OpRegistry:
    return ops

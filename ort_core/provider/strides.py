"""The arithmetic of strided views."""

from ort_core.graph.strides import (
    broadcast_strides,
    collapse,
    dense_strides,
    memory_order,
    reshaped_strides,
)

__all__ = ["broadcast_strides", "collapse", "dense_strides", "memory_order", "reshaped_strides"]

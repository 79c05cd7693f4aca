"""The WGSL for each description. Importing a module here registers its kernels."""

from ort_dml.webgpu.kernels import elementwise, moves, pooling, products, rows  # noqa: F401
from ort_dml.webgpu.kernels.table import dispatches

__all__ = ["dispatches"]

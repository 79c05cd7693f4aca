"""A lowering for each op of the loop IR. Importing a module registers what it has."""

from ort_dml.webgpu.kernels import attention, caches, loops, moves, products, scans, stencils

__all__ = ["attention", "caches", "loops", "moves", "products", "scans", "stencils"]

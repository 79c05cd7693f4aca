"""The array tier: one NumPy definition of each op, for every type."""

from ort_cpu.array import elementwise
from ort_cpu.array.registry import ops

__all__ = ["elementwise", "ops"]

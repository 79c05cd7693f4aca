"""Ops, and forms of ops, that the loop IR's toolkit does not translate."""

from ort_dml.webgpu.translations import arithmetic, integers, movement, normalization, windows
from ort_dml.webgpu.translations.tables import last_resorts, preferred

__all__ = [
    "arithmetic",
    "integers",
    "last_resorts",
    "movement",
    "normalization",
    "preferred",
    "windows",
]

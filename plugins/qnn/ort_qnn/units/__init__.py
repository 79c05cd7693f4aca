"""Grouping a graph's nodes into the units that builders are asked about."""

from ort_qnn.units.selection import units_of

__all__ = ["units_of"]

"""Ops that exporters spell out in several nodes, recognised as one unit each."""

from ort_core.passes.idioms import idiom_units
from ort_core.passes.idioms.mean_squares import MeanSquare
from ort_core.passes.idioms.units import IDIOM_DOMAIN

__all__ = ["IDIOM_DOMAIN", "MeanSquare", "idiom_units"]

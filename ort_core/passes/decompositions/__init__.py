"""Ops written in terms of simpler ones, for any provider that refuses them whole."""

from ort_core.passes.decompositions import matrices
from ort_core.passes.decompositions.table import decompositions

__all__ = ["decompositions", "matrices"]

"""For a program that runs its own steps: their order, and the outputs that they give."""

from ort_core.execution.ownership import detached
from ort_core.execution.sequence import as_outputs
from ort_core.graph.ordering import group_in_order

__all__ = ["as_outputs", "detached", "group_in_order"]

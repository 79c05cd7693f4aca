"""Graphs and records as text, for what a provider gives `BuildContext.dump`."""

from ort_core.graph.printing import GraphPrinter, given_fields

__all__ = ["GraphPrinter", "given_fields"]

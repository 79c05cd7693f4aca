"""Tables of functions by op, whose keyword arguments are the op's attributes."""

from ort_core.graph.op_table import OpTable, bind_attributes

__all__ = ["OpTable", "bind_attributes"]

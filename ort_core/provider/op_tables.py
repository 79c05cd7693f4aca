"""Tables of functions by op, whose keyword arguments are the op's attributes."""

from ort_core.graph.op_table import OpFunctions, OpTable, bind_attributes, call_with_node

__all__ = ["OpFunctions", "OpTable", "bind_attributes", "call_with_node"]

"""The table of decompositions."""

from ort_core.graph.op_table import OpFunctions

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"
INNER = "ort_core"  # of the ops that only decompositions make

decompositions = OpFunctions()
"""`decompose(builder, *inputs, **attributes)` adds nodes and returns the output, or a list.

It may raise `Unsupported`. It also serves as the op's shape rule where there is none.
"""

"""The table that all builders join."""

from ort_qnn.lowering import QnnOps

MICROSOFT = "com.microsoft"
FUSED = "ort.qnn"  # the domain of ops that exist only as fusions

ops = QnnOps()

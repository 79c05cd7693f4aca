"""The table that all builders join."""

from ort_qnn.lowering import QnnOps

MICROSOFT = "com.microsoft"

ops = QnnOps()

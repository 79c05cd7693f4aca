"""The cpu provider's op builders, and the domains that several files register in."""

from ort_core.provider import OpRegistry

ML, MICROSOFT = "ai.onnx.ml", "com.microsoft"
INNER = "ort_core"  # of the ops that the core's decompositions make

ops = OpRegistry()

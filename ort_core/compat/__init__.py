"""What is here only for programs that were written for onnxruntime. Nothing is imported until it
is named. `ort_core.backend` and `ort_core.capi` are apart, since programs spell out those paths.
"""

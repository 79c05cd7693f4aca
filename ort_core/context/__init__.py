"""Context models: ONNX files whose partitions are already compiled. See docs/contexts.md."""

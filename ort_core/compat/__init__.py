"""The parts of onnxruntime's API that few programs use. Each is imported when it is first named."""

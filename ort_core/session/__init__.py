"""The session API, under the names that onnxruntime uses."""

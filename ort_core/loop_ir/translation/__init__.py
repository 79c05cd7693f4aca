"""From ONNX nodes to instructions. What cannot be translated stays, with the reason."""

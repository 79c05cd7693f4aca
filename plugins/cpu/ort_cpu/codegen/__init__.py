"""Writing, compiling and linking machine code. Nothing here knows of ONNX."""

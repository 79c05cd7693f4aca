"""The one part of onnxruntime's `transformers` tools that a client needs to run a model."""

"""From ONNX nodes to the few ops that the generated tier has. What cannot be translated stays on
the array tier, so a translation is also that tier's capability query.
"""

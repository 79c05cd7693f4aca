"""The QNN provider for ort-core."""

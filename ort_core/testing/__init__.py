"""The provider test kit: `pytest --ort-provider NAME`."""

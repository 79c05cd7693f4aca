"""The `ort` command."""

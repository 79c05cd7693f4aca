"""Finding providers and calling their hooks."""

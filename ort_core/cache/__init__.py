"""The start-up cache: compiled models, kept for this user on this machine. See docs/cache.md."""

"""The start-up cache: compiled models, kept on disk for later sessions. See docs/cache.md."""

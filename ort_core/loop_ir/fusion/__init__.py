"""Merging instructions into fewer steps."""

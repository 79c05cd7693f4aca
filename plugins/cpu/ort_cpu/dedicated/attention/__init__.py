"""Attention as one step."""

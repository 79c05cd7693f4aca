"""Picking the best elements of a line."""

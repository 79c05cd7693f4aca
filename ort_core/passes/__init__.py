"""Portable rewrites: what is right for every provider."""

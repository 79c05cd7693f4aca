"""Merging the generated tier's nodes into fewer steps."""

"""The array tier: one NumPy definition of each op, for every type."""

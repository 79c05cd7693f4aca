"""The cpu provider: NumPy kernels for every op, and generated machine code for the hot ones."""

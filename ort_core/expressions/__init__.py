"""Element-wise math, written once and evaluated by NumPy, numexpr or a provider."""

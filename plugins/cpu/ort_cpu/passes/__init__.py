"""The cpu provider's own choices, as passes over the loop IR."""
